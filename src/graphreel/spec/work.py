"""Work on a stream. During a capture each of these makes a node instead."""

from collections.abc import Sequence

from graphreel.spec import nodes
from graphreel.spec.effects import Effect
from graphreel.spec.nodes import FROM_SYMBOL, ONE_ROW, TO_SYMBOL
from graphreel.spec.operation import MemoryKind, Operation


def _work(
    name: str,
    kind: str,
    inputs: str,
    cuda: Sequence[str],
    hip: Sequence[str],
    observers: str = "",
    allocates: MemoryKind | None = None,
    why_skipped: str = "",
    effects: Effect = Effect.NONE,
) -> Operation:
    return Operation(
        name,
        f"stream {inputs}",
        outputs="address" if allocates else "",
        cuda=cuda,
        hip=hip,
        observers=f"capture captured_node contents {observers}",
        kind=kind,
        verb="run",
        allocates=allocates,
        frees=kind == "free",
        effects=effects,
        replay="skip" if why_skipped else "call",
        why_skipped=why_skipped,
    )


_BLOCK = "block_x, block_y, block_z"
_LAUNCH = f"$function, grid_x, grid_y, grid_z, {_BLOCK}, shared_bytes, stream, $parameters"
_BY_STUB = "$function, dim3/grid, dim3/block, $parameters"
_BY_ITEMS = f"""$function, $items_x:4, $items_y:4, $items_z:4, {_BLOCK}, shared_bytes:8, stream,
    $parameters, $extra, $start_event, $stop_event"""
_MANGLED = "ModuleLaunchKernelP18ihipModuleSymbol_tjjjjjjmP12ihipStream_tPPvS4_P11ihipEvent_tS6_"

_KERNELS = _work(
    "launch_kernel",
    "kernel",
    f"{nodes.KERNEL} attributes cooperative",
    cuda=[
        f"cuLaunchKernel[_ptsz]({_LAUNCH}, $extra)",
        "cuLaunchKernelEx[_ptsz](*CUlaunchConfig, $function, $parameters, $extra)",
        f"cuLaunchCooperativeKernel[_ptsz]({_LAUNCH}); cooperative=1",
    ],
    hip=[
        f"hipModuleLaunchKernel({_LAUNCH}, $extra)",
        f"hipModuleLaunchCooperativeKernel({_LAUNCH}); cooperative=1",
        "hipDrvLaunchKernelEx(*HIP_LAUNCH_CONFIG, $function, $parameters, $extra)",
        f"!hipLaunchKernel[_spt]({_BY_STUB}, shared_bytes:8, stream)",
        f"!hipLaunchCooperativeKernel[_spt]({_BY_STUB}, shared_bytes, stream); cooperative=1",
        f"!hipExtLaunchKernel({_BY_STUB}, shared_bytes:8, stream, $start_event, $stop_event, _:4)",
        "!hipLaunchKernelExC(*hipLaunchConfig_t, $function, $parameters)",
        f"!hipExtModuleLaunchKernel({_BY_ITEMS}, _:4)",
        f"!hipHccModuleLaunchKernel({_BY_ITEMS})",
        f"!_Z24hipExt{_MANGLED}j({_BY_ITEMS}, _:4)",
        f"!_Z24hipHcc{_MANGLED}({_BY_ITEMS})",
    ],
    effects=Effect.MAY_BLOCK,
)


def _copies(blocking: str, asynchronous: str, parameters: str, implied: str = "") -> list[str]:
    return [
        f"{asynchronous}({parameters}, stream); {implied}",
        f"{blocking}({parameters}); blocking=1 ~stream {implied}",
    ]


def _cuda_copies(stem: str, parameters: str, implied: str = "", version: str = "_v2") -> list[str]:
    names = f"cuMemcpy{stem}{version}[_ptds]", f"cuMemcpy{stem}Async{version}[_ptsz]"
    return _copies(*names, parameters, implied)


def _hip_copies(name: str, parameters: str, implied: str = "", twin: str = "") -> list[str]:
    return _copies(f"{name}{twin}", f"{name}Async{twin}", parameters, implied)


def _never_replayed(bindings: list[str]) -> list[str]:
    return [f"!{binding}" for binding in bindings]


def _between(source: str, destination: str) -> str:
    return f"source_type={source} destination_type={destination} {ONE_ROW}"


