"""Device, pinned, pooled, virtual and shared memory."""

from collections.abc import Sequence

from graphreel.spec.effects import Effect
from graphreel.spec.graphs import simple_operation
from graphreel.spec.operation import MemoryKind, Operation

_ELSEWHERE = "it shares memory with another process or device"
_PROPERTIES = "allocation_type handle_types location device"


def _allocate(
    name: str,
    kind: MemoryKind,
    inputs: str,
    cuda: Sequence[str],
    hip: Sequence[str],
    outputs: str = "address",
    effects: Effect = Effect.NONE,
) -> Operation:
    return Operation(
        name,
        inputs,
        outputs=outputs,
        cuda=cuda,
        hip=hip,
        observers="allocation",
        allocates=kind,
        effects=effects,
        replay="setup" if kind == "shared" else "call",
    )


def _free(
    name: str,
    cuda: Sequence[str],
    hip: Sequence[str],
    inputs: str = "address",
    effects: Effect = Effect.WAITS_FOR_DEVICE | Effect.MAY_BLOCK,
    no_wait_for: tuple[MemoryKind, ...] = (),
) -> Operation:
    return Operation(
        name,
        inputs,
        cuda=cuda,
        hip=hip,
        observers="release",
        frees=True,
        effects=effects,
        no_wait_for=no_wait_for,
    )


def _shared(
    name: str,
    inputs: str,
    cuda: Sequence[str],
    hip: Sequence[str] = (),
    effects: Effect = Effect.CONFIGURES,
) -> Operation:
    return Operation(
        name, inputs, cuda=cuda, hip=hip, effects=effects, replay="skip", why_skipped=_ELSEWHERE
    )


_MAP = "MemMap(address, size, offset, physical, flags)"
_RESERVE = "MemAddressReserve(&address, size, alignment, wanted_address, flags)"


def _texture(name: str, cuda: Sequence[str], hip: Sequence[str], creates: bool) -> Operation:
    """`value` is the handle. Replay makes a texture from a snapshot, and not from these calls."""
    inputs, outputs = ("", "value") if creates else ("value", "")
    return Operation(
        name, inputs, outputs=outputs, cuda=cuda, hip=hip, observers="texture", replay="setup"
    )


