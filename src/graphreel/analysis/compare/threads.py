"""Threads that share no buffer interleave differently in every run, so they are taken apart."""

import numpy as np

from graphreel.format.array_types import Addresses, CallRows, Indices
from graphreel.model.address_ranges import AddressSet
from graphreel.model.arrays import distinct
from graphreel.model.dtypes import words_of
from graphreel.model.run import Run

_CALLS_SAMPLED = 2048
_MOST_THREADS = 64


def _pointers(run: Run, rows: CallRows) -> Addresses:
    rows = distinct(rows)
    rows = rows[:: len(rows) // _CALLS_SAMPLED + 1]
    arguments = (
        words_of(np.frombuffer(each, "u1")) for each in run.calls.values("arguments", rows)
    )
    return distinct(np.concatenate([run.calls.at("source", rows).astype(np.int64), *arguments]))


def independent_groups(
    run: Run,
    rows: CallRows,
    param_rows: CallRows,
    writers: Indices,
    buffers: tuple[Addresses, Addresses],
) -> Indices:
    """For each work, the number of its group of threads. Groups are in the order of their start.

    `writers` has a work for each write, and `buffers` the start and end of what it wrote.
    """
    threads, thread_of_work = np.unique(run.calls.at("thread", rows), return_inverse=True)
    if not 1 < len(threads) <= _MOST_THREADS:
        return np.zeros(len(rows), np.int64)
    ids = np.array([run.trace.definitions.threads[each] for each in threads.tolist()])
    groups = np.argsort(np.argsort(ids))
    for reader in range(len(threads)):
        works = np.flatnonzero(thread_of_work == reader)
        pointers = _pointers(run, param_rows[works])
        for writer in np.flatnonzero(groups != groups[reader]).tolist():
            # What an older thread wrote before this one began, as weights, is in order anyway.
            is_early = (ids[writer] < ids[reader]) & (writers < works[0])
            own = (thread_of_work[writers] == writer) & ~is_early
            if AddressSet(buffers[0][own], buffers[1][own]).overlaps(pointers, pointers + 1).any():
                both = groups[[reader, writer]]
                groups[np.isin(groups, both)] = both.min()
    return np.asarray(groups[thread_of_work])
