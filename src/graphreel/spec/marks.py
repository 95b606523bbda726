"""What libraries above the driver tell the recorder."""

from graphreel.spec.operation import Operation

_TORCH = ["c10::reportMemoryUsageToProfiler"]

MARK_OPERATIONS = [
    # Blocks of PyTorch's caching allocator, inside memory that the driver allocated.
    Operation(
        "allocate_block", "address size device", marks=_TORCH, allocates="block", replay="setup"
    ),
    Operation("free_block", "address size device", marks=_TORCH, frees=True, replay="setup"),
]
