"""Follows a difference back, through the inputs that differ, to the work whose inputs agree."""

from dataclasses import dataclass

from graphreel.analysis.compare.distances import DISCRETE
from graphreel.analysis.compare.input_causes import follow_input
from graphreel.analysis.compare.other_kernels import UnpairedRegions
from graphreel.analysis.compare.run_pair import DifferenceCause, PairedInput, PairedStep, RunPair
from graphreel.analysis.compare.work import KERNEL, UPLOAD
from graphreel.analysis.compare.work_causes import GROWTH, WorkJudge, has_few_values
from graphreel.format.array_types import Mask
from graphreel.model.arrays import NONE

_EARLIER_RUNS = 8
_MOST_STEPS = 5000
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

    def _explain(self, step: PairedStep) -> _Found:
        runs, work = self._runs, step.trace_work
        if not runs.is_same_kernel(*step.works) and not runs.is_same_op(*step.works):
            return self._explain_other_kernels(step)
        inputs = runs.inputs(*step.works)
        # An upload's only input is the part of its target that it leaves as it was.
        if runs.trace.kind[work] == UPLOAD and not any(map(runs.distance, inputs)):
            cause = self._judge(step, []).cause()
            if cause.scalar:
                return cause
            return DifferenceCause("host-source" if runs.trace.launch[work] else "inputs")
        differing = [each for each in inputs if self._explains(each, step)]
        differing.sort(key=self._unlikeliness)
        new = self._without_harmless(differing, step)
        # An output's old contents and a workspace are seldom read.
        if new and not new[0].is_written_too and not new[0].is_outside_op:
            return self._follow_input(step, new[0])
        cause = self._judge(step, inputs).cause()
        # Old padding is to blame where it is mixed into a result, and not where that is padded too.
        if cause.kind not in _GUESSES or (cause.record != NONE and not runs.is_padded(step)):
            return cause
        candidates = [each for each in new or differing if not each.is_outside_op]
        if not candidates and cause.kind not in ("rounding", "atomics"):
            candidates = new if cause.kind == "unknown" else self._diluted(inputs, step)
        return self._follow_input(step, candidates[0]) if candidates else cause

    def _explain_other_kernels(self, step: PairedStep) -> _Found:
        """The runs computed the buffer in different ways. Did they start from the same values?"""
        runs, regions = self._runs, UnpairedRegions(self._runs, step)
        inputs = regions.inputs(self._noise)
        paired = [each for each in inputs if runs.are_partners(*each.writers)]
        judge = self._judge(step, paired)
        suspects = paired if judge.is_rounding else inputs
        differing = (each for each in suspects if self._explains(each, step))
        if read := min(differing, key=self._unlikeliness, default=None):
            return self._follow_input(step, read)
        if judge.is_rounding:
            return DifferenceCause("rounding")
        are_computed = all(
            any(log.kind[work] == KERNEL for work in works)
            for log, works in zip(runs.logs, regions.works, strict=True)
        )
        if are_computed and judge.amplifies:
            return DifferenceCause("amplified")
        return DifferenceCause("other-kernels", extra_works=regions.works)

    def _judge(self, step: PairedStep, inputs: list[PairedInput]) -> WorkJudge:
        return WorkJudge(
            self._runs,
            step,
            [each for each in inputs if not each.is_outside_op],
            self._agreeing_runs(step),
            self._noise,
            bool(self._work_differs[step.trace_work]),
            self._read_distance,
        )

    def _agreeing_runs(self, step: PairedStep) -> list[int]:
        earlier = self._runs.earlier_runs(step.trace_work)
        return list(earlier[~self._work_differs[earlier]][:_EARLIER_RUNS].tolist())

    def _distance(self, step: PairedStep) -> float:
        return max(self._runs.distance(step), self._read_distance)

    def _explains(self, read: PairedInput, step: PairedStep) -> bool:
        distance, output = self._runs.distance(read), self._distance(step)
        if not self._noise or not distance:
            return distance > 0
        if output == DISCRETE or has_few_values(self._runs, step):
            return distance > self._noise
        # Beside an output that rounding explains, a buffer that is far apart is mostly not read.
        is_unread = not self._work_differs[step.trace_work] and distance > GROWTH * output
        return output > self._noise and distance > output / GROWTH and not is_unread

    def _without_harmless(self, inputs: list[PairedInput], step: PairedStep) -> list[PairedInput]:
        """What differed while the output still agreed is not read, or does not matter."""
        runs = self._runs
        harmless = {
            (each.arg_offset, each.table_entry)
            for work in (self._agreeing_runs(step)[:1] if inputs else [])
            for each in runs.inputs(*runs.with_partner(work))
            if runs.distance(each) > self._noise
        }
        return [each for each in inputs if (each.arg_offset, each.table_entry) not in harmless]

    def _unlikeliness(self, read: PairedInput) -> tuple[bool, bool, bool, float]:
        """The earliest writer is nearest to the cause. A struct's padding can hold any pointer."""
        if self._noise:
            return read.is_outside_op, read.is_written_too, False, -self._runs.distance(read)
        is_paired = self._runs.are_partners(*read.writers)
        return read.is_outside_op, read.is_written_too, not is_paired, read.trace.writer

    def _is_larger(self, read: PairedInput, step: PairedStep) -> bool:
        runs = self._runs
        is_float = runs.dtype(step).is_float and not has_few_values(runs, step)
        return is_float and runs.sizes(read)[0] > runs.sizes(step)[0]

    def _diluted(self, inputs: list[PairedInput], step: PairedStep) -> list[PairedInput]:
        """A few wrong values hardly show in a large buffer, but do in a part that is read of it."""
        is_jump = self._work_differs[step.trace_work] or self._read_distance
        return [
            each
            for each in inputs
            if is_jump and self._runs.distance(each) and not each.is_outside_op
            if (each.is_written_too and self._read_distance) or self._is_larger(each, step)
        ]

    def _follow_input(self, step: PairedStep, read: PairedInput) -> _Found:
        distance = self._distance(step)
        if read.is_written_too:
            self._read_distance = self._read_distance or (distance if distance < DISCRETE else 0)
        else:
            is_part = self._is_larger(read, step) and distance < DISCRETE
            self._read_distance = distance if is_part else 0.0
        return follow_input(self._runs, step, read, self._noise)