_ROW = "destination, source, width"
_PLANE = "depth=1 ~source_height ~destination_height"
_PEERS = "destination, _, source, _, width"
_DIRECTIONS = {
    "HtoD": _between("HOST", "DEVICE"),
    "DtoH": _between("DEVICE", "HOST"),
    "DtoD": _between("DEVICE", "DEVICE"),
}
_TO_ARRAY, _FROM_ARRAY = "destination, destination_x", "source, source_x"
_ON_DEVICE = {
    "AtoA": (f"{_TO_ARRAY}, {_FROM_ARRAY}, width", _between("ARRAY", "ARRAY")),
    "AtoD": (f"destination, {_FROM_ARRAY}, width", _between("ARRAY", "DEVICE")),
    "DtoA": (f"{_TO_ARRAY}, source, width", _between("DEVICE", "ARRAY")),
}
_INTO = f"{_TO_ARRAY}, destination_y"
_OUT_OF = f"{_FROM_ARRAY}, source_y"
_HIP_ARRAY_COPIES = [
    *(
        f"hipMemcpy{stem}({parameters}); blocking=1 ~stream {implied}"
        for stem, (parameters, implied) in {
            **_ON_DEVICE,
            "ToArray": (f"{_INTO}, source, width, _:4", _between("UNIFIED", "ARRAY")),
            "FromArray[_spt]": (
                f"destination, {_OUT_OF}, width, _:4",
                _between("ARRAY", "UNIFIED"),
            ),
            "2DArrayToArray": (
                f"{_INTO}, {_OUT_OF}, width, height, _:4",
                f"source_type=ARRAY destination_type=ARRAY {_PLANE}",
            ),
        }.items()
    ),
    *_hip_copies("hipMemcpyHtoA", f"{_TO_ARRAY}, source, width", _between("HOST", "ARRAY")),
    *_hip_copies("hipMemcpyAtoH", f"destination, {_FROM_ARRAY}, width", _between("ARRAY", "HOST")),
    *_hip_copies(
        "hipMemcpy2DToArray",
        f"{_INTO}, source, source_pitch, width, height, _:4",
        f"source_type=UNIFIED destination_type=ARRAY {_PLANE}",
        "[_spt]",
    ),
    *_hip_copies(
        "hipMemcpy2DFromArray",
        f"destination, destination_pitch, {_OUT_OF}, width, height, _:4",
        f"source_type=ARRAY destination_type=UNIFIED {_PLANE}",
        "[_spt]",
    ),
]

_COPIES = _work(
    "memcpy",
    "memcpy",
    f"{nodes.MEMCPY} blocking",
    cuda=[
        *(line for stem, way in _DIRECTIONS.items() for line in _cuda_copies(stem, _ROW, way)),
        *_cuda_copies("", _ROW, _between("UNIFIED", "UNIFIED"), version=""),
        *_cuda_copies("2D", "*CUDA_MEMCPY2D", _PLANE),
        *_cuda_copies("3D", "*CUDA_MEMCPY3D"),
        f"cuMemcpy2DUnaligned_v2[_ptds](*CUDA_MEMCPY2D); blocking=1 ~stream {_PLANE}",
        *_never_replayed(
            [
                *_cuda_copies("Peer", _PEERS, _DIRECTIONS["DtoD"], version=""),
                *_cuda_copies("3DPeer", "*CUDA_MEMCPY3D_PEER", version=""),
                *_cuda_copies("HtoA", f"{_TO_ARRAY}, source, width", _between("HOST", "ARRAY")),
                *_cuda_copies(
                    "AtoH", f"destination, {_FROM_ARRAY}, width", _between("ARRAY", "HOST")
                ),
                *(
                    f"cuMemcpy{stem}_v2[_ptds]({parameters}); blocking=1 ~stream {implied}"
                    for stem, (parameters, implied) in _ON_DEVICE.items()
                ),
                f"""cuMemcpyWithAttributesAsync[_ptsz]({_ROW}, _, stream);
                    {_between("UNIFIED", "UNIFIED")}""",
            ]
        ),
    ],
    hip=[
        *_hip_copies("hipMemcpy", f"{_ROW}, $direction:4", ONE_ROW, "[_spt]"),
        f"hipMemcpyWithStream({_ROW}, $direction:4, stream); blocking=1 {ONE_ROW}",
        *(
            line
            for stem, way in _DIRECTIONS.items()
            for line in _hip_copies(f"hipMemcpy{stem}", _ROW, way)
        ),
        *_hip_copies(
            "hipMemcpy2D",
            "destination, destination_pitch, source, source_pitch, width, height, $direction:4",
            _PLANE,
            "[_spt]",
        ),
        *_hip_copies("hipMemcpy3D", "*hipMemcpy3DParms", twin="[_spt]"),
        *_hip_copies("hipMemcpyParam2D", "*hip_Memcpy2D", _PLANE),
        *_hip_copies("hipDrvMemcpy3D", "*HIP_MEMCPY3D"),
        *_hip_copies("!hipMemcpyPeer", _PEERS.replace("_", "_:4"), _DIRECTIONS["DtoD"]),
        *_hip_copies("!hipMemcpyToSymbol", TO_SYMBOL, ONE_ROW, "[_spt]"),
        *_hip_copies("!hipMemcpyFromSymbol", FROM_SYMBOL, ONE_ROW, "[_spt]"),
        f"!hipDrvMemcpy2DUnaligned(*hip_Memcpy2D); blocking=1 ~stream {_PLANE}",
        *_never_replayed(_HIP_ARRAY_COPIES),
    ],
    observers="source_hash small_copy",
    effects=Effect.MAY_BLOCK,
)


