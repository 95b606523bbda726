"""Finds the outputs that a kernel wrote with the very bytes that they already held.

A graph that is launched again on the same inputs changes nothing. So where a kernel seemed idle,
each buffer that it may write is cleared in turn, and the kernel runs again.
"""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.values.memory import Span
from graphreel.analysis.values.stepped import end_in_arena, pointed_addresses
from graphreel.analysis.values.views import distinct_pointers, views_of
from graphreel.format.array_types import Addresses
from graphreel.format.values import LaunchValues
from graphreel.model.dtypes import words_of
from graphreel.replay.stepping.stepper import Stepper

_CLEARED_AT_ONCE = 64 << 20


def _written_part(stepper: Stepper, step: int, span: Span) -> Span | None:
    content = stepper.now.read(span)
    words = words_of(content[-span[0] % 8 :])
    # A cleared pointer would only make the kernel fault.
    if not content.any() or stepper.layout.holds(words[words >> 32 != 0]).any():
        return None
    effects = stepper.clear(span, step), stepper.run(step)
    is_written = stepper.now.read(span) != 0
    stepper.undo(*effects)
    if not is_written.any():
        return None
    return span[0] + int(is_written.argmax()), span[1] - int(is_written[::-1].argmax())


def _possible_outputs(
    stepper: Stepper, values: LaunchValues, step: int, pointed: Addresses
) -> Iterator[Span]:
    pointers = distinct_pointers(values.steps[step].pointers)
    for pointer, view in zip(pointers, views_of(values.buffers, pointers), strict=True):
        stop = min(view.stop, end_in_arena(pointed, view.buffer, view.origin))
        if pointer.is_input or view.origin >= stop:
            continue
        # What an earlier node wrote has been seen there.
        is_seen = stepper.is_dirty[stepper.layout.chunks_of((view.origin, stop))].all()
        if not (is_seen and view.buffer.is_temporary):
            starts = range(view.origin, stop, _CLEARED_AT_ONCE)
            yield from ((start, min(start + _CLEARED_AT_ONCE, stop)) for start in starts)


def find_unchanged_outputs(stepper: Stepper, values: LaunchValues, kernels: set[int]) -> None:
    """`kernels` are the steps that changed nothing."""
    stepper.start_over()
    known, pointed = set[int](), pointed_addresses(values)
    for index, step in enumerate(values.steps[: max(kernels) + 1]):
        if index in kernels:
            stepper.scan(index)
            for span in _possible_outputs(stepper, values, index, pointed):
                if span[0] not in known and (part := _written_part(stepper, index, span)):
                    step.rewritten.append((part[0], part[1] - part[0]))
                    known.add(span[0])
        if step.outcome in ("ran", "recorded"):
            stepper.launch(index)


def clear_stale_outputs(stepper: Stepper, values: LaunchValues) -> bool:
    """From now on, such outputs start as zeros. Returns False if that changes the launch's end."""
    spans: list[Span] = []
    used: set[int] = set()
    for step in values.steps:
        own = [(address, address + size) for address, size in step.rewritten]
        spans += [(a, b) for a, b in own if not any(a <= each < b for each in used)]
        used |= {each.address for each in step.pointers}
    if spans:
        stepper.go_to_end()
    ends = {span: stepper.now.read(span) for span in spans}
    spans = [
        s for s, end in ends.items() if np.array_equal(end, stepper.initial.read(s)) and end.any()
    ]
    if not spans:
        return False
    expected = [ends[span].copy() for span in spans]
    for span in spans:
        stepper.alter_start(span, 0)
        stepper.is_dirty[stepper.layout.chunks_of(span)] = True
    stepper.rerun({})
    return all(map(np.array_equal, expected, map(stepper.now.read, spans)))
