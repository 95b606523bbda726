"""How each vendor's header spells what the spec names."""

from graphreel.spec import Vendor
from graphreel.spec.enumeration import Enumeration
from graphreel.spec.releases import newest_rules
from graphreel.text import plain

HANDLE_TYPES: dict[str, dict[Vendor, str]] = {
    "stream": {"cuda": "CUstream", "hip": "hipStream_t"},
    "event": {"cuda": "CUevent", "hip": "hipEvent_t"},
    "graph": {"cuda": "CUgraph", "hip": "hipGraph_t"},
    "node": {"cuda": "CUgraphNode", "hip": "hipGraphNode_t"},
    "executable": {"cuda": "CUgraphExec", "hip": "hipGraphExec_t"},
    "condition": {"cuda": "CUgraphConditionalHandle"},
    "user_object": {"cuda": "CUuserObject", "hip": "hipUserObject_t"},
    "pool": {"cuda": "CUmemoryPool", "hip": "hipMemPool_t"},
    "physical": {"cuda": "CUmemGenericAllocationHandle", "hip": "hipMemGenericAllocationHandle_t"},
}
DEFAULT_STREAMS: dict[Vendor, dict[int, str]] = {
    "cuda": {1: "CU_STREAM_LEGACY", 2: "CU_STREAM_PER_THREAD"},
    "hip": {1: "nullptr", 2: "hipStreamPerThread"},
}

# CUDA's prefix and HIP's. CUDA goes on in capitals, and HIP in camel case.
_PREFIXES = {
    "result": ("CUDA_ERROR_", "hipError"),
    "node_kind": ("CU_GRAPH_NODE_TYPE_", "hipGraphNodeType"),
    "launch_attribute": ("CU_LAUNCH_ATTRIBUTE_", "hipKernelNodeAttribute"),
    "kernel_attribute": ("CU_FUNC_ATTRIBUTE_", "hipFuncAttribute"),
    "memory_type": ("CU_MEMORYTYPE_", "hipMemoryType"),
    "location": ("CU_MEM_LOCATION_TYPE_", "hipMemLocationType"),
    "capture_mode": ("CU_STREAM_CAPTURE_MODE_", "hipStreamCaptureMode"),
    "condition": ("CU_GRAPH_COND_TYPE_", ""),
    "instantiate_flags": ("CUDA_GRAPH_INSTANTIATE_FLAG_", "hipGraphInstantiateFlag"),
    "stream_flags": ("CU_STREAM_", "hipStream"),
    "event_flags": ("CU_EVENT_", "hipEvent"),
    "pinned_flags": ("CU_MEMHOSTALLOC_", "hipHostMalloc"),
}


def _words(text: str) -> dict[str, str]:
    return dict(word.split("=") for word in text.split())


# Where the part after the prefix is not the spec's name. An empty one is written as a number,
# since the oldest header that a reproducer is for (CUDA 12.4, HIP 6.2) lacks it.
_IRREGULAR: dict[Vendor, dict[str, str]] = {
    "cuda": _words(
        """child=GRAPH record_event=EVENT_RECORD alloc=MEM_ALLOC free=MEM_FREE
        memory_ops=BATCH_MEM_OP signal_semaphore=EXT_SEMAS_SIGNAL wait_semaphore=EXT_SEMAS_WAIT
        MAPPED=DEVICEMAP WRITE_COMBINED=WRITECOMBINED NONE= memcpy_batch= SWITCH=
        MULTICAST_RESOURCE_FULL= CONTAINED= INSUFFICIENT_LOADER_VERSION= TENSOR_MEMORY_LEAK=
        KEY_ROTATION= STREAM_DETACHED= GRAPH_RECAPTURE_FAILURE= FABRIC_NOT_READY=
        CALL_REQUIRES_NEWER_DRIVER= PREFERRED_CLUSTER_DIMENSION= NVLINK_UTIL_CENTRIC_SCHEDULING=
        PORTABLE_CLUSTER_SIZE_MODE= SHARED_MEMORY_MODE=
        launch_attribute.PREFERRED_SHARED_MEMORY_CARVEOUT="""
    ),
    "hip": _words(
        """child=Graph record_event=EventRecord alloc=MemAlloc free=MemFree memory_ops=
        signal_semaphore=ExtSemaphoreSignal wait_semaphore=ExtSemaphoreWait NONE=
        MAX_DYNAMIC_SHARED_SIZE_BYTES=MaxDynamicSharedMemorySize INVALID_PTX=InvalidKernelFile
        ECC_UNCORRECTABLE=ECCNotCorrectable NO_BINARY_FOR_GPU=NoBinaryForGpu
        LAUNCH_TIMEOUT=LaunchTimeOut PRIMARY_CONTEXT_ACTIVE=SetOnActiveProcess
        LAUNCH_FAILED=LaunchFailure INVALID_CHANNEL_DESCRIPTOR= INVALID_TEXTURE=
        SYNCHRONIZATION_POLICY= MEM_SYNC_DOMAIN_MAP= MEM_SYNC_DOMAIN=
        location.HOST= HOST_NUMA= HOST_NUMA_CURRENT= INVALID_RESOURCE_TYPE= STREAM_DETACHED=
        INVALID_RESOURCE_CONFIGURATION= INVALID_CLUSTER_SIZE="""
    ),
}


def constant_name(enum: Enumeration, name: str, vendor: Vendor) -> str:
    """The header's name for a constant, or "" if it has none to rely on."""
    if enum.name not in _PREFIXES or name not in enum.numbers(vendor):
        return ""
    if name in newest_rules(vendor).lacking_constants:
        return ""
    if name == "SUCCESS":
        return "CUDA_SUCCESS" if vendor == "cuda" else "hipSuccess"
    regular = name.upper() if vendor == "cuda" else name.title().replace("_", "")
    rest = _IRREGULAR[vendor].get(f"{enum.name}.{name}", _IRREGULAR[vendor].get(name, regular))
    return rest and _PREFIXES[enum.name][vendor == "hip"] + rest


def constant(enum: Enumeration, code: int, vendor: Vendor) -> str:
    names = enum.name_of(code).split("|")
    spelt = [constant_name(enum, name, vendor) for name in names]
    if all(spelt):
        return " | ".join(spelt)
    number = enum.to_vendor(code, vendor)
    if enum.is_mask:
        return integer(number or 0)
    return f"Value({-1 if number is None else number}) /* {names[0]} */"


def integer(value: int) -> str:
    return str(value) if value < 1 << 31 else f"{value:#x}"


def comment(text: str) -> str:
    """A backslash at its end would take the next line into it."""
    line = f"// {plain(text)}".rstrip()
    return f"{line}." if line.endswith(("\\", "??/")) else line
