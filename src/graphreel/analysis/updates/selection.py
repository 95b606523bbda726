"""Picks updates as a user names them."""

import numpy as np

from graphreel.analysis.updates.wording import listed
from graphreel.errors import GraphreelError
from graphreel.format.array_types import Array
from graphreel.model.arrays import distinct
from graphreel.model.run import Run


def _only(values: Array, wanted: int, missing: str, others: str) -> Array:
    mask: Array = values == wanted
    if not mask.any():
        known = distinct(values)
        place = max(0, int(np.searchsorted(known, wanted)) - 2)
        near = [str(value) for value in known[place : place + 4].tolist()]
        advice = f"{others} {listed(near)}." if near else "The trace has no updates."
        raise GraphreelError(missing, advice)
    return mask


def select_updates(
    run: Run, refused: bool = False, executable: int | None = None, call: int | None = None
) -> Array:
    """A mask beside `run.executables.updates`."""
    calls, rows = run.calls, run.executables.updates
    chosen: Array = calls["result"][rows] != 0 if refused else np.ones(len(rows), bool)
    if executable is not None:
        names = calls.at("executable", rows).astype(np.int64)
        chosen &= _only(
            names,
            executable,
            f"no update is of executable {executable}",
            "The nearest with updates:",
        )
    if call is not None:
        chosen &= _only(
            calls.at("number", rows), call, f"call {call:,} is no update", "The nearest updates:"
        )
    return chosen
