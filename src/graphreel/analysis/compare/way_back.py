"""Follows a difference back, through the inputs that differ, to the work whose inputs agree."""

from dataclasses import dataclass

import numpy as np

from graphreel.analysis.compare.distances import DISCRETE, one_op_rounding
from graphreel.analysis.compare.input_causes import follow_input
from graphreel.analysis.compare.offsets import differing_offset
from graphreel.analysis.compare.other_kernels import UnpairedRegions
from graphreel.analysis.compare.padding import padding_cause
from graphreel.analysis.compare.run_pair import DifferenceCause, PairedInput, PairedStep, RunPair
from graphreel.analysis.compare.scalars import ScalarDifference, differing_scalars
from graphreel.analysis.compare.work import FILL, KERNEL, UPLOAD
from graphreel.format.array_types import Mask
from graphreel.model.arrays import NONE
from graphreel.model.guesses import is_collective, is_random_kernel

_EARLIER_RUNS = 8
_MOST_STEPS = 5000
_GROWTH = 8
"""How much further apart than its inputs one kernel may put its outputs, and still be innocent."""
_FEW_VALUES = 16
"""A sum can cancel, and then magnifies rounding. Over many values that evens out."""
_GUESSES = ("unknown", "atomics", "random", "rounding", "amplified", "padding", "other-rank")

_Found = PairedStep | DifferenceCause


@dataclass(frozen=True)
class WayBack:
    steps: list[PairedStep]
    """From the symptom to the first work whose output differs."""
    cause: DifferenceCause

    @property
    def origin(self) -> PairedStep:
        return self.steps[-1]


