"""Says where `diff` paired the wrong iterations of a loop, after too long a gap."""

from zlib import crc32

import numpy as np

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.diff.alignment import CallMasks
from graphreel.analysis.diff.alignment_hints import AlignmentHints
from graphreel.format.array_types import CallRows, Hashes, Mask
from graphreel.model.arrays import NONE, find_sorted, hash_rows, keys_seen_once
from graphreel.model.run import Run

_FAR = 1024
"""In calls. The alignment itself finds an iteration that is nearer."""
_IN_A_ROW = 4
"""Fewer calls can have another call's values by chance."""


def _unique_keys(run: Run, other: Run, is_doubtful: Mask) -> tuple[Hashes, CallRows]:
    """Of the doubtful calls, those whose values no other has."""
    rows = np.flatnonzero(is_doubtful)
    hints = AlignmentHints(run, other, rows)[slice(0, len(rows))]
    names = np.array([crc32(each.name.encode()) for each in run.trace.definitions.kernels])
    keys = hash_rows(run.calls["operation"][rows], names[run.calls.at("kernel", rows)], hints)
    return keys_seen_once(keys, rows)


def _twins(pair: AlignedRuns, doubtful: list[Mask]) -> tuple[CallRows, CallRows]:
    """The doubtful calls that have the same values in both runs, several in a row."""
    keys, rows = _unique_keys(pair.first, pair.second, doubtful[0])
    other_keys, other_rows = _unique_keys(pair.second, pair.first, doubtful[1])
    twins = find_sorted(other_keys, keys)
    shared = np.flatnonzero(twins != NONE)
    shared = shared[np.argsort(rows[shared])]
    rows, other_rows = rows[shared], other_rows[twins[shared]]
    ranks = np.argsort(np.argsort(other_rows))
    starts = np.arange(len(rows) - _IN_A_ROW + 1)
    for ahead in range(1, _IN_A_ROW):
        starts = starts[ranks[starts + ahead] == ranks[starts] + ahead]
    return rows[starts], other_rows[starts]


def report_lost_alignment(pair: AlignedRuns, sides: tuple[CallMasks, CallMasks]) -> None:
    """A call seems to have other arguments, but a far call of the other run has just these."""
    numbers = [each.call for each in pair.diff.divergences if each.kind == "arguments"]
    if len(numbers) < _IN_A_ROW:
        return
    differs = np.isin(pair.rows, find_sorted(pair.first.calls["number"], np.array(numbers)))
    paired = pair.rows, pair.other_rows
    doubtful = [side.aligned.copy() for side in sides]
    for mask, rows in zip(doubtful, paired, strict=True):
        mask[rows[~differs]] = False
    twins, lost = _twins(pair, doubtful), list[tuple[int, int]]()
    for own, other in (0, 1), (1, 0):
        _, pairs, found = np.intersect1d(paired[own], twins[own], True, True)
        position = np.cumsum(sides[other].aligned)
        distances = np.abs(position[twins[other][found]] - position[paired[other][pairs]])
        is_far = distances >= _FAR
        lost += zip(pair.rows[pairs[is_far]].tolist(), distances[is_far].tolist(), strict=True)
    if lost:
        row, distance = min(lost)
        message = (
            f"diff lost the alignment here: the calls with the same values are {distance:,} calls "
            "apart, so one run lacks about that many, and the divergences that follow may be false"
        )
        pair.report("calls", row, message, "diff lost the alignment")
        pair.diff.divergences.insert(0, pair.diff.divergences.pop())
