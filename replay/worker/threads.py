"""Makes each call on a thread of its own recorded thread's, one call at a time and in order.

What a capture allows depends on the thread.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np

from graphreel.format.array_types import Array


def run_on_recorded_threads(
    threads: Array, enter: Callable[[], None], work: Callable[[int, int], bool]
) -> None:
    """Calls `work(start, stop)` for each run of one thread's calls, until it returns False."""
    edges = [0, *(np.flatnonzero(np.diff(threads)) + 1).tolist(), len(threads)]
    if not len(threads):
        return
    owners = threads[edges[:-1]].tolist()
    last_stops = dict(zip(owners, edges[1:], strict=True))
    others: dict[int, ThreadPoolExecutor] = {}
    for owner, (start, stop) in zip(owners, pairwise(edges), strict=True):
        if owner == owners[0]:
            goes_on = work(start, stop)
        else:
            if owner not in others:
                others[owner] = ThreadPoolExecutor(1)
                others[owner].submit(enter).result()
            goes_on = others[owner].submit(work, start, stop).result()
            if stop == last_stops[owner]:
                others.pop(owner).shutdown()
        if not goes_on:
            return