class DifferenceTracker:
    def __init__(self, runs: RunPair, work_differs: Mask, noise: float) -> None:
        """`work_differs` is for each work of the trace. Distances up to `noise` are rounding."""
        self._runs, self._work_differs, self._noise = runs, work_differs, noise
        self._read_distance = 0.0
        """In a large buffer such as a cache, how far apart the part that was read is."""

    def follow(self, symptom: PairedStep) -> WayBack:
        steps, self._read_distance = [symptom], 0.0
        while isinstance(found := self._explain(steps[-1]), PairedStep):
            if len(steps) == _MOST_STEPS or found in steps[-2:]:
                return WayBack(steps, DifferenceCause("amplified" if self._noise else "unknown"))
            steps.append(found)
        return WayBack(steps, found)

    def _distance(self, step: PairedStep) -> float:
        return max(self._runs.distance(step), self._read_distance)

    def _follow_input(self, step: PairedStep, read: PairedInput) -> _Found:
        distance = self._distance(step)
        is_part = read.is_written_too or self._is_much_larger(read, step)
        self._read_distance = distance if is_part and distance < DISCRETE else 0.0
        return follow_input(self._runs, step, read, self._noise)

    def _is_much_larger(self, read: PairedInput, step: PairedStep) -> bool:
        is_float = self._runs.dtype(step).is_float and not self._is_few(step)
        return is_float and self._runs.sizes(read)[0] > self._runs.sizes(step)[0]

    def _explain(self, step: PairedStep) -> _Found:
        runs, kind = self._runs, self._runs.trace.kind[step.trace_work]
        is_same_kernel = runs.is_same_kernel(*step.works)
        if is_same_kernel and kind == UPLOAD and not self._rest_differs(step):
            return DifferenceCause(
                "host-source" if runs.trace.launch[step.trace_work] else "inputs"
            )
        if is_same_kernel and kind == FILL:
            offset = differing_offset(runs, step.works, self._agreeing_runs(step))
            if offset or runs.reference.fill(step.reference_work) != runs.trace.fill(
                step.trace_work
            ):
                return self._other_value(step, offset)
        if not is_same_kernel and not runs.is_same_op(*step.works):
            return self._explain_other_kernels(step)
        inputs, agreeing_runs = runs.inputs(*step.works), self._agreeing_runs(step)
        differing = sorted(
            (each for each in inputs if self._explains(each, step)), key=self._unlikeliness
        )
        # What differed while the output still agreed is not read, or does not matter.
        harmless = {
            (each.arg_offset, each.table_entry)
            for work in (agreeing_runs[:1] if differing else [])
            for each in runs.inputs(*runs.with_partner(work))
            if runs.distance(each) > self._noise
        }
        new = [each for each in differing if (each.arg_offset, each.table_entry) not in harmless]
        # An output's old contents and a workspace are seldom read.
        if new and not new[0].is_written_too and not new[0].is_outside_op:
            return self._follow_input(step, new[0])
        cause = self._explain_work(step, inputs, agreeing_runs)
        if cause.kind not in _GUESSES or cause.record != NONE:
            return cause
        candidates = [each for each in new or differing if not each.is_outside_op]
        if not candidates and cause.kind not in ("rounding", "atomics"):
            candidates = new if cause.kind == "unknown" else self._diluted(inputs, step)
        return self._follow_input(step, candidates[0]) if candidates else cause

    def _rest_differs(self, step: PairedStep) -> bool:
        """Whether a copy's target differed already, in a part that the copy does not write."""
        return any(map(self._runs.distance, self._runs.inputs(*step.works)))

    def _diluted(self, inputs: list[PairedInput], step: PairedStep) -> list[PairedInput]:
        """A few wrong values hardly show in a large buffer, but do in a part that is read of it."""
        is_jump = self._work_differs[step.trace_work] or self._read_distance
        return [
            each
            for each in inputs
            if is_jump and self._runs.distance(each) and not each.is_outside_op
            if (each.is_written_too and self._read_distance) or self._is_much_larger(each, step)
        ]

    def _unlikeliness(self, read: PairedInput) -> tuple[bool, bool, bool, float]:
        """The earliest writer is nearest to the cause. A struct's padding can hold any pointer."""
        is_paired = self._runs.are_partners(*read.writers)
        if self._noise:
            return read.is_outside_op, read.is_written_too, False, -self._runs.distance(read)
        return read.is_outside_op, read.is_written_too, not is_paired, read.trace.writer

    def _explains(self, read: PairedInput, step: PairedStep) -> bool:
        distance, output = self._runs.distance(read), self._distance(step)
        if not self._noise or not distance:
            return distance > 0
        if output == DISCRETE or self._is_few(step):
            return distance > self._noise
        # Beside an output that rounding explains, a buffer that is far apart is mostly not read.
        is_unread = not self._work_differs[step.trace_work] and distance > _GROWTH * output
        return output > self._noise and distance > output / _GROWTH and not is_unread

    def _agreeing_runs(self, step: PairedStep) -> list[int]:
        earlier = self._runs.earlier_runs(step.trace_work)
        return list(earlier[~self._work_differs[earlier]][:_EARLIER_RUNS].tolist())

    def _is_rounding(self, step: PairedStep, inputs: list[PairedInput]) -> bool:
        limit = max(map(one_op_rounding, [self._runs.dtype(step), *map(self._runs.dtype, inputs)]))
        return self._distance(step) <= max(limit, self._noise)

    def scalars(self, step: PairedStep, agreeing_runs: list[int]) -> list[ScalarDifference]:
        runs = self._runs
        if not runs.is_same_kernel(*step.works):
            return []
        now, *earlier = (
            (runs.reference.arguments(one), runs.trace.arguments(other))
            for one, other in [step.works, *map(runs.with_partner, agreeing_runs)]
        )
        return differing_scalars(runs.trace.kernel(step.trace_work), now, earlier)

    def _explain_work(
        self, step: PairedStep, inputs: list[PairedInput], agreeing_runs: list[int]
    ) -> DifferenceCause:
        """For one kernel or op in both runs, whose inputs agree."""
        runs, kernel = self._runs, self._runs.trace.kernel(step.trace_work)
        size, own_size = runs.sizes(step)
        inputs = [each for each in inputs if not each.is_outside_op]
        padded = [each for each in inputs if runs.is_padded(each)]
        is_same_launch = runs.is_same_kernel(*step.works) and (
            runs.reference.grid(step.reference_work) == runs.trace.grid(step.trace_work)
        )
        scalars, is_rounding = self.scalars(step, agreeing_runs), self._is_rounding(step, inputs)
        if not is_rounding and (offset := differing_offset(runs, step.works, agreeing_runs)):
            return self._other_value(step, offset)
        if runs.trace.kind[step.trace_work] != KERNEL and not padded:
            is_same = runs.reference.fill(step.reference_work) == runs.trace.fill(step.trace_work)
            return DifferenceCause("unknown") if is_same else self._other_value(step, None)
        if is_collective(kernel):
            return DifferenceCause("atomics" if is_rounding else "other-rank")
        is_random = is_random_kernel(kernel) and not is_rounding and not self._repeats(step)
        if is_random and not (scalars and agreeing_runs):
            return DifferenceCause("random")
        if padded:
            real, whole = runs.sizes(padded[0])
            scalars = [each for each in scalars if not each.is_in_ratio(real, whole)]
        sure = [each for each in scalars if each.is_sure or (agreeing_runs and not padded)]
        # Another size or split of a sum changes integer arguments too.
        is_alike = size == own_size and not padded and is_same_launch
        if sure and (sure[0].dtype.is_float or is_alike):
            return self._other_value(step, sure[0])
        if is_rounding:
            return DifferenceCause("atomics" if is_same_launch and not padded else "rounding")
        is_noisy = bool(self._noise) and any(map(runs.distance, inputs))
        if is_noisy and self._may_amplify(step):
            return DifferenceCause("amplified")
        if padded and own_size <= size:
            return padding_cause(runs, step, padded)
        if size != own_size and not padded:
            in_ratio = [each for each in scalars if each.is_in_ratio(size, own_size)]
            return self._other_value(
                step, min(in_ratio, key=lambda one: abs(one.trace), default=None)
            )
        if not runs.is_same_kernel(*step.works):
            works = [step.reference_work], [step.trace_work]
            return DifferenceCause("other-kernels", extra_works=works)
        if not padded and not is_noisy and (scalars or not is_same_launch):
            return self._other_value(step, next(iter(scalars), None))
        if padded:
            return padding_cause(runs, step, padded)
        return DifferenceCause("amplified" if is_noisy else "unknown")

    def _is_few(self, step: PairedStep) -> bool:
        return self._runs.sizes(step)[0] <= _FEW_VALUES * self._runs.dtype(step).size

    def _may_amplify(self, step: PairedStep) -> bool:
        is_usual = not self._work_differs[step.trace_work] and not self._read_distance
        is_close = is_usual or self._distance(step) <= 2 * self._noise
        return is_close or self._is_few(step) or not self._runs.dtype(step).is_float

    def _repeats(self, step: PairedStep) -> bool:
        """Whether the node writes the same in every launch."""
        trace, works = self._runs.trace, self._runs.runs_of_site(step.trace_work)
        offset = trace.records["arg_offset"][step.trace_record]
        own = np.isin(trace.work_of_record, works) & (trace.records["arg_offset"] == offset)
        is_node = bool(trace.launch[step.trace_work])
        return is_node and len(works) > 1 and len(np.unique(trace.records["hash"][own])) <= 1

    def _other_value(self, step: PairedStep, scalar: ScalarDifference | None) -> DifferenceCause:
        reference, trace = self._runs.logs
        is_frozen = trace.launch[step.trace_work] and not reference.launch[step.reference_work]
        return DifferenceCause("frozen-value" if is_frozen else "other-argument", scalar=scalar)

    def _explain_other_kernels(self, step: PairedStep) -> _Found:
        """The runs computed the buffer in different ways. Did they start from the same values?"""
        runs, regions = self._runs, UnpairedRegions(self._runs, step)
        inputs = regions.inputs(self._noise)
        paired = [each for each in inputs if runs.are_partners(*each.writers)]
        is_rounding = self._is_rounding(step, paired)
        differing = (
            each for each in (paired if is_rounding else inputs) if self._explains(each, step)
        )
        if read := min(differing, key=self._unlikeliness, default=None):
            return self._follow_input(step, read)
        if is_rounding:
            return DifferenceCause("rounding")
        are_computed = all(
            any(log.kind[work] == KERNEL for work in works)
            for log, works in zip(runs.logs, regions.works, strict=True)
        )
        if are_computed and self._may_amplify(step) and any(map(runs.distance, paired)):
            return DifferenceCause("amplified")
        return DifferenceCause("other-kernels", extra_works=regions.works)
