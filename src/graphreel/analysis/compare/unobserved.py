"""Looks for a cause inside launches that have no fingerprints, by their arguments and inputs.

That is done only once a result is known to differ, so it can mislead but never make an error.
"""

import numpy as np

from graphreel.analysis.compare.distances import one_op_rounding
from graphreel.analysis.compare.input_causes import follow_input
from graphreel.analysis.compare.offsets import differing_offset
from graphreel.analysis.compare.run_pair import DifferenceCause, PairedStep, RunPair
from graphreel.analysis.compare.way_back import WayBack
from graphreel.analysis.compare.work import KERNEL
from graphreel.analysis.compare.work_causes import scalars_of
from graphreel.model.arrays import NONE

_MOST_NODES = 4000


def _by_arguments(runs: RunPair, step: PairedStep) -> DifferenceCause | None:
    """The node's first run counts as right, unless it is this one."""
    earlier = runs.earlier_runs(step.trace_work, False)[-1:].tolist()
    grids = [
        runs.reference.grid(one) == runs.trace.grid(other)
        for one, other in [step.works, *map(runs.with_partner, earlier)]
    ]
    # Other integers come with another batch size, which padding makes harmless.
    scalars = (
        each
        for each in scalars_of(runs, step, earlier)
        if each.is_sure and (each.dtype.is_float or (earlier and grids[0]))
    )
    scalar = next(scalars, None) or (
        differing_offset(runs, step.works, earlier) if earlier else None
    )
    return DifferenceCause("frozen-value", scalar=scalar) if scalar else None


def _by_inputs(runs: RunPair, step: PairedStep, noise: float) -> DifferenceCause | None:
    """Only what comes from outside the launches is known."""
    for read in runs.inputs(*step.works):
        writer = read.reference.writer
        partner = NONE if writer == NONE else runs.pairs.partner_in_trace[writer]
        is_from_graph = partner != NONE and runs.trace.launch[partner]
        if not is_from_graph and not read.is_outside_op and runs.distance(read) > noise:
            found = follow_input(runs, step, read, noise, trusts_history=True)
            if isinstance(found, DifferenceCause) and found.kind != "uninitialized":
                return found
    return None


def look_inside_launches(runs: RunPair, way: WayBack, since: int, noise: float) -> WayBack:
    """`since` is the trace's last work at which the runs are known to have agreed."""
    trace, works, dtype = runs.trace, runs.pairs.trace_works, runs.dtype(way.origin)
    if dtype.is_float and runs.distance(way.origin) <= max(noise, one_op_rounding(dtype)):
        return WayBack(
            way.steps, DifferenceCause("amplified" if noise else "rounding", way.cause.input)
        )
    works = works[(since < works) & (works < way.origin.trace_work)]
    works = works[~trace.is_observed[works] & (trace.kind[works] == KERNEL)]
    for work in np.asarray(works[:_MOST_NODES]).tolist():
        step = PairedStep(*runs.with_partner(work), NONE, NONE)
        if cause := _by_inputs(runs, step, noise) or _by_arguments(runs, step):
            return WayBack([*way.steps, step], cause)
    return way
