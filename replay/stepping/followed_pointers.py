"""Shows whether a node follows a stale pointer that is stored in memory.

The pointer is redirected to a copy of its target. It is followed if the launch writes to that copy,
or if other contents in the copy give other results.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from graphreel.format.array_types import Bytes
from graphreel.format.values import LaunchValues, StalePointer
from graphreel.replay.stepping.trials import POISON_BYTES, Poison, Trials

# A TMA descriptor's address, and a vectorized load, need the alignment that the target had.
_ALIGNMENT = 1024


class _Redirection:
    def __init__(self, trials: Trials, stale: StalePointer, room: int) -> None:
        self._trials, self._backend, self._stale = trials, trials.stepper.backend, stale
        memory = trials.stepper.initial
        self._copy = room + (stale.target - room) % _ALIGNMENT
        self._content = np.zeros(stale.size, "u1")
        if memory.layout.region_at(stale.target) is not None:
            stop = min(stale.target + stale.size, memory.layout.end_of(stale.target))
            self._content[: stop - stale.target] = memory.read((stale.target, stop))

    def _redirect(self, content: Bytes) -> None:
        self._backend.write(self._copy, content)
        self._trials.stepper.write(self._stale.entry, np.array([self._copy], "<u8").view("u1"))

    def _is_written_before(self, step: int, content: Bytes) -> bool:
        self._trials.run_until(step, {0: partial(self._redirect, content)})
        self._backend.read(self._copy, now := np.empty_like(content))
        return not np.array_equal(now, content)

    def _is_read_before(self, step: int, content: Bytes) -> bool:
        plain = {0: partial(self._redirect, self._content)}
        altered = {
            0: partial(self._redirect, content),
            step: partial(self._backend.write, self._copy, self._content),
        }
        return bool(self._trials.compare(self._trials.run(plain), plain, altered, Poison(0, [])))

    def followed(self) -> StalePointer | None:
        # Zeros come first, since they are valid as indices too.
        for byte in 0, *POISON_BYTES:
            content = np.full(self._stale.size, byte, "u1")
            for test, is_written in (self._is_written_before, True), (self._is_read_before, False):
                if test(self._trials.step_count, content):
                    step = self._trials.first_reader(0, partial(test, content=content))
                    return replace(self._stale, steps=[step], is_written=is_written)
        return None


def find_followed_pointers(
    trials: Trials,
    values: LaunchValues,
    candidates: Sequence[StalePointer],
    before_trial: Callable[[StalePointer], None],
) -> None:
    """Adds the first to `values`. `before_trial` is told of each, since a trial can fault."""
    room = trials.stepper.backend.allocate(max(each.size for each in candidates) + _ALIGNMENT)
    for stale in sorted(candidates, key=lambda each: each.launch):
        before_trial(stale)
        if followed := _Redirection(trials, stale, room).followed():
            values.stale_pointers.append(followed)
            return
