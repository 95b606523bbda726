"""Runs a launch again with some bytes altered, to learn whether its results depend on them."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.values.elements import choose_dtype, is_rounding
from graphreel.analysis.values.memory import Span
from graphreel.format.array_types import Addresses, Bytes, Indices, Mask
from graphreel.format.values import CHUNK, Changes, LaunchValues
from graphreel.model.address_ranges import AddressSet
from graphreel.model.arrays import find_sorted
from graphreel.replay.stepping.stepper import Alterations, Stepper

# As floats, these bytes are an everyday number, a NaN, and a number near the largest. Each can go
# unnoticed alone: in a maximum, in a comparison, or in a sum that it swallows.
POISON_BYTES = 0x42, 0xFF, 0x7B
_CONFIRMING_RUNS = 2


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


class Trials:
    def __init__(self, stepper: Stepper, values: LaunchValues, results: Sequence[Span]) -> None:
        """`results` are the buffers that outlive the launch."""
        self.stepper, self.step_count = stepper, len(values.steps)
        self._result_spans = results
        self._results = np.array(results, np.int64).reshape(-1, 2)
        self._result_set = AddressSet(*self._results.T)

    def run_until(self, stop: int, alterations: Alterations) -> None:
        """Runs the steps before `stop`. The stepper then knows the memory."""
        self.stepper.start_over()
        self.stepper.run_steps(stop, alterations)
        self.stepper.scan()

    def run(self, alterations: Alterations) -> Changes:
        """Returns the chunks of results that are no longer as they were before the launch."""
        self.run_until(self.step_count, alterations)
        chunks = np.flatnonzero(self.stepper.is_dirty)
        addresses = self.stepper.layout.addresses(chunks)
        chunks = chunks[self._result_set.overlaps(addresses, addresses + CHUNK)]
        return chunks, self.stepper.now.take(chunks)

    def _state(self, run: Changes, chunks: Indices) -> Bytes:
        indices = find_sorted(run[0], chunks)
        state = np.empty((len(chunks), CHUNK), "u1")
        state[indices >= 0] = run[1][indices[indices >= 0]]
        state[indices < 0] = self.stepper.initial.take(chunks[indices < 0])
        return state.reshape(-1)

    def _by_result(
        self, chunks: Indices, runs: Sequence[Changes], poison: Poison
    ) -> Iterator[tuple[Span, Addresses, list[Bytes], Mask]]:
        """Each result, its chunks' addresses, their bytes after each run, and those that count."""
        starts, poisoned = self.stepper.layout.addresses(chunks), np.array(poison.spans, np.int64)
        bounds = np.searchsorted(starts, self._results - [CHUNK - 1, 0])
        for index in np.flatnonzero(bounds[:, 0] < bounds[:, 1]).tolist():
            own, (start, stop) = slice(*bounds[index]), self._results[index].tolist()
            states = [self._state(run, chunks[own]) for run in runs]
            counts = _inside(starts[own], self._results[index])
            counts &= ~((states[-1] == poison.byte) & _inside(starts[own], poisoned))
            yield (start, stop), starts[own], states, counts

    def _changed_results(
        self, references: list[Changes], altered: list[Changes], poison: Poison
    ) -> Iterator[ChangedResult]:
        chunks = np.union1d(references[0][0], altered[0][0])
        differs = self._state(references[0], chunks) != self._state(altered[0], chunks)
        chunks = chunks[differs.reshape(-1, CHUNK).any(axis=1)]
        for span, starts, states, counts in self._by_result(chunks, references + altered, poison):
            count = len(references)
            if found := _lasting_difference(states[:count], states[count:], counts):
                first = int(starts[found[0] // CHUNK]) + found[0] % CHUNK
                yield ChangedResult(span, first, found[1])

    def may_matter(self, altered: Alterations, poison: Poison, varies: bool) -> bool:
        """A quick test against the run before. If runs vary, only a gross change counts."""
        effect = self.stepper.rerun(altered, self._result_spans)
        runs = (effect.chunks, effect.old), (effect.chunks, effect.new)
        for _, _, (old, new), counts in self._by_result(effect.chunks, runs, poison):
            differs = (old != new) & counts
            if differs.any() and (not varies or _is_gross(old, new, differs)):
                return True
        return False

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


def _is_gross(old: Bytes, new: Bytes, differs: Mask) -> bool:
    """Whether some float changes by more than the largest of them, or any other element at all."""
    dtype = choose_dtype(old, differs).dtype
    if not dtype.is_float:
        return True
    one, other = dtype.array(old), dtype.array(new)
    with np.errstate(all="ignore"):
        gaps = np.abs(one - other)[dtype.bits(differs.view("u1")) != 0]
        return not gaps.max() <= np.abs(one[np.isfinite(one)]).max(initial=0)


def _inside(starts: Addresses, spans: Addresses) -> Mask:
    """For each byte of the chunks with these sorted addresses, whether a span holds it."""
    mask = np.zeros(len(starts) * CHUNK, bool)
    bounds = spans.reshape(-1, 2)
    chunks = (np.searchsorted(starts, bounds, "right") - 1).clip(0)
    positions = chunks * CHUNK + (bounds - starts[chunks]).clip(0, CHUNK)
    for first, stop in positions[positions[:, 0] < positions[:, 1]].tolist():
        mask[first:stop] = True
    return mask
