"""Runs a launch again with some bytes altered, to learn whether its results depend on them."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.values.elements import choose_dtype, is_rounding
from graphreel.analysis.values.memory import Span
from graphreel.format.array_types import Bytes, Indices, Mask
from graphreel.format.values import CHUNK, Changes, LaunchValues
from graphreel.model.address_ranges import AddressSet
from graphreel.replay.stepping.stepper import Stepper

# As floats, these bytes are an everyday number, a NaN, and a number near the largest. Each can go
# unnoticed alone: in a maximum, in a comparison, or in a sum that it swallows.
POISON_BYTES = 0x42, 0xFF, 0x7B
_CONFIRMING_RUNS = 2

Alterations = Mapping[int, Callable[[], None]]
"""What to do before each of some steps."""


@dataclass(frozen=True)
class ChangedResult:
    buffer: Span
    first: int
    """The address of the first byte that changed."""
    count: int
    """The bytes of all elements that changed."""

    @property
    def share(self) -> float:
        return self.count / (self.buffer[1] - self.buffer[0])


@dataclass(frozen=True)
class Poison:
    """Where these spans still hold this byte at the end, the launch has not written a result."""

    byte: int
    spans: Sequence[Span]

    def is_left(self, content: Bytes, addresses: Indices) -> Mask:
        is_left = content == self.byte
        spans = AddressSet(*np.array(self.spans, np.int64).reshape(-1, 2).T)
        is_left[is_left] = spans.overlaps(addresses[is_left], addresses[is_left] + 1)
        return np.asarray(is_left)


class Trials:
    def __init__(self, stepper: Stepper, values: LaunchValues, results: Sequence[Span]) -> None:
        """`results` are the buffers that outlive the launch."""
        self.stepper, self.step_count = stepper, len(values.steps)
        self._steps = values.steps
        self._results = np.array(results, np.int64).reshape(-1, 2)
        self._result_set = AddressSet(*self._results.T)

    def run_until(self, stop: int, alterations: Alterations) -> None:
        """Runs the steps before `stop`. The stepper then knows the memory."""
        self.stepper.start_over()
        for step in range(stop):
            if step in alterations:
                alterations[step]()
            if self._steps[step].outcome in ("ran", "recorded"):
                self.stepper.launch(step)
                self.stepper.wait()
        self.stepper.scan()

    def run(self, alterations: Alterations) -> Changes:
        """Returns the chunks of results that are no longer as they were before the launch."""
        self.run_until(self.step_count, alterations)
        chunks = np.flatnonzero(self.stepper.is_dirty)
        addresses = self.stepper.layout.addresses(chunks)
        chunks = chunks[self._result_set.overlaps(addresses, addresses + CHUNK)]
        return chunks, self.stepper.now.take(chunks)

    def _state(self, run: Changes, chunks: Indices) -> Bytes:
        state = self.stepper.initial.take(chunks)
        _, own, wanted = np.intersect1d(run[0], chunks, True, True)
        state[wanted] = run[1][own]
        return state

    def _changed_results(
        self, references: list[Changes], altered: list[Changes], poison: Poison
    ) -> Iterator[ChangedResult]:
        chunks = np.union1d(references[0][0], altered[0][0])
        differs = self._state(references[0], chunks) != self._state(altered[0], chunks)
        chunks = chunks[differs.any(axis=1)]
        starts = self.stepper.layout.addresses(chunks)
        bounds = np.searchsorted(starts, self._results - [CHUNK - 1, 0])
        for index in np.flatnonzero(bounds[:, 0] < bounds[:, 1]).tolist():
            own, (start, stop) = slice(*bounds[index]), self._results[index].tolist()
            addresses = (starts[own, None] + np.arange(CHUNK)).reshape(-1)
            sides = [
                [self._state(run, chunks[own]).reshape(-1) for run in runs]
                for runs in (references, altered)
            ]
            counts = (start <= addresses) & (addresses < stop)
            counts &= ~poison.is_left(sides[1][0], addresses)
            if found := _lasting_difference(sides[0], sides[1], counts):
                yield ChangedResult((start, stop), int(addresses[found[0]]), found[1])

    def compare(
        self, reference: Changes, plain: Alterations, altered: Alterations, poison: Poison
    ) -> list[ChangedResult]:
        """`reference` is a run with `plain`. A difference must come back in further runs."""
        references, others = [reference], [self.run(altered)]
        if not any(self._changed_results(references, others, poison)):
            return []
        for _ in range(_CONFIRMING_RUNS):
            references.append(self.run(plain))
            others.append(self.run(altered))
        return list(self._changed_results(references, others, poison))

    def first_reader(self, first: int, has_effect_before: Callable[[int], bool]) -> int:
        """The function says whether poison that is removed before a step changes the results."""
        stops = range(first + 1, self.step_count)
        return first + bisect_left(stops, True, key=has_effect_before)


def _lasting_difference(
    references: list[Bytes], altered: list[Bytes], counts: Mask
) -> tuple[int, int] | None:
    """The first byte and the number of bytes that differ by more than atomics can explain."""
    noise = np.zeros(len(counts), bool)
    for states in references, altered:
        for state in states[1:]:
            noise |= state != states[0]
    differs = (references[0] != altered[0]) & counts & ~noise
    if np.count_nonzero(differs) <= np.count_nonzero(noise & counts):
        return None
    dtype = choose_dtype(references[0] if references[0].any() else altered[0], differs).dtype
    elements = dtype.bits(differs.view("u1")) != 0
    one, other = (dtype.numbers(dtype.bits(each[0])[elements]) for each in (references, altered))
    if is_rounding(dtype, one, other):
        return None
    return int(differs.argmax()), len(one) * dtype.size
