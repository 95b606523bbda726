"""Picks updates as a user exec_ids them."""

import numpy as np

from graphreel.analysis.updates.wording import listed
from graphreel.errors import GraphreelError
from graphreel.format.array_types import (
    Array,
    Mask,
)
from graphreel.model.arrays import distinct
from graphreel.model.run import Run


def _only(values: Array, wanted: int, missing: str, others: str) -> Mask:
    mask: Mask = values == wanted
    if not mask.any():
        known = distinct(values)
        start = max(0, int(np.searchsorted(known, wanted)) - 2)
        near = [str(value) for value in known[start : start + 4].tolist()]
        advice = f"{others} {listed(near)}." if near else "The trace has no updates."
        raise GraphreelError(missing, advice)
    return mask


def select_updates(
    run: Run, refused: bool = False, executable: int | None = None, call: int | None = None
) -> Mask:
    """A mask beside `run.executables.updates`."""
    calls, rows = run.calls, run.executables.updates
    chosen: Mask = calls["result"][rows] != 0 if refused else np.ones(len(rows), bool)
    if executable is not None:
        exec_ids = calls.at("executable", rows).astype(np.int64)
        chosen &= _only(
            exec_ids,
            executable,
            f"executable {executable} has no updates",
            "The nearest with updates:",
        )
    if call is not None:
        chosen &= _only(
            calls.at("number", rows),
            call,
            f"call {call:,} is not an update",
            "The nearest updates:",
        )
    return chosen
