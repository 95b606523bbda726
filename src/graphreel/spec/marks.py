"""What libraries above the driver tell the recorder."""

from graphreel.spec.effects import Effect
from graphreel.spec.hooks import NVTX, OWN_RANGES, ROCTX, TORCH_PINNED, TORCH_REPORT
from graphreel.spec.operation import Operation

_TORCH = [TORCH_REPORT, TORCH_PINNED]


def _annotation(name: str, fields: str, effect: Effect = Effect.RANGE) -> Operation:
    marks = [library[name] for library in (NVTX, ROCTX, OWN_RANGES) if name in library]
    return Operation(name, fields, marks=marks, effects=effect, replay="setup")


MARK_OPERATIONS = [
    # Blocks of PyTorch's caching allocator, inside memory that the driver allocated.
    # Pinned blocks have device -1.
    Operation(
        "allocate_block", "address size device", marks=_TORCH, allocates="block", replay="setup"
    ),
    Operation("free_block", "address size device", marks=_TORCH, frees=True, replay="setup"),
    # These nest within a thread and an NVTX domain, which `flags` stands for.
    _annotation("push_range", "text flags"),
    _annotation("pop_range", "flags"),
    # These are paired by `value`, across threads.
    _annotation("start_range", "text value flags"),
    _annotation("end_range", "value"),
    _annotation("mark", "text flags", Effect.MARK),
]
