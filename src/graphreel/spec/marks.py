"""What libraries above the driver tell the recorder."""

from graphreel.spec.operation import Operation
from graphreel.spec.watched import TORCH_REPORT

_TORCH = [TORCH_REPORT]

MARK_OPERATIONS = [
    # Blocks of PyTorch's caching allocator, inside memory that the driver allocated.
    Operation(
        "allocate_block", "address size device", marks=_TORCH, allocates="block", replay="setup"
    ),
    Operation("free_block", "address size device", marks=_TORCH, frees=True, replay="setup"),
]
