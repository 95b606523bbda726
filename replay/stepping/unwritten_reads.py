"""Finds the results that depend on memory which nothing wrote, by putting other contents there."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import dropwhile

import numpy as np

from graphreel.analysis.values.memory import Span
from graphreel.analysis.values.unwritten_memory import UnwrittenBuffer
from graphreel.format.array_types import Bytes
from graphreel.format.values import LaunchValues, UnwrittenRead
from graphreel.replay.stepping.stepper import Alterations, Stepper
from graphreel.replay.stepping.trials import (
    POISON_BYTES,
    ChangedResult,
    Poison,
    Trials,
)

SEARCH_SECONDS = 60
# The type of a result is a guess here, so the size of its changed part is not exact.
_SHARE_MARGIN = 1.02


class _OutOfTime(Exception):
    pass


def _poisoning(stepper: Stepper, buffers: Sequence[UnwrittenBuffer], byte: int) -> Alterations:
    def fill(spans: list[Span]) -> None:
        for span in spans:
            stepper.fill(span, byte)

    by_step = defaultdict[int, list[Span]](list)
    for each in buffers:
        by_step[each.step] += each.spans
    return {step: partial(fill, spans) for step, spans in by_step.items()}


class _Search:
    def __init__(self, trials: Trials, byte: int, deadline: float) -> None:
        self._trials, self._stepper = trials, trials.stepper
        self._byte, self._deadline = byte, deadline
        self._reference = trials.run({})

    def _effect(
        self, buffers: Sequence[UnwrittenBuffer], more: Alterations | None = None
    ) -> list[ChangedResult]:
        poison = Poison(self._byte, [span for each in buffers for span in each.spans])
        altered = {**_poisoning(self._stepper, buffers, self._byte), **(more or {})}
        return self._trials.compare(self._reference, {}, altered, poison)

    def _content_before(self, step: int, span: Span, alterations: Alterations) -> Bytes:
        self._trials.run_until(step, alterations)
        return self._stepper.now.read(span).copy()

    def _has_effect_before(self, buffer: UnwrittenBuffer, step: int) -> bool:
        clean = self._content_before(step, buffer.extent, {})

        def remove_poison() -> None:
            self._stepper.scan()
            now = self._stepper.now.read(buffer.extent)
            self._stepper.write(buffer.extent[0], np.where(now == self._byte, clean, now))

        return bool(self._effect([buffer], {step: remove_poison}))

    def _describe(self, buffer: UnwrittenBuffer, changed: list[ChangedResult]) -> UnwrittenRead:
        step = self._trials.first_reader(buffer.step, partial(self._has_effect_before, buffer))
        start, stop = buffer.whole
        poisoning = _poisoning(self._stepper, [buffer], self._byte)
        is_unwritten = np.zeros(stop - start, bool)
        for first, last in buffer.spans:
            is_unwritten[first - start : last - start] = True
        if step > buffer.step:
            at_first, clean = (
                self._content_before(n, buffer.whole, {}) for n in (buffer.step, step)
            )
            is_unwritten &= self._content_before(step, buffer.whole, poisoning) == self._byte
            is_unwritten &= clean == at_first
        count = int(np.count_nonzero(is_unwritten))
        first = start + int(is_unwritten.argmax())
        last = stop - int(is_unwritten[::-1].argmax())
        worst = max(changed, key=lambda each: each.share)
        is_confined = count < stop - start and worst.share <= _SHARE_MARGIN * count / (stop - start)
        where = buffer.call, start, stop - start, first, last, count
        return UnwrittenRead(step, *where, worst.first, worst.count, is_confined)

    def reads(self, buffers: Sequence[UnwrittenBuffer]) -> Iterator[UnwrittenRead]:
        """One run clears all of the buffers at once. If it does not, each half is tried."""
        if not buffers or not (changed := self._effect(buffers)):
            return
        if time.monotonic() > self._deadline:
            raise _OutOfTime
        if len(buffers) == 1:
            yield self._describe(buffers[0], changed)
        else:
            yield from self.reads(buffers[: len(buffers) // 2])
            yield from self.reads(buffers[len(buffers) // 2 :])


def find_unwritten_reads(
    trials: Trials, values: LaunchValues, buffers: Sequence[UnwrittenBuffer], varies: bool
) -> None:
    """Adds to `values`, up to the first read that reaches more than padding.

    `varies` says that the launch gives slightly other results each time.
    """
    deadline = time.monotonic() + SEARCH_SECONDS
    spans = [span for each in buffers for span in each.spans]
    trials.stepper.go_to_end()

    def is_harmless(byte: int) -> bool:
        poisoning = _poisoning(trials.stepper, buffers, byte)
        return not trials.may_matter(poisoning, Poison(byte, spans), varies)

    try:
        for byte in dropwhile(is_harmless, POISON_BYTES):
            for read in _Search(trials, byte, deadline).reads(buffers):
                others = (each for each in values.unwritten_reads if each.call != read.call)
                values.unwritten_reads = [*others, read]
                if not read.is_confined:
                    return
    except _OutOfTime:
        values.missed.append(
            f"some reads of unwritten memory: the search stopped after {SEARCH_SECONDS} s"
        )
