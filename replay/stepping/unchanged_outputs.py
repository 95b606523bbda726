"""Finds the outputs that a kernel wrote with the very bytes that they already held.

A graph that is launched again on the same inputs changes nothing. So where a kernel seemed idle,
each buffer that it points to is cleared in turn, and the kernel runs again.
"""

import numpy as np

from graphreel.analysis.values.memory import Span
from graphreel.analysis.values.views import distinct_pointers, views_of
from graphreel.format.values import LaunchValues
from graphreel.model.dtypes import words_of
from graphreel.replay.stepping.stepper import Stepper

_LARGEST = 64 << 20


def _written_part(stepper: Stepper, step: int, span: Span) -> Span | None:
    content = stepper.now.read(span)
    words = words_of(content[-span[0] % 8 :])
    # A cleared pointer would only make the kernel fault.
    if not content.any() or stepper.layout.holds(words[words >> 32 != 0]).any():
        return None
    effects = stepper.clear(span, step), stepper.run(step)
    written = np.flatnonzero(stepper.now.read(span))
    stepper.undo(*effects)
    return (span[0] + int(written[0]), span[0] + int(written[-1]) + 1) if len(written) else None


def find_unchanged_outputs(stepper: Stepper, values: LaunchValues, quiet: set[int]) -> None:
    """`quiet` are the kernels' steps that changed nothing."""
    stepper.start_over()
    known: set[int] = set()
    for index, step in enumerate(values.steps[: max(quiet) + 1]):
        views = views_of(values.buffers, distinct_pointers(step.pointers)) if index in quiet else []
        if views:
            stepper.scan(index)
        for view in views:
            span = view.origin, view.stop
            if view.origin in known or not 0 < view.stop - view.origin <= _LARGEST:
                continue
            # What an earlier node wrote has been seen there.
            if stepper.is_dirty[stepper.layout.chunks_of(span)].all() and view.buffer.is_temporary:
                continue
            if part := _written_part(stepper, index, span):
                step.rewritten.append((part[0], part[1] - part[0]))
                known.add(view.origin)
        if step.outcome in ("ran", "recorded"):
            stepper.launch(index)
