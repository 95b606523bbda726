"""Sums by group, and the line and module by which costs are grouped."""

from typing import NamedTuple

import numpy as np

from graphreel.analysis.updates.applied_changes import call_sites
from graphreel.format.array_types import Array, CallRows, Hashes, Indices
from graphreel.model.arrays import factorize, hash_rows
from graphreel.model.facts import Facts
from graphreel.model.run import Run


class GroupTotals(NamedTuple):
    """The largest total comes first."""

    first: Indices
    total: Array
    group_of: Indices
    """For each member."""


def totals_by(keys: Array, weights: Array) -> GroupTotals:
    first, group_of = factorize(keys)
    totals = np.bincount(group_of, weights, len(first))
    order = np.argsort(-totals, kind="stable")
    return GroupTotals(first[order], totals[order], np.argsort(order)[group_of])


def median_members(groups: Indices, values: Array) -> Indices:
    """For each group from 0 up, the member that has its median value."""
    order, counts = np.lexsort((values, groups)), np.bincount(groups)
    return np.take(order, np.cumsum(counts) - counts + (counts - 1) // 2)


def line_keys(run: Run, rows: CallRows) -> Indices:
    keys: Indices = run.derived(call_sites)[rows]
    return keys


def line_and_module_keys(run: Run, rows: CallRows) -> Hashes:
    return hash_rows(line_keys(run, rows), run.derived(Facts).groups(rows).indices)


def modules_of(run: Run, rows: CallRows) -> list[str | None]:
    """Without a framework, the NVTX ranges."""
    return [text or None for text in run.derived(Facts).groups(rows).texts()]


def call_number(run: Run, row: int) -> int:
    return int(run.calls["number"][row])
