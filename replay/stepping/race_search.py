"""Finds unordered steps whose order matters.

A step that changes the same bytes in the same way in every order takes part in no race, so a few
runs of the whole graph clear most pairs. The rest run as pairs, both ways, from the same state.
"""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence

import numpy as np
import xxhash

from graphreel.analysis.values.elements import choose_dtype, is_rounding
from graphreel.format.array_types import Bytes, Words
from graphreel.format.records import Kernel
from graphreel.format.values import CHUNK, LaunchValues, NodeRace
from graphreel.model.ancestors import set_bits
from graphreel.replay.stepping.node_orders import NodeOrders
from graphreel.replay.stepping.stepper import MemoryEffect, Stepper
from graphreel.text import counted

SEARCH_SECONDS = 60
# A sum of atomics can have only two results, which must not follow the two orders by chance.
_TRIALS = 7
_TESTS_OF_A_KIND = 3
_SHOWN_BYTES = 256


def signature(effect: MemoryEffect) -> int:
    """Of the bytes that changed, and not of their neighbours in a chunk."""
    changed, digest = effect.old != effect.new, xxhash.xxh3_64(effect.chunks.data)
    for content in effect.old, effect.new:
        digest.update((content * changed).reshape(-1).data)
    return digest.intdigest()


def _words(content: Bytes) -> Words:
    return content.reshape(-1).view("<u8")


def _overlap(first: MemoryEffect, second: MemoryEffect) -> bool:
    _, own, other = np.intersect1d(first.chunks, second.chunks, True, True)
    return bool(np.any((first.old != first.new)[own] & (second.old != second.new)[other]))


