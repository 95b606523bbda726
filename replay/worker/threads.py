"""Makes the calls one at a time and in order, with a thread for each recorded thread.

What a capture allows depends on the thread.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from graphreel.format.array_types import Indices


def run_on_recorded_threads(
    threads: Indices, enter: Callable[[], None], work: Callable[[int, int], bool]
) -> None:
    """Calls `work(start, stop)` for each run of one thread's calls, until it returns False."""
    bounds = [0, *(np.flatnonzero(np.diff(threads)) + 1).tolist(), len(threads)]
    if not len(threads):
        return
    span_threads = threads[bounds[:-1]].tolist()
    last_stops = dict(zip(span_threads, bounds[1:], strict=True))
    others: dict[int, ThreadPoolExecutor] = {}
    for thread, (start, stop) in zip(span_threads, pairwise(bounds), strict=True):
        if thread == span_threads[0]:
            should_continue = work(start, stop)
        else:
            if thread not in others:
                others[thread] = ThreadPoolExecutor(1)
                others[thread].submit(enter).result()
            should_continue = others[thread].submit(work, start, stop).result()
            if stop == last_stops[thread]:
                others.pop(thread).shutdown()
        if not should_continue:
            return
