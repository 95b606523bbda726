"""Where calls were dropped. A finding that rests on a call's absence cannot span those."""

import numpy as np

from graphreel.format.array_types import CallRows, Mask
from graphreel.model.run import Run


def rows_before_gaps(run: Run) -> CallRows:
    if not run.trace.header.keep:
        return np.zeros(0, np.int64)
    after = run.calls.after_gaps()
    return after[after > 0] - 1


def no_gap_after(run: Run, rows: CallRows) -> Mask:
    """Whether --keep dropped no call after each row."""
    return np.asarray(rows > run.derived(rows_before_gaps).max(initial=-1))


def is_whole_between(run: Run, starts: CallRows, stops: CallRows) -> Mask:
    """Whether no call is missing from each start up to its stop, whatever may have dropped it."""
    numbers = run.calls.at("number", stops) - run.calls.at("number", starts)
    return np.asarray(numbers == stops - starts)