class _PairTest:
    """All states are of the chunks that either step ever changed."""

    def __init__(self, stepper: Stepper, steps: tuple[int, int]) -> None:
        self._stepper, self._steps = stepper, steps
        self._trials: tuple[list[list[MemoryEffect]], list[list[MemoryEffect]]] = [], []

    def _try_both(self) -> None:
        both = list(zip(self._trials, (self._steps, self._steps[::-1]), strict=True))
        for trials, order in reversed(both) if len(self._trials[0]) % 2 else both:
            trials.append([self._stepper.run(step) for step in order])
            self._stepper.undo(*trials[-1])
        effects = (each for trials in self._trials for trial in trials for each in trial)
        self._chunks = np.unique(np.concatenate([each.chunks for each in effects]))

    def _state(self, effects: Sequence[MemoryEffect]) -> Bytes:
        state = self._stepper.now.take(self._chunks)
        for each in effects:
            state[np.searchsorted(self._chunks, each.chunks)] = each.new
        return state.reshape(-1)

    def both_write_the_same_bytes(self) -> bool:
        return _overlap(self._trials[0][0][0], self._trials[1][0][0])

    def both_update_the_same_bytes(self) -> bool:
        """Each changes them again after the other has. Stores of the same value do not."""
        return _overlap(*self._trials[0][0])

    def judge(self, kernel: Kernel, declared: Callable[[int], str]) -> NodeRace | None:
        self._try_both()
        if np.array_equal(self._state(self._trials[0][0]), self._state(self._trials[1][0])):
            return None
        for _ in range(_TRIALS - 1):
            self._try_both()
        start = self._state([])
        ends, others = ([self._state(trial) for trial in trials] for trials in self._trials)
        alone = [self._state(trials[0][:1]) for trials in self._trials]
        noise = np.zeros(len(start) // 8, bool)
        for states in ends, others:
            for state in states[1:]:
                noise |= _words(state) != _words(states[0])
        differs = ends[0] != others[0]
        if np.count_nonzero(_words(differs)[~noise]) > np.count_nonzero(noise):
            differs &= ~np.repeat(noise, 8)
            is_noise = False
        else:
            is_noise = True
        first = int(differs.argmax()) // 8 * 8
        chunk, inside = divmod(first, CHUNK)
        address = int(self._stepper.layout.addresses(self._chunks[chunk : chunk + 1])[0]) + inside
        wrote = [
            (alone[0] != start) | (others[0] != alone[1]),
            (alone[1] != start) | (ends[0] != alone[0]),
        ]
        dtype = choose_dtype(ends[0], differs, kernel, declared(address)).dtype
        counts = dtype.bits(differs.view("u1")) != 0
        one, other, by_first, by_second = (
            dtype.numbers(dtype.bits(each)[counts]) for each in (ends[0], others[0], *alone)
        )
        writers = [bool(dtype.bits(each.view("u1"))[counts].any()) for each in wrote]
        scale = float(max(np.abs(by_first).max(), np.abs(by_second).max()))
        is_close = is_rounding(dtype, one, other, scale)
        overwrites = np.array_equal(one, by_second) and np.array_equal(other, by_first)
        rounds = is_close and all(writers) and not overwrites
        if not rounds and (is_noise or (is_close and noise.any())):
            return None
        stop = min(first + _SHOWN_BYTES, (chunk + 1) * CHUNK)
        shown = ends[0][first:stop].tobytes(), others[0][first:stop].tobytes()
        count = int(np.count_nonzero(counts)) * dtype.size
        return NodeRace(*self._steps, count, address, *shown, (writers[0], writers[1]), rounds)


class RaceSearch:
    def __init__(
        self, stepper: Stepper, values: LaunchValues, origins: Sequence[tuple[Kernel, Hashable]]
    ) -> None:
        """`origins` has each step's kernel and stack. Pairs from the same are one mistake."""
        self._stepper, self._values, self._origins = stepper, values, origins
        self._active = [each.outcome in ("ran", "recorded") for each in values.steps]
        self._orders = NodeOrders([each.after for each in values.steps], self._active)
        self._written: list[set[int]] = [set() for _ in values.steps]
        self._tested: set[tuple[int, int]] = set()
        self._settled = Counter[Hashable]()
        self._deadline = time.monotonic() + SEARCH_SECONDS

    def _signatures(self, order: Sequence[int]) -> dict[int, int]:
        self._stepper.start_over()
        signatures = {}
        for step in (each for each in order if self._active[each]):
            effect = self._stepper.run(step)
            self._written[step].update(effect.chunks.tolist())
            signatures[step] = signature(effect)
        return signatures

    def _declared(self, steps: tuple[int, int], address: int) -> str:
        own = (each for step in steps for each in self._values.steps[step].pointers)
        below = [each for each in own if each.address <= address + 7]
        return max(below, key=lambda each: each.address).dtype if below else ""

    def _test(self, step: int, partner: int, both_write: bool) -> bool:
        """Returns whether the two explain a difference."""
        steps = min(step, partner), max(step, partner)
        kind = self._origins[steps[0]], self._origins[steps[1]]
        if both_write and self._settled[kind] >= _TESTS_OF_A_KIND:
            return True
        if steps in self._tested:
            return any((each.first, each.second) == steps for each in self._values.races)
        self._tested.add(steps)
        upstream = set_bits(self._orders.ancestors[step] | self._orders.ancestors[partner])
        self._stepper.start_over(each for each in upstream if self._active[each])
        test = _PairTest(self._stepper, steps)
        race = test.judge(kind[0][0], lambda address: self._declared(steps, address))
        if not race and test.both_update_the_same_bytes():
            self._values.shared_updates.append(steps)
        overlaps = test.both_write_the_same_bytes()
        # Further pairs from these lines would only repeat what is reported of this one.
        self._settled[kind] += bool(race) or steps in self._values.shared_updates[-1:]
        if race:
            self._values.races.append(race)
        return bool(race) or overlaps

    def _partners(self, step: int, swapped: list[int]) -> Iterator[list[int]]:
        """Those that write what it writes, those that write where it points, and the rest."""
        buffers, layout = self._values.buffers, self._stepper.layout
        pointed = [buffers[each.buffer] for each in self._values.steps[step].pointers]
        reach = [layout.position((b.address, b.address)) for b in pointed]
        bounds = [
            (at // CHUNK, (at + b.size) // CHUNK) for at, b in zip(reach, pointed, strict=True)
        ]
        groups: tuple[list[int], ...] = [], [], []
        for other in sorted(swapped, key=lambda other: abs(other - step)):
            if written := self._written[other]:
                low, high = min(written), max(written)
                is_near = any(first <= high and low <= last for first, last in bounds)
                groups[(1 if is_near else 2) * written.isdisjoint(self._written[step])].append(
                    other
                )
        return iter(groups)

    def _explain(self, order: list[int], disturbed: set[int], unsteady: set[int]) -> bool:
        """Returns False if the time ran out."""
        positions, explained = np.argsort(order), 0
        for step in (each for each in order if each in disturbed):
            is_swapped = (positions < positions[step]) != (np.arange(len(order)) < step)
            swapped = np.flatnonzero(is_swapped & self._active).tolist()
            # A step's own noise, or a difference upstream, is reason enough to differ.
            has_reason = step in unsteady or bool(self._orders.ancestors[step] & explained)
            for rank, partners in enumerate(self._partners(step, swapped)):
                for partner in partners:
                    if time.monotonic() > self._deadline:
                        return False
                    if rank == 2 and has_reason:
                        break
                    if self._test(step, partner, both_write=not rank):
                        has_reason = True
                        if rank:
                            break
            explained |= 1 << step
        return True

    def run(self, save: Callable[[], None]) -> None:
        """Adds to the values' races and notes. It saves them often, as any order can hang."""
        if not (pairs := self._orders.pairs_left):
            return
        base, unsteady = self._signatures(range(len(self._active))), None
        for order in self._orders:
            save()
            found = self._signatures(order)
            disturbed = {step for step in base if base[step] != found[step]}
            if disturbed and unsteady is None:
                again = self._signatures(range(len(self._active)))
                unsteady = {step for step in base if base[step] != again[step]}
            is_done = self._explain(order, disturbed, unsteady or set())
            if not is_done or (self._orders.pairs_left and time.monotonic() > self._deadline):
                self._values.missed.append(
                    f"races among some of {counted(pairs, 'unordered pair')}"
                    f": the search stopped after {SEARCH_SECONDS} s"
                )
                return