def _fills(blocking: str, asynchronous: str, size: int, plane: bool, value: str = "") -> list[str]:
    """Only a call that was recorded without a stream is replayed without one."""
    value = value or f"value:{size}"
    shape = f"pitch, {value}, width, height" if plane else f"{value}, width"
    implied = f"element_size={size}" + ("" if plane else " height=1 ~pitch")
    return [
        f"{asynchronous}(destination, {shape}, stream); {implied}",
        f"{blocking}(destination, {shape}); ~stream {implied}",
    ]


_FILL_SHAPES = [
    (f"Memset{'D2' if plane else ''}D{8 * size}", size, plane)
    for plane in (False, True)
    for size in (1, 2, 4)
]
_FILLS = _work(
    "memset",
    "memset",
    nodes.MEMSET,
    cuda=[
        line
        for stem, size, plane in _FILL_SHAPES
        for line in _fills(f"cu{stem}_v2[_ptds]", f"cu{stem}Async[_ptsz]", size, plane)
    ],
    hip=[
        *_fills("hipMemset[_spt]", "hipMemsetAsync[_spt]", 1, False, "value:4"),
        *_fills("hipMemset2D[_spt]", "hipMemset2DAsync[_spt]", 1, True, "value:4"),
        *(
            line
            for stem, size, plane in _FILL_SHAPES
            for line in _fills(f"hip{stem}", f"hip{stem}Async", size, plane)
        ),
    ],
)


def _values(verb: str, hip_mask: str) -> tuple[list[str], list[str]]:
    def line(prefix: str, size: int, end: str, mask: str = "") -> str:
        parameters = f"stream, address, value:{size}, flags:4{mask.format(size)}"
        return f"{prefix}Stream{verb}Value{8 * size}{end}({parameters}); element_size={size}"

    cuda = [line("cu", size, end) for end in ("_v2[_ptsz]", "[_ptsz]") for size in (4, 8)]
    return cuda, [line("hip", size, "", hip_mask) for size in (4, 8)]


_VALUE = "address value flags element_size"
_BATCH = "destinations[], sources[], sizes[], #sizes, _, _, _"
_VOLUME = "hipPitchedPtr/filled, value:4, hipExtent"
_OPERATIONS = "(stream, #operations:4, operations[], flags:4)"

