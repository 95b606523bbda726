"""Functions that the recorder wraps without a binding: a hand-written C hook runs after each."""

from dataclasses import dataclass

from graphreel.spec.enumeration import Vendor


@dataclass(frozen=True)
class Watched:
    vendor: Vendor | None
    parameters: int
    hook: str
    shown: str = ""
    """The name in a trace, for a function whose hook records a call."""


TORCH_REPORT = "c10::reportMemoryUsageToProfiler"
ROCTX = {
    "push_range": "roctxRangePushA",
    "pop_range": "roctxRangePop",
    "start_range": "roctxRangeStartA",
    "end_range": "roctxRangeStop",
    "mark": "roctxMarkA",
}
NVTX = {
    "push_range": "nvtxRangePush",
    "pop_range": "nvtxRangePop",
    "start_range": "nvtxRangeStart",
    "end_range": "nvtxRangeEnd",
    "mark": "nvtxMark",
}
OWN_RANGES = {name: f"graphreel_{name}" for name in ("start_range", "end_range")}
TORCH_PINNED = "at::HostAllocator"

# Functions that reach the recorder in other ways: each name in C, and that in a trace.
UNWRAPPED = {
    **{name: name for name in (*NVTX.values(), *OWN_RANGES.values())},
    "pinned_allocator": TORCH_PINNED,
}

WATCHED = {
    "cuGetProcAddress": Watched("cuda", 4, "wrap_entry_point"),
    "cuGetProcAddress_v2": Watched("cuda", 5, "wrap_entry_point"),
    # The CUDA runtime asks this before it sets any kernel node.
    "cuKernelGetFunction": Watched("cuda", 2, "watch_kernel_function"),
    "hipGetProcAddress": Watched("hip", 5, "wrap_entry_point"),
    "hipGetDriverEntryPoint": Watched("hip", 4, "wrap_entry_point"),
    "hipGetDriverEntryPoint_spt": Watched("hip", 4, "wrap_entry_point"),
    "__hipRegisterFatBinary": Watched("hip", 1, "register_fat_binary"),
    "__hipUnregisterFatBinary": Watched("hip", 1, "unregister_fat_binary"),
    "__hipRegisterFunction": Watched("hip", 10, "register_function"),
    "__hipRegisterVar": Watched("hip", 8, "register_variable"),
    "__hipRegisterManagedVar": Watched("hip", 6, "register_managed_variable"),
    **{
        name: Watched(None, int(each != "pop_range"), "record_roctx")
        for each, name in ROCTX.items()
    },
    "_ZN2at16setHostAllocatorEN3c1010DeviceTypeEPNS_13HostAllocatorEh": Watched(
        None, 3, "wrap_pinned_allocator"
    ),
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE": Watched(
        None, 5, "record_torch_block", TORCH_REPORT
    ),
}