MEMORY_OPERATIONS = [
    _texture(
        "create_texture",
        ["cuTexObjectCreate(&value, _, _, _)", "cuSurfObjectCreate(&value, _)"],
        [
            "hipTexObjectCreate(&value, _, _, _)",
            "hipCreateTextureObject(&value, _, _, _)",
            "hipCreateSurfaceObject(&value, _)",
        ],
        creates=True,
    ),
    _texture(
        "destroy_texture",
        ["cuTexObjectDestroy(value)", "cuSurfObjectDestroy(value)"],
        [
            "hipTexObjectDestroy(value)",
            "hipDestroyTextureObject(value)",
            "hipDestroySurfaceObject(value)",
        ],
        creates=False,
    ),
    _texture(
        "destroy_array",
        ["cuArrayDestroy(value)", "cuMipmappedArrayDestroy(value)"],
        [
            "hipArrayDestroy(value)",
            "hipMipmappedArrayDestroy(value)",
            "hipFreeArray(value)",
            "hipFreeMipmappedArray(value)",
        ],
        creates=False,
    ),
    _allocate(
        "allocate",
        "device",
        "size",
        ["cuMemAlloc_v2(&address, size)"],
        [
            "hipMalloc(&address, size)",
            "!hipExtMallocWithFlags(&address, size, _:4)",
            "!hipMalloc3D(*hipPitchedPtr/allocated, hipExtent/allocated)",
        ],
    ),
    _allocate(
        "allocate_pitched",
        "device",
        "width height element_size",
        ["cuMemAllocPitch_v2(&address, &pitch, width, height, element_size)"],
        [
            "hipMemAllocPitch(&address, &pitch, width, height, element_size)",
            "hipMallocPitch(&address, &pitch, width, height); element_size=4",
        ],
        outputs="address pitch",
    ),
    _allocate(
        "allocate_managed",
        "managed",
        "size flags",
        ["cuMemAllocManaged(&address, size, flags:4)"],
        ["hipMallocManaged(&address, size, flags:4)"],
    ),
    _allocate(
        "allocate_pinned",
        "pinned",
        "size pinned_flags",
        ["cuMemHostAlloc(&address, size, pinned_flags)", "cuMemAllocHost_v2(&address, size)"],
        [
            "hipHostMalloc(&address, size, pinned_flags)",
            "hipHostAlloc(&address, size, pinned_flags)",
            "hipMallocHost(&address, size)",
            "hipMemAllocHost(&address, size)",
        ],
    ),
    _allocate(
        "register_host",
        "pinned",
        "address size flags",
        [f"cuMemHostRegister{end}(address, size, flags:4)" for end in ("_v2", "")],
        ["hipHostRegister(address, size, flags:4)"],
        outputs="",
        effects=Effect.FIXED_ADDRESS,
    ),
    # cuda.h: cuMemFree does not synchronize for memory from the stream-ordered allocator.
    _free("free", ["cuMemFree_v2(address)"], ["hipFree(address)"], no_wait_for=("pooled", "graph")),
    _free(
        "free_pinned", ["cuMemFreeHost(address)"], ["hipHostFree(address)", "hipFreeHost(address)"]
    ),
    _free("unregister_host", ["cuMemHostUnregister(address)"], ["hipHostUnregister(address)"]),
    Operation(
        "prefetch",
        "address size stream",
        cuda=[
            "cuMemPrefetchAsync[_ptsz](address, size, _:4, stream)",
            "cuMemPrefetchAsync_v2[_ptsz](address, size, _, _:4, stream)",
        ],
        hip=[
            "hipMemPrefetchAsync(address, size, _:4, stream)",
            "hipMemPrefetchAsync_v2(address, size, _, _:4, stream)",
        ],
        replay="skip",
        why_skipped="it changes only where managed memory lies",
        effects=Effect.HINT,
    ),
    Operation(
        "create_pool",
        _PROPERTIES,
        creates="pool",
        cuda="cuMemPoolCreate(&pool, *CUmemPoolProps)",
        hip="hipMemPoolCreate(&pool, *hipMemPoolProps)",
        effects=Effect.CONFIGURES,
    ),
    Operation(
        "get_pool",
        "device",
        finds="pool",
        cuda=[
            *(f"cuDeviceGet{which}MemPool(&pool, device)" for which in ("Default", "")),
            *(f"!cuMemGet{which}MemPool(&pool, *CUmemLocation, _:4)" for which in ("Default", "")),
        ],
        hip=[f"hipDeviceGet{which}MemPool(&pool, device)" for which in ("Default", "")],
        effects=Effect.CONFIGURES,
    ),
    simple_operation(
        "set_pool",
        "device pool",
        "DeviceSetMemPool(device, pool)",
        effects=Effect.CONFIGURES | Effect.CONFIGURES_PROCESS,
    ),
    simple_operation(
        "trim_pool", "pool size", "MemPoolTrimTo(pool, size)", effects=Effect.CONFIGURES
    ),
    simple_operation(
        "destroy_pool", "pool", "MemPoolDestroy(pool)", effects=Effect.CONFIGURES, destroys="pool"
    ),
    Operation(
        "reserve_addresses",
        "size alignment wanted_address flags",
        outputs="address",
        cuda=f"cu{_RESERVE}",
        hip=f"hip{_RESERVE}",
        effects=Effect.VIRTUAL_MEMORY,
    ),
    simple_operation(
        "free_addresses",
        "address size",
        "MemAddressFree(address, size)",
        effects=Effect.VIRTUAL_MEMORY,
    ),
    Operation(
        "create_physical",
        f"size flags {_PROPERTIES}",
        creates="physical",
        cuda="cuMemCreate(&physical, size, *CUmemAllocationProp, flags)",
        hip="hipMemCreate(&physical, size, *hipMemAllocationProp, flags)",
        observers="physical",
        effects=Effect.VIRTUAL_MEMORY,
    ),
    Operation(
        "retain_physical",
        "address",
        finds="physical",
        cuda="cuMemRetainAllocationHandle(&physical, address)",
        hip="hipMemRetainAllocationHandle(&physical, address)",
        effects=Effect.VIRTUAL_MEMORY | Effect.RETAINS,
    ),
    simple_operation(
        "release_physical",
        "physical",
        "MemRelease(physical)",
        effects=Effect.VIRTUAL_MEMORY,
        destroys="physical",
    ),
    _allocate(
        "map_memory",
        "mapped",
        "address size offset physical flags",
        [f"cu{_MAP}"],
        [f"hip{_MAP}"],
        "",
        effects=Effect.VIRTUAL_MEMORY | Effect.FIXED_ADDRESS,
    ),
    _free(
        "unmap_memory",
        ["cuMemUnmap(address, size)"],
        ["hipMemUnmap(address, size)"],
        "address size",
        effects=Effect.VIRTUAL_MEMORY,
    ),
    simple_operation(
        "set_access",
        "address size access",
        "MemSetAccess(address, size, access[], #access)",
        observers="allocation",
        effects=Effect.VIRTUAL_MEMORY,
    ),
    _allocate(
        "import_memory",
        "shared",
        "",
        [
            *(f"cuIpcOpenMemHandle{end}(&address, _:64, _:4)" for end in ("_v2", "")),
            "cuMemPoolImportPointer(&address, _, _)",
            "cuExternalMemoryGetMappedBuffer(&address, _, _)",
        ],
        [
            "hipIpcOpenMemHandle(&address, _:64, _:4)",
            "hipMemPoolImportPointer(&address, _, _)",
            "hipExternalMemoryGetMappedBuffer(&address, _, _)",
        ],
        effects=Effect.SHARES_MEMORY,
    ),
    Operation(
        "close_memory",
        "address",
        cuda="cuIpcCloseMemHandle(address)",
        hip="hipIpcCloseMemHandle(address)",
        observers="release",
        frees=True,
        replay="setup",
    ),
    Operation(
        "import_physical",
        "count size handle_types",
        creates="physical",
        cuda=[
            "cuMemImportFromShareableHandle(&physical, _, handle_types)",
            "cuMulticastCreate(&physical, *CUmulticastObjectProp)",
        ],
        hip="hipMemImportFromShareableHandle(&physical, _, handle_types)",
        observers="physical",
        replay="setup",
        effects=Effect.VIRTUAL_MEMORY | Effect.SHARES_MEMORY,
    ),
    _shared(
        "export_memory",
        "address",
        ["cuIpcGetMemHandle(_, address)", "cuMemPoolExportPointer(_, address)"],
        ["hipIpcGetMemHandle(_, address)", "hipMemPoolExportPointer(_, address)"],
        effects=Effect.CONFIGURES | Effect.SHARES_MEMORY,
    ),
    _shared(
        "export_physical",
        "physical handle_types",
        ["cuMemExportToShareableHandle(_, physical, handle_types, _)"],
        ["hipMemExportToShareableHandle(_, physical, handle_types, _)"],
        effects=Effect.SHARES_MEMORY,
    ),
    _shared("add_multicast_device", "physical device", ["cuMulticastAddDevice(physical, device)"]),
    _shared(
        "bind_multicast",
        "physical offset address size",
        [
            "cuMulticastBindMem(physical, offset, _, _, size, _)",
            "cuMulticastBindMem_v2(physical, _:4, offset, _, _, size, _)",
            "cuMulticastBindAddr(physical, offset, address, size, _)",
            "cuMulticastBindAddr_v2(physical, _:4, offset, address, size, _)",
        ],
    ),
    _shared(
        "unbind_multicast",
        "physical device offset size",
        ["cuMulticastUnbind(physical, device, offset, size)"],
    ),
    _shared(
        "enable_peer",
        "context device",
        ["cuCtxEnablePeerAccess(context, _:4)"],
        ["hipDeviceEnablePeerAccess(device, _:4)", "hipCtxEnablePeerAccess(context, _:4)"],
        effects=Effect.CONFIGURES | Effect.CONFIGURES_PROCESS,
    ),
    _shared(
        "disable_peer",
        "context device",
        ["cuCtxDisablePeerAccess(context)"],
        ["hipDeviceDisablePeerAccess(device)", "hipCtxDisablePeerAccess(context)"],
        effects=Effect.CONFIGURES | Effect.CONFIGURES_PROCESS,
    ),
]
