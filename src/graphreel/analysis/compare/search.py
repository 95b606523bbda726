"""Finds the first real difference, and goes on past those that are harmless or only rounding.

What the program downloads is the judge. Where it agrees, a difference on the device is a fault only
if it spreads, lasts, and has a definite cause.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from graphreel.analysis.compare.distances import Distances, one_op_rounding
from graphreel.analysis.compare.jumps import find_jump
from graphreel.analysis.compare.outputs import PairedOutputs
from graphreel.analysis.compare.results import CauseKind
from graphreel.analysis.compare.run_pair import RunPair
from graphreel.analysis.compare.unobserved import look_inside_launches
from graphreel.analysis.compare.way_back import DifferenceTracker, WayBack
from graphreel.analysis.compare.work import DOWNLOAD, KERNEL
from graphreel.analysis.compare.work_causes import scalars_of
from graphreel.format.array_types import Indices, Mask
from graphreel.format.fingerprints import BufferFlag
from graphreel.model.arrays import NONE, distinct, factorize
from graphreel.model.dtypes import DTYPES

ROUNDING: tuple[CauseKind, ...] = ("rounding", "atomics", "amplified")
_HELD_BY_A_GRAPH: tuple[CauseKind, ...] = (
    "frozen-value",
    "not-refreshed",
    "rebound-tensor",
    "stale-pointer",
)
_DEFINITE = (*_HELD_BY_A_GRAPH, "other-argument", "other-kernels", "overwritten", "host-source")
_NOISE_WINDOW = 16
_NOISE_MARGIN = 5
_MOST_NOISE = 0.7
"""Unrelated values are about twice as far apart."""
_MOST_SYMPTOMS = 64
_FEWEST_STEPS = 3


@dataclass
class SearchResult:
    fault: WayBack | None = None
    notes: list[WayBack] = field(default_factory=list)
    end: int | None = None
    """The output from which on rounding hides everything."""
    agrees_after_end: bool = False
    """Whether there are results after `end`, and all of them agree apart from rounding."""
    reached_host: bool = True
    skipped: int = 0
    """Places that differ and were not followed back."""


def _noise_limits(runs: RunPair, outputs: PairedOutputs) -> Distances:
    """For each output, the distance up to which rounding explains it.

    Rounding grows slowly, and a fault is a jump. So the limit follows the outputs just before.
    """
    is_kernel = outputs.kind == KERNEL
    noisy = np.flatnonzero(outputs.is_float_difference & is_kernel)
    examples = noisy[factorize(runs.ruler.types[1].group[outputs.trace_records[noisy]])[0]]
    dtypes = [runs.dtype(outputs.step(index)) for index in examples.tolist()]
    floor = max(one_op_rounding(dtype) for dtype in [DTYPES["f32"], *dtypes] if dtype.size > 1)
    floats = np.flatnonzero(is_kernel & (outputs.is_float_difference | ~outputs.differs))
    windows = floats[: len(floats) // _NOISE_WINDOW * _NOISE_WINDOW].reshape(-1, _NOISE_WINDOW)
    levels = np.append([0, 0, 0], np.median(outputs.distance[windows], axis=1))
    # The window that has just ended may already hold the fault.
    limits = np.maximum(_NOISE_MARGIN * np.maximum(levels[:-2], levels[1:-1]), floor)
    return np.asarray(limits[np.searchsorted(windows[:, -1], np.arange(len(outputs)))])


class _Pass:
    """Looks at the outputs that are further apart than their limits."""

    def __init__(self, runs: RunPair, outputs: PairedOutputs, limits: Distances | None) -> None:
        self.runs, self.outputs, self.limits = runs, outputs, limits
        self.differs = outputs.differs if limits is None else outputs.distance > limits
        self.work_differs = np.zeros(len(runs.trace), bool)
        self.work_differs[outputs.trace_works[self.differs]] = True
        self.downloads = np.flatnonzero(self.differs & (outputs.kind == DOWNLOAD))
        self.noise = 0.0 if limits is None else float(limits[0])
        self.tracker = DifferenceTracker(runs, self.work_differs, self.noise)

    def follow(self, index: int) -> WayBack:
        self.runs.build_tables()
        way = self._follow_to_first_launch(index)
        return find_jump(self.runs, self.outputs, way, self.noise) or way

    def _follow_to_first_launch(self, index: int) -> WayBack:
        """The node may have been wrong for several launches before anything depended on it."""
        way, outputs = self.tracker.follow(self.outputs.step(index)), self.outputs
        if way.cause.kind == "unobserved":
            results = outputs.trace_works[:index][outputs.kind[:index] == DOWNLOAD]
            return look_inside_launches(self.runs, way, results.max(initial=NONE), self.noise)
        earlier = self.runs.earlier_runs(way.origin.trace_work)
        streak = int(np.cumprod(self.work_differs[earlier]).sum())
        if not streak or way.cause.kind == "padding":
            return way
        for start in np.flatnonzero(self.differs & (outputs.trace_works == earlier[streak - 1])):
            first = self.tracker.follow(outputs.step(int(start)))
            if first.cause.kind == way.cause.kind:
                return WayBack(way.steps + first.steps, first.cause)
        return way

    def lasting(self, indices: Indices, stop: int) -> Indices:
        """Those whose site goes on differing up to `stop`, each site once.

        A dummy run or an autotuner's trial may be paired wrongly. It is over before a later result.
        """
        first, groups = factorize(self.outputs.site[:stop])
        last_agreement, last_run = np.full((2, len(first)), NONE)
        # A fault raises the limits after it, so those cannot show that a site agrees again.
        differs = self.outputs.distance > self.noise if self.noise else self.differs
        agreeing = np.flatnonzero(~differs[:stop])
        last_agreement[groups[agreeing]], last_run[groups] = agreeing, np.arange(stop)
        results = np.flatnonzero(self.outputs.kind[:stop] == DOWNLOAD)
        steps = np.searchsorted(results, last_run) - np.searchsorted(results, first)
        # If nothing differs, the last result has only just been fetched.
        recent = results[: len(results) - (stop == len(self.outputs))].max(initial=NONE)
        is_current = (last_run > recent) | (steps >= _FEWEST_STEPS)
        indices = indices[(indices > last_agreement[groups[indices]]) & is_current[groups[indices]]]
        return np.asarray(indices[factorize(groups[indices])[0]])

    def symptoms(self, stop: int) -> Iterator[tuple[int, bool]]:
        """The first output of each stretch that differs, and whether the difference spread."""
        outputs = self.outputs
        has_spread = outputs.have_spread(self.differs)
        found = np.flatnonzero(has_spread[:stop])
        if self.limits is not None:
            # A later sum can shrink a fault to the size of rounding.
            jumps = np.flatnonzero((self.differs & (outputs.kind == KERNEL))[:stop])
            found = np.union1d(found, jumps[~outputs.have_other_sizes(jumps)])
        found = self.lasting(found[outputs.heads_differ(found)], stop)
        stretches = 2 * np.cumsum(~self.differs)[found] + has_spread[found]
        found = found[factorize(stretches)[0]]
        return zip(found.tolist(), has_spread[found].tolist(), strict=True)


def _is_sure_fault(way: WayBack, has_spread: bool) -> bool:
    if has_spread:
        return way.cause.kind in _DEFINITE
    is_vague = way.cause.kind == "frozen-value" and not (
        way.cause.scalar and way.cause.scalar.is_sure
    )
    return way.cause.kind in _HELD_BY_A_GRAPH and not is_vague


def _is_flip(runs: RunPair, way: WayBack) -> bool:
    """Whether rounding has changed an integer, such as a token or the choice of an expert."""
    return way.cause.kind == "amplified" and not runs.dtype(way.origin).is_float


def _first_cause(search: _Pass, result: SearchResult) -> WayBack | None:
    """The way back from the first symptom that counts. It may lead to rounding."""
    outputs, is_exact = search.outputs, search.limits is None
    stop = int(search.downloads[0]) if len(search.downloads) else len(outputs)
    doubtful, symptoms = [], list(search.symptoms(stop))
    for index, has_spread in symptoms[:_MOST_SYMPTOMS]:
        way = search.follow(index)
        is_fed_back = _is_flip(search.runs, way) or (
            way.cause.kind == "inputs" and result.notes[1:]
        )
        is_rounding = way.cause.kind in ROUNDING
        if (
            _is_sure_fault(way, has_spread)
            or (is_exact and is_rounding)
            or (has_spread and is_fed_back)
        ):
            results = (outputs.kind == DOWNLOAD) & outputs.differs
            result.reached_host = bool(results[index:].any())
            return way
        is_checked_later = (outputs.kind[index:] == DOWNLOAD).any()
        has_consequence = stop < len(outputs) or (result.end is not None and index < result.end)
        if has_spread and not is_rounding and (has_consequence or not is_checked_later):
            doubtful.append(way)
    result.skipped = max(len(symptoms) - _MOST_SYMPTOMS, 0)
    ways = [search.follow(stop)] if stop < len(outputs) else []
    if ways and ways[0].cause.kind in _DEFINITE:
        return ways[0]
    # Without a definite cause, the earliest spreading difference is the likeliest one.
    return next(iter(doubtful + ways), None)


def _small_change_of_scalar(search: _Pass, stop: int) -> WayBack | None:
    """A frozen learning rate changes the weights by less than rounding changes the gradients."""
    runs, outputs = search.runs, search.outputs
    differing = np.flatnonzero((outputs.differs & (outputs.kind == KERNEL))[:stop])[::-1]
    lasts = differing[factorize(runs.trace.site[outputs.trace_works[differing]])[0]]
    tracker, ways = search.tracker, []

    def has_other_float(index: int) -> bool:
        scalars = scalars_of(runs, outputs.step(index), [], only_sure=True)
        return any(each.dtype.is_float for each in scalars)

    for last in filter(has_other_float, lasts.tolist()):
        own = differing[outputs.site[differing] == outputs.site[last]][::-1].tolist()
        first = next(filter(has_other_float, own))
        if (way := tracker.follow(outputs.step(first))).cause.scalar:
            ways.append(way)
    return min(ways, key=lambda way: way.origin.trace_work, default=None)


def _output_index(outputs: PairedOutputs, way: WayBack) -> int:
    return int(np.searchsorted(outputs.trace_works, way.origin.trace_work))


def _search_past_rounding(runs: RunPair, outputs: PairedOutputs, result: SearchResult) -> None:
    limits = _noise_limits(runs, outputs)
    search = _Pass(runs, outputs, limits)
    is_measurable: Mask = limits <= _MOST_NOISE
    # A stretch far apart that the runs come back from was harmless.
    if not is_measurable[-1] or is_measurable[len(limits) // 2 :].mean() < 1 / 2:
        result.end = int(np.argmin(is_measurable))
    while way := _first_cause(search, result):
        # After another token was chosen, much else may differ.
        follows_flip = bool(result.notes[1:]) and not _is_sure_fault(way, has_spread=False)
        follows_flip &= way.cause.kind not in ROUNDING
        if way.cause.kind not in ROUNDING and not follows_flip:
            result.fault = way
            break
        if not result.notes[1:] and _is_flip(runs, way):
            result.notes.append(way)
        if follows_flip or runs.trace.kind[way.steps[0].trace_work] != DOWNLOAD:
            result.end = min(_output_index(outputs, way), result.end or len(outputs))
            break
        # This result differs by rounding. If it is not fed back, later ones can still be judged.
        is_same_site = outputs.site[search.downloads] == outputs.site[search.downloads[0]]
        search.downloads = search.downloads[~is_same_site]
        search.downloads = search.downloads[search.downloads < (result.end or len(outputs))]
    if result.end is not None:
        later = outputs.distance[result.end :][outputs.kind[result.end :] == DOWNLOAD]
        result.agrees_after_end = bool(len(later) and (later <= search.noise).all())
    stop = _output_index(outputs, result.fault) if result.fault else result.end or len(outputs)
    if scalar_way := _small_change_of_scalar(search, stop):
        result.fault, result.reached_host = scalar_way, True


def _only_threads_took_turns(runs: RunPair) -> bool:
    """Whether several threads download results, and get the same ones in some order."""
    results = []
    for log in runs.logs:
        downloads = np.flatnonzero(log.has_flag(BufferFlag.IS_DOWNLOADED))
        threads = log.run.calls.at("thread", log.row[log.work_of_record[downloads]])
        if len(distinct(threads)) < 2:
            return False
        results.append(np.sort(log.records["hash"][downloads]))
    return np.array_equal(results[0], results[1])


def find_first_difference(runs: RunPair, outputs: PairedOutputs) -> SearchResult:
    result = SearchResult()
    if not outputs.differs.any() or _only_threads_took_turns(runs):
        return result
    if not (way := _first_cause(_Pass(runs, outputs, None), result)):
        return result
    if way.cause.kind in ROUNDING:
        result.notes.append(way)
        _search_past_rounding(runs, outputs, result)
    else:
        result.fault = way
    return result
