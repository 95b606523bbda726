"""Finds the steady step: the most common round of the program's main loop.

A call that a loop makes once in each round cuts the trace into rounds. A program has inner loops
(layers) and outer ones (logging) too. The step is the longest regular round that launches no
executable graph twice.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphreel.analysis.evidence_text import call_site_keys
from graphreel.format.array_types import CallRows, Counts, Hashes, Indices
from graphreel.model.arrays import distinct, factorize, hash_rows, pack_pair
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.effects import Effect

FEWEST_STEPS = 3
_LEAST_SHARE_ALIKE = 0.25
_LEAST_SHARE_COVERED = 0.5
_MOST_SHARE_REPEATED = 0.1
_MOST_CANDIDATES = 64


class StepRows(NamedTuple):
    """The steps that are alike. Each lasts from a row of `starts` up to that of `stops`."""

    starts: CallRows
    stops: CallRows
    total: int
    """With the other steps."""
    thread: int | None
    """Set if other threads run loops of their own, whose calls are no part of these steps."""

    def step_of(self, rows: CallRows) -> Indices:
        """Each row's step, or -1."""
        steps = np.searchsorted(self.starts, rows, "right") - 1
        return np.where((steps >= 0) & (rows < self.stops[steps]), steps, -1)


def _cuts(run: Run, rows: CallRows, landmarks: Indices) -> Iterator[Indices]:
    """Indices into `rows` at which rounds may begin, with the longest rounds first."""
    calls = run.calls
    first, call_sites = factorize(hash_rows(calls["stack"][rows], calls["operation"][rows]))
    counts, last = np.bincount(call_sites), np.zeros(len(first), np.int64)
    last[call_sites] = np.arange(len(rows))
    covered = np.searchsorted(landmarks, last) - np.searchsorted(landmarks, first)
    is_loop = (counts > FEWEST_STEPS) & (covered >= _LEAST_SHARE_COVERED * len(landmarks))
    # Of the calls that a loop makes equally often, the first is at its top.
    loops = np.flatnonzero(is_loop)
    tops = loops[factorize(counts[loops])[0]]
    for site in tops[np.argsort(counts[tops])][:_MOST_CANDIDATES].tolist():
        yield np.flatnonzero(call_sites == site)


def _common_rounds(hashes: Hashes, launches: Counts) -> Indices:
    """A round with a launch goes before warm-up rounds, however many those are."""
    kinds = factorize(hashes)[1]
    counts = np.bincount(kinds, (launches > 0) | (not launches.any()))
    return np.flatnonzero(kinds == counts.argmax())


def _find(run: Run, rows: CallRows, thread: int | None) -> StepRows | None:
    launches = np.flatnonzero(np.isin(rows, run.launches.row))
    exec_ids, sites = run.calls.at("executable", rows[launches]), call_site_keys(run, rows)
    landmarks, shortest = launches if len(launches) > FEWEST_STEPS else np.arange(len(rows)), None
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(sites, dtype=np.uint64)])
    chosen = None
    for cuts in _cuts(run, rows, landmarks):
        counts, hashes = np.diff(np.searchsorted(launches, cuts)), np.diff(sums[cuts])
        alike = _common_rounds(hashes, counts)
        if len(alike) < max(FEWEST_STEPS, _LEAST_SHARE_ALIKE * len(counts)):
            continue
        # A more frequent call can cut the same steps, and then also counts those of warm-up.
        if chosen not in (None, hashes[alike[0]]):
            continue
        shortest = StepRows(rows[cuts[alike]], rows[cuts[alike + 1]], len(cuts), thread)
        steps = shortest.step_of(rows[launches])
        used = pack_pair(steps, exec_ids)[steps >= 0]
        if len(used) - len(distinct(used)) <= _MOST_SHARE_REPEATED * len(alike):
            chosen = hashes[alike[0]]
    return shortest


def steady_steps(run: Run) -> StepRows | None:
    """Get it with `run.derived(steady_steps)`."""
    calls, work = run.calls, run.derived(eager_work)
    if not len(work):
        return None
    rows = distinct(np.concatenate([work, calls.rows(Effect.SYNCHRONIZES)]))
    threads = calls["thread"][run.launches.row if len(run.launches) else work]
    steps = _find(run, rows[np.isin(calls["thread"][rows], distinct(threads))], None)
    if steps or len(distinct(threads)) == 1:
        return steps
    busiest = int(np.bincount(threads).argmax())
    return _find(run, rows[calls["thread"][rows] == busiest], busiest)
