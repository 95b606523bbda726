"""Why one kernel or op wrote other values in the two runs, though its inputs agree."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphreel.analysis.compare.distances import one_op_rounding
from graphreel.analysis.compare.offsets import differing_offset
from graphreel.analysis.compare.padding import padding_cause
from graphreel.analysis.compare.run_pair import DifferenceCause, PairedInput, PairedStep, RunPair
from graphreel.analysis.compare.scalars import ScalarDifference, differing_scalars
from graphreel.analysis.compare.work import KERNEL
from graphreel.model.guesses import is_collective, is_random_kernel

GROWTH = 8
"""How much further apart than its inputs one kernel may put its outputs, and still be innocent."""
_FEW_VALUES = 16
"""A sum can cancel, and then magnifies rounding. Over many values that evens out."""
_LONG_AGREEMENT = 3


def has_few_values(runs: RunPair, step: PairedStep) -> bool:
    return runs.sizes(step)[0] <= _FEW_VALUES * runs.dtype(step).size


def scalars_of(
    runs: RunPair, step: PairedStep, agreeing_runs: list[int], only_sure: bool = False
) -> list[ScalarDifference]:
    if not runs.is_same_kernel(*step.works):
        return []
    now, *earlier = (
        (runs.reference.arguments(one), runs.trace.arguments(other))
        for one, other in [step.works, *map(runs.with_partner, agreeing_runs)]
    )
    return differing_scalars(runs.trace.kernel(step.trace_work), now, earlier, only_sure)


@dataclass
class WorkJudge:
    runs: RunPair
    step: PairedStep
    inputs: list[PairedInput]
    agreeing_runs: list[int]
    """Earlier runs of the trace's work, whose outputs agreed."""
    noise: float
    stands_out: bool
    """Whether the output is further apart than those before it."""
    read_distance: float
    """For a large buffer such as a cache: how far apart the part is that was read of it, or 0."""

    @cached_property
    def distance(self) -> float:
        return max(self.runs.distance(self.step), self.read_distance)

    @cached_property
    def rounding_limit(self) -> float:
        dtypes = [self.runs.dtype(self.step), *map(self.runs.dtype, self.inputs)]
        return max(self.noise, *map(one_op_rounding, dtypes))

    @property
    def is_rounding(self) -> bool:
        return self.distance <= self.rounding_limit

    @cached_property
    def input_distance(self) -> float:
        return max(map(self.runs.distance, self.inputs), default=0.0)

    @property
    def amplifies(self) -> bool:
        """Whether the rounding in its inputs may be all that there is to it."""
        is_usual = not self.stands_out and not self.read_distance
        is_sensitive = (
            has_few_values(self.runs, self.step) or not self.runs.dtype(self.step).is_float
        )
        return bool(self.input_distance) and (
            is_usual or is_sensitive or self.distance <= 2 * self.noise
        )

    @cached_property
    def _padded(self) -> list[PairedInput]:
        return [each for each in self.inputs if self.runs.is_padded(each)]

    @cached_property
    def _is_same_launch(self) -> bool:
        """With the same kernel, grid and sizes, the order of a sum is the same."""
        runs, (one, other) = self.runs, self.step.works
        is_same = runs.is_same_kernel(one, other) and runs.reference.grid(one) == runs.trace.grid(
            other
        )
        return is_same and not self._padded and len({*runs.sizes(self.step)}) == 1

    @cached_property
    def _scalars(self) -> list[ScalarDifference]:
        found = scalars_of(self.runs, self.step, self.agreeing_runs)
        sizes = [self.runs.sizes(each) for each in self._padded]
        return [one for one in found if not any(one.is_in_ratio(*each) for each in sizes)]

    def _is_to_blame(self, scalar: ScalarDifference) -> bool:
        """A struct's padding differs all the time, and can look like any number."""
        if scalar.dtype.is_float and not scalar.struct_size:
            return True
        last_place = 2.0 ** -self.runs.dtype(self.step).mantissa if self.is_rounding else 0
        is_jump = self.distance > GROWTH * max(self.input_distance, GROWTH * last_place)
        is_jump &= self.is_rounding or not self.amplifies
        if scalar.dtype.is_float and scalar.is_sure:
            return is_jump or len(self.agreeing_runs) >= _LONG_AGREEMENT
        # Another size or split of a sum changes integer arguments too.
        return is_jump and self._is_same_launch and (scalar.is_sure or bool(self.agreeing_runs))

    def _repeats(self) -> bool:
        """Whether the node writes the same in every launch."""
        trace, works = self.runs.trace, self.runs.runs_of_site(self.step.trace_work)
        offset = trace.records["arg_offset"][self.step.trace_record]
        own = np.isin(trace.work_of_record, works) & (trace.records["arg_offset"] == offset)
        is_node = bool(trace.launch[self.step.trace_work])
        return is_node and len(works) > 1 and len(np.unique(trace.records["hash"][own])) <= 1

    def _other_value(self, scalar: ScalarDifference | None) -> DifferenceCause:
        (reference, trace), (one, other) = self.runs.logs, self.step.works
        is_frozen = trace.launch[other] and not reference.launch[one]
        return DifferenceCause("frozen-value" if is_frozen else "other-argument", scalar=scalar)

    def _of_copy(self) -> DifferenceCause:
        (reference, trace), (one, other) = self.runs.logs, self.step.works
        if offset := differing_offset(self.runs, self.step.works, self.agreeing_runs):
            return self._other_value(offset)
        if self._padded:
            return padding_cause(self.runs, self.step, self._padded)
        is_same = reference.fill(one) == trace.fill(other)
        return DifferenceCause("unknown") if is_same else self._other_value(None)

    def _of_shapes(self) -> DifferenceCause | None:
        size, own_size = self.runs.sizes(self.step)
        if self._padded and own_size <= size:
            # Padding that goes to a spare slot of a cache does not show in what is read of that.
            is_unread = 0 < self.read_distance <= self.rounding_limit
            cause = padding_cause(self.runs, self.step, self._padded)
            return DifferenceCause("rounding") if is_unread else cause
        if size != own_size and not self._padded:
            in_ratio = [each for each in self._scalars if each.is_in_ratio(size, own_size)]
            return self._other_value(min(in_ratio, key=lambda one: abs(one.trace), default=None))
        return None

    def cause(self) -> DifferenceCause:
        runs, step = self.runs, self.step
        if runs.trace.kind[step.trace_work] != KERNEL:
            return self._of_copy()
        kernel = runs.trace.kernel(step.trace_work)
        if is_collective(kernel):
            return DifferenceCause("atomics" if self.is_rounding else "other-rank")
        is_random = is_random_kernel(kernel) and not self.is_rounding and not self._repeats()
        if is_random and not (self._scalars and self.agreeing_runs):
            return DifferenceCause("random")
        if scalar := next(filter(self._is_to_blame, self._scalars), None):
            return self._other_value(scalar)
        if self.is_rounding:
            return DifferenceCause("atomics" if self._is_same_launch else "rounding")
        if offset := differing_offset(runs, step.works, self.agreeing_runs):
            return self._other_value(offset)
        if self.noise and self.amplifies:
            return DifferenceCause("amplified")
        if cause := self._of_shapes():
            return cause
        if not runs.is_same_kernel(*step.works):
            works = [step.reference_work], [step.trace_work]
            return DifferenceCause("other-kernels", extra_works=works)
        if self._padded:
            return padding_cause(runs, step, self._padded)
        if self.noise and self.input_distance:
            return DifferenceCause("amplified")
        if self._scalars or not self._is_same_launch:
            return self._other_value(next(iter(self._scalars), None))
        return DifferenceCause("unknown")
