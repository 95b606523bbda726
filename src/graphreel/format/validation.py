"""Checks that make a trace's indices safe to follow."""

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Array
from graphreel.format.records import PAGE_SIZE, Definitions
from graphreel.spec import FIELDS

# Centuries, and small enough that sums of times and numbers cannot overflow.
_MAX_COUNTER = 1 << 62


def column_bounds(definitions: Definitions, handles: dict[str, Array]) -> dict[str, int]:
    """For each column that is an index or a counter, the first value that is too large."""
    return {
        "number": _MAX_COUNTER,
        "start": _MAX_COUNTER,
        "duration": _MAX_COUNTER,
        "symbol": len(definitions.symbols),
        "thread": len(definitions.threads),
        "stack": len(definitions.stacks),
        "kernel": len(definitions.kernels),
        "scope": len(definitions.scopes),
    } | {name: len(handles[field.handle]) for name, field in FIELDS.items() if field.handle}


def check_column(name: str, values: Array, bounds: dict[str, int]) -> None:
    if name in bounds and len(values) and not 0 <= values.min() <= values.max() < bounds[name]:
        raise TraceError(f"the trace's column '{name}' holds a value out of range")
    if name == "number" and np.any(values[1:] <= values[:-1]):
        raise TraceError("the trace's calls are not numbered in order")


def check_definitions(definitions: Definitions) -> None:
    if not all(
        (definitions.kernels, definitions.stacks, definitions.scopes, definitions.tensor_types)
    ):
        raise TraceError("the trace's definitions lack their first entries")
    if any(max(stack) >= len(definitions.frames) for stack in definitions.stacks if stack):
        raise TraceError("a stack in the trace names a frame that it does not hold")
    for snapshot in definitions.snapshots:
        for region in snapshot.regions:
            listed = 4 * -(-region.size // PAGE_SIZE)
            if len(region.before) != listed or len(region.after) not in (0, listed):
                raise TraceError(f"the memory of call {snapshot.call:,} has the wrong length")
