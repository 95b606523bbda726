"""What libraries above the driver tell the recorder."""

from graphreel.spec.effects import Effect
from graphreel.spec.hooks import AGENT, NVTX, OWN_RANGES, ROCTX, TORCH_PINNED, TORCH_REPORT
from graphreel.spec.operation import Operation


def _block_sources(name: str) -> list[str]:
    return [TORCH_REPORT, TORCH_PINNED, AGENT[name]]


def _from_agent(name: str, fields: str) -> Operation:
    return Operation(name, fields, marks=[AGENT[name]], replay="setup")


def _annotation(name: str, fields: str, effect: Effect = Effect.RANGE) -> Operation:
    marks = [library[name] for library in (NVTX, ROCTX, OWN_RANGES) if name in library]
    return Operation(name, fields, marks=marks, effects=effect, replay="setup")


MARK_OPERATIONS = [
    # Blocks of a framework's allocator, inside memory that the driver allocated.
    # Pinned blocks have device -1. The flags are in `frameworks.py`.
    Operation(
        "allocate_block",
        "address size device flags scope tensors",
        marks=_block_sources("allocate_block"),
        allocates="block",
        replay="setup",
    ),
    Operation(
        "free_block",
        "address size device",
        marks=_block_sources("free_block"),
        frees=True,
        replay="setup",
    ),
    # These nest within a thread and an NVTX domain, which `flags` stands for.
    _annotation("push_range", "text flags"),
    _annotation("pop_range", "flags"),
    # These are paired by `value`, across threads.
    _annotation("start_range", "text value flags"),
    _annotation("end_range", "value"),
    _annotation("mark", "text flags", Effect.MARK),
    # The name `text` now means the tensor at `address`, or none. `value` tells equal names apart.
    _from_agent("name_tensor", "text address value flags tensors"),
    # About the thread's last capture: its memory pool, and why the framework captured again.
    _from_agent("describe_capture", "value text"),
    # Why the framework runs some code without a graph.
    _from_agent("skip_capture", "text"),
]
