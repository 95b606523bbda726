"""Tells a fault behind rounding from the rounding itself, where no argument or input shows it.

Rounding grows slowly, or comes and goes. A node with a race, or one that reads memory which its
arguments do not show, parts at once and for good.
"""

import numpy as np

from graphreel.analysis.compare.outputs import PairedOutputs
from graphreel.analysis.compare.run_pair import DifferenceCause, PairedStep, RunPair
from graphreel.analysis.compare.way_back import WayBack
from graphreel.analysis.compare.work_causes import GROWTH, has_few_values

_FEWEST_RUNS = 3


def _parts_for_good(runs: RunPair, outputs: PairedOutputs, step: PairedStep, least: float) -> bool:
    own = np.flatnonzero(outputs.trace_records == step.trace_record)
    own = own[outputs.trace_works[own] == step.trace_work]
    if not len(own) or not runs.dtype(step).is_float:
        return False
    same_site = np.flatnonzero(outputs.site == outputs.site[own[0]])
    before, after = np.split(outputs.distance[same_site], same_site.searchsorted(own[:1]))
    # A sum of few values can cancel by chance.
    if len(before) < _FEWEST_RUNS or (len(after) <= _FEWEST_RUNS and has_few_values(runs, step)):
        return False
    return bool(after.min() > max(GROWTH * before[-_FEWEST_RUNS:].max(), least))


def find_jump(runs: RunPair, outputs: PairedOutputs, way: WayBack, noise: float) -> WayBack | None:
    """The way up to its earliest large difference, if rounding was blamed and cannot explain it."""
    if way.cause.kind != "amplified":
        return None
    for count in range(len(way.steps), 0, -1):
        if runs.distance(step := way.steps[count - 1]) > 2 * noise:
            is_jump = _parts_for_good(runs, outputs, step, 2 * noise)
            return WayBack(way.steps[:count], DifferenceCause("jump")) if is_jump else None
    return None
