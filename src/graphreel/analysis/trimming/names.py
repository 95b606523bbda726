"""The calls in which a framework describes the tensors and captures that a trace keeps."""

import numpy as np

from graphreel.analysis.faults.rebinding import Rebindings
from graphreel.format.array_types import CallRows, Indices, Mask
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, take_or
from graphreel.model.bindings import Bindings
from graphreel.model.framework_captures import FrameworkCaptures
from graphreel.model.run import Run
from graphreel.spec.frameworks import VARIABLE


def _of_captures(run: Run, kept: Mask) -> CallRows:
    described = run.derived(FrameworkCaptures)
    return np.compress(kept[run.captures.begin[described.owners]], described.rows)


def _first_rows(bindings: Bindings, among: Indices) -> CallRows:
    """For each binding, the row of the first of `among` that has its name, or NEVER."""
    rows = np.full(len(bindings), NEVER)
    np.minimum.at(rows, bindings.name_id[among], bindings.row[among])
    return np.take(rows, bindings.name_id)


def _bindings(run: Run, kept: Mask, harmless: Indices) -> CallRows:
    """The names of the kept tensors, and what those names meant later, with its memory.

    From a `harmless` assignment on, none is kept. It would look like a fault without its excuse.
    """
    bindings, allocations = run.derived(Bindings), run.derived(Allocations)
    own = bindings.in_allocations(kept[allocations.allocated])
    is_later = bindings.row > _first_rows(bindings, np.flatnonzero(own))
    own |= is_later & (bindings.holder != VARIABLE)
    own &= bindings.row < _first_rows(bindings, harmless[is_later[harmless]])
    memory = bindings.allocation[own]
    ends = (take_or(rows, memory, NEVER) for rows in (allocations.allocated, allocations.freed))
    rows = np.concatenate([bindings.row[own], *ends])
    return np.compress(rows != NEVER, rows)


def names_for_trim(run: Run, kept: Mask) -> CallRows:
    excused = run.derived(Rebindings).excused()
    return np.append(_of_captures(run, kept), _bindings(run, kept, excused))


def names_for_later_calls(run: Run, kept: Mask) -> CallRows:
    skips = run.calls.rows("skip_capture")
    first_skips = dict(zip(run.calls.values("text", skips)[::-1], skips[::-1], strict=True))
    bindings = _bindings(run, kept, run.derived(Rebindings).kept_up_to_date())
    return np.concatenate(
        [_of_captures(run, kept), bindings, np.fromiter(first_skips.values(), int)]
    )
