"""Where --keep has dropped calls. A finding that rests on a call's absence cannot span those."""

import numpy as np

from graphreel.format.array_types import CallRows, Mask
from graphreel.model.run import Run


def rows_before_gaps(run: Run) -> CallRows:
    if not run.trace.header.keep:
        return np.zeros(0, np.int64)
    after = run.calls.after_gaps()
    return after[after > 0] - 1


def no_gap_after(run: Run, rows: CallRows) -> Mask:
    """Whether no call after each row was dropped."""
    return np.asarray(rows > run.derived(rows_before_gaps).max(initial=-1))