WORK_OPERATIONS = [
    _KERNELS,
    _COPIES,
    _FILLS,
    _work(
        "memcpy_batch",
        "memcpy_batch",
        nodes.BATCH,
        cuda=[
            f"cuMemcpyBatchAsync_v2[_ptsz]({_BATCH}, stream)",
            f"cuMemcpyBatchAsync[_ptsz]({_BATCH}, _, stream)",
        ],
        hip=[f"hipMemcpyBatchAsync({_BATCH}, _, stream)"],
        why_skipped="a batch's attributes are not recorded",
        effects=Effect.MAY_BLOCK,
    ),
    _work(
        "memcpy_other",
        "memcpy_batch",
        "",
        cuda=[
            "cuMemcpy3DBatchAsync[_ptsz](_, _, _, _, stream)",
            "cuMemcpy3DBatchAsync_v2[_ptsz](_, _, _, stream)",
            "cuMemcpy3DWithAttributesAsync[_ptsz](_, _, stream)",
            "cuMemBatchDecompressAsync[_ptsz](_, _, _:4, _, stream)",
            "cuFabricCpyBatchAsync[_ptsz](_, _, _, stream)",
        ],
        hip=[
            "hipMemcpy3DBatchAsync(_, _, _, _, stream)",
            "hipMemcpy3DPeer(_)",
            "hipMemcpy3DPeerAsync(_, stream)",
        ],
        why_skipped="what this form of copy moves is not recorded",
        effects=Effect.MAY_BLOCK,
    ),
    _work(
        "memset_volume",
        "memset",
        f"{nodes.MEMSET} depth",
        cuda=[],
        hip=[
            f"hipMemset3D[_spt]({_VOLUME}); element_size=1",
            f"hipMemset3DAsync[_spt]({_VOLUME}, stream); element_size=1",
        ],
        why_skipped="a fill of several planes is not replayed",
    ),
    _work(
        "launch_host",
        "host",
        "callback user_data",
        cuda=[
            "cuLaunchHostFunc[_ptsz](stream, callback, user_data)",
            "!cuLaunchHostFunc_v2[_ptsz](stream, callback, user_data, _:4)",
            "cuStreamAddCallback[_ptsz](stream, callback, user_data, _:4)",
        ],
        hip=[
            "hipLaunchHostFunc[_spt](stream, callback, user_data)",
            "hipStreamAddCallback[_spt](stream, callback, user_data, _:4)",
        ],
        effects=Effect.SIGNALS_HOST | Effect.MAY_BLOCK,
    ),
    # These two make a node only if they are `external`. Otherwise a capture makes edges of them.
    _work(
        "record_event",
        "record_event",
        "event external",
        cuda=[
            "cuEventRecord[_ptsz](event, stream)",
            "cuEventRecordWithFlags[_ptsz](event, stream, external)",
        ],
        observers="small_copy",
        hip=[
            "hipEventRecord[_spt](event, stream)",
            "hipEventRecordWithFlags(event, stream, external)",
        ],
        effects=Effect.RECORDS_EVENT,
    ),
    _work(
        "wait_event",
        "wait_event",
        "event external",
        cuda=["cuStreamWaitEvent[_ptsz](stream, event, external)"],
        hip=["hipStreamWaitEvent[_spt](stream, event, external)"],
        effects=Effect.STREAM_WAITS_FOR_EVENT,
    ),
    _work(
        "allocate_async",
        "alloc",
        "size pool",
        cuda=[
            "cuMemAllocAsync[_ptsz](&address, size, stream)",
            "cuMemAllocFromPoolAsync[_ptsz](&address, size, pool, stream)",
        ],
        hip=[
            "hipMallocAsync(&address, size, stream)",
            "hipMallocFromPoolAsync(&address, size, pool, stream)",
        ],
        observers="allocation",
        allocates="pooled",
    ),
    _work(
        "free_async",
        "free",
        "address",
        cuda=["cuMemFreeAsync[_ptsz](address, stream)"],
        hip=["hipFreeAsync(address, stream)"],
        observers="release",
        effects=Effect.MAY_BLOCK,
    ),
    _work("write_value", "memory_ops", _VALUE, *_values("Write", ""), effects=Effect.SIGNALS_HOST),
    _work(
        "wait_value",
        "memory_ops",
        _VALUE,
        *_values("Wait", ", _:{}"),
        why_skipped="it waits for a value that the host or another process writes",
        effects=Effect.STREAM_WAITS | Effect.HIDDEN_ORDER,
    ),
    _work(
        "memory_ops",
        "memory_ops",
        "operations flags",
        cuda=[f"cuStreamBatchMemOp{end}[_ptsz]{_OPERATIONS}" for end in ("_v2", "")],
        hip=[f"hipStreamBatchMemOp{_OPERATIONS}"],
        effects=Effect.HIDDEN_ORDER,
    ),
    *(
        _work(
            f"{verb.lower()}_semaphore",
            f"{verb.lower()}_semaphore",
            "count",
            cuda=[f"cu{verb}ExternalSemaphoresAsync[_ptsz](_, _, count, stream)"],
            hip=[f"hip{verb}ExternalSemaphoresAsync(_, _, count, stream)"],
            why_skipped=nodes.NO_SEMAPHORES,
            effects=effects,
        )
        for verb, effects in (
            ("Signal", Effect.NONE),
            ("Wait", Effect.STREAM_WAITS | Effect.HIDDEN_ORDER),
        )
    ),
]
