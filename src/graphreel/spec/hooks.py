"""Functions that the recorder wraps without a binding: a C hook runs after each call."""

from dataclasses import dataclass

from graphreel.spec.enumeration import Vendor


@dataclass(frozen=True)
class HookedFunction:
    vendor: Vendor | None
    parameters: int
    hook: str
    trace_name: str = ""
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
AGENT = {
    name: f"graphreel_{name}"
    for name in ("allocate_block", "free_block", "name_tensor", "describe_capture", "skip_capture")
}
"""What `tracer/agent` reports from inside the program's Python."""
# Stands for a call that sets a kernel node, where the program wrote into the node's own storage.
BORROWED_WRITE = "write_to_borrowed_parameters"

# Functions that reach the recorder in other ways: each name in C, and that in a trace.
UNWRAPPED = {
    **{name: name for name in (*NVTX.values(), *OWN_RANGES.values(), *AGENT.values())},
    "pinned_allocator": TORCH_PINNED,
    "borrowed_write": BORROWED_WRITE,
}

HOOKED_FUNCTIONS = {
    "cuGetProcAddress": HookedFunction("cuda", 4, "wrap_entry_point"),
    "cuGetProcAddress_v2": HookedFunction("cuda", 5, "wrap_entry_point"),
    # The CUDA runtime asks this before it sets any kernel node.
    "cuKernelGetFunction": HookedFunction("cuda", 2, "watch_kernel_function"),
    "hipGetProcAddress": HookedFunction("hip", 5, "wrap_entry_point"),
    "hipGetProcAddress_spt": HookedFunction("hip", 5, "wrap_entry_point"),
    "hipKernelGetFunction": HookedFunction("hip", 2, "watch_kernel_function"),
    "hipGetDriverEntryPoint": HookedFunction("hip", 4, "wrap_entry_point"),
    "hipGetDriverEntryPoint_spt": HookedFunction("hip", 4, "wrap_entry_point"),
    # A profiler in the program starts with this.
    "cuptiActivityRegisterCallbacks": HookedFunction(None, 2, "yield_cupti"),
    "__hipRegisterFatBinary": HookedFunction("hip", 1, "register_fat_binary"),
    "__hipUnregisterFatBinary": HookedFunction("hip", 1, "unregister_fat_binary"),
    "__hipRegisterFunction": HookedFunction("hip", 10, "register_function"),
    "__hipRegisterVar": HookedFunction("hip", 8, "register_variable"),
    "__hipRegisterManagedVar": HookedFunction("hip", 6, "register_managed_variable"),
    **{
        name: HookedFunction(None, int(each != "pop_range"), "record_roctx")
        for each, name in ROCTX.items()
    },
    "_ZN2at16setHostAllocatorEN3c1010DeviceTypeEPNS_13HostAllocatorEh": HookedFunction(
        None, 3, "wrap_pinned_allocator"
    ),
    "_ZNK2at10TensorBase8set_dataERKS0_": HookedFunction(None, 2, "record_torch_set_data"),
    "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE": HookedFunction(
        None, 5, "record_torch_block", TORCH_REPORT
    ),
}
