"""Finds the launches that run a node after the memory that it points to was freed."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from graphreel.format.array_types import Addresses, CallRows, Indices, Mask
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    factorize,
    hash_rows,
    next_in,
    take_or,
)
from graphreel.model.framework_captures import made_by_graph_manager
from graphreel.model.mappings import Mappings
from graphreel.model.node_pointers import NodePointers, launched_pointers
from graphreel.model.pointers import Pointers, is_declared_pointer
from graphreel.model.run import Run


@dataclass(frozen=True)
class StaleUses:
    used: NodePointers
    freed: Indices
    """The allocation whose free made each pointer stale."""
    launch: CallRows
    """The first launch that it was stale in."""

    def __getitem__(self, which: Indices) -> "StaleUses":
        return StaleUses(self.used[which], self.freed[which], self.launch[which])


def _adopt_dangling(run: Run, found: Pointers) -> None:
    """Gives each pointer argument that dangled from the start the allocation that it last had."""
    dead = np.flatnonzero(found.allocation == NONE)
    if not len(dead := dead[is_declared_pointer(run, found[dead])]):
        return
    allocations = run.derived(Allocations)
    first, address_index = factorize(found.address[dead])
    addresses, segments = found.address[dead[first]], np.flatnonzero(~allocations.is_block)
    points, held = run.limits.overlaps(
        (np.zeros(len(first), np.int64), addresses, addresses + 1),
        allocations.ranges_of(segments),
        "allocations at the addresses of dangling pointers",
    )
    timeline = Timeline(points, allocations.allocated[segments[held]])
    last = timeline.latest(address_index, found.row[dead])
    found.allocation[dead] = take_or(segments[held], last)


def _managed_calls(run: Run) -> Mask:
    is_managed = np.zeros(len(run.calls), bool)
    is_managed[run.launches.row] = made_by_graph_manager(run, run.launches.row)
    return is_managed


def _replacements(run: Run, addresses: Addresses, freed: Indices, launches: CallRows) -> Indices:
    """The allocation that rightly stands in for each freed one at a launch, or NONE.

    A program that maps or registers memory at the same address again means its graphs to use it.
    A framework's graph manager launches only after it has seen its tensors at their old addresses.
    """
    allocations = run.derived(Allocations)
    again = allocations.segment_at(addresses, launches)
    is_meant = allocations.has_fixed_address[freed]
    is_meant &= take_or(allocations.has_fixed_address, again, False)
    if is_meant.any():
        is_meant &= run.derived(Mappings).address_given_up[freed] > launches
    if (is_managed := allocations.is_block[freed] & run.derived(_managed_calls)[launches]).any():
        again = np.where(is_managed, allocations.at(addresses, launches), again)
        is_same = take_or(allocations.address, again) == allocations.address[freed]
        is_meant |= is_managed & is_same & (allocations.size[again] == allocations.size[freed])
    return np.where(is_meant & (again != freed), again, NONE)


def _follow_owners(
    run: Run,
    addresses: Addresses,
    owners: Indices,
    next_launches: Callable[[Indices, CallRows], CallRows],
) -> tuple[Indices, CallRows]:
    """Each address's last rightful owner, and the first launch after that was freed, or NEVER."""
    freed_at, owners = run.derived(Allocations).freed, owners.copy()
    launches, asked = np.full(len(owners), NEVER), np.flatnonzero(owners >= 0)
    while len(asked):
        first = next_launches(asked, freed_at[owners[asked]])
        asked, first = asked[first < NEVER], first[first < NEVER]
        again = _replacements(run, addresses[asked], owners[asked], first)
        launches[asked[again < 0]] = first[again < 0]
        asked = asked[again >= 0]
        owners[asked] = again[again >= 0]
    return owners, launches


def _first_stale_launches(run: Run, used: NodePointers, owners: Indices) -> StaleUses:
    """`owners` has what must stay alive for each use, or NONE."""
    addresses = used.pointers.address
    # A server maps its memory again and again, and mostly launches nothing at all in between.
    examples, alike = factorize(hash_rows(addresses, owners))
    _, of_any_graph = _follow_owners(
        run, addresses[examples], owners[examples], lambda _, rows: next_in(run.launches.row, rows)
    )
    owners = np.where(of_any_graph[alike] < NEVER, owners, NONE)
    examples, alike = factorize(hash_rows(used.executable, used.start, used.stop, alike))
    exec_ids, starts, stops = (each[examples] for each in (used.executable, used.start, used.stop))

    def next_launches(asked: Indices, rows: CallRows) -> CallRows:
        since = np.maximum(rows, starts[asked])
        first, counts = run.launches.between(exec_ids[asked], since, stops[asked])
        return np.where(counts > 0, first, NEVER)

    owners, launches = _follow_owners(run, addresses[examples], owners[examples], next_launches)
    return StaleUses(used, owners[alike], launches[alike])


def _launches_on_new_owners(run: Run, used: NodePointers) -> CallRows:
    """For temporaries of a shared pool: the first launch while eager code holds their memory."""
    allocations, launches = run.derived(Allocations), np.full(len(used), NEVER)
    owners = np.flatnonzero(allocations.is_block & (allocations.capture < 0))
    next_launches = next_in(run.launches.row, allocations.allocated[owners])
    owners = owners[next_launches < allocations.freed[owners]]
    uses, overlapped = run.limits.overlaps(
        allocations.ranges_of(used.pointers.allocation),
        allocations.ranges_of(owners),
        "blocks that lie on the temporaries of graphs",
    )
    owners = owners[overlapped]
    starts = np.maximum(used.start[uses], allocations.allocated[owners])
    stops = np.minimum(used.stop[uses], allocations.freed[owners])
    first, counts = run.launches.between(used.executable[uses], starts, stops)
    np.minimum.at(launches, uses[counts > 0], first[counts > 0])
    return launches


def _earlier(first: StaleUses, second: StaleUses) -> StaleUses:
    freed = np.where(first.launch <= second.launch, first.freed, second.freed)
    return StaleUses(first.used, freed, np.minimum(first.launch, second.launch))


def _pointers_into_freed_memory(run: Run) -> NodePointers:
    allocations = run.derived(Allocations)
    # A block of a graph's pool is safe for as long as its segment is.
    freed_at = np.where(allocations.in_graph_pool, NEVER, allocations.freed)

    def may_be_stale(used: NodePointers) -> Mask:
        which = used.pointers.allocation
        ends = np.minimum(take_or(freed_at, which), take_or(freed_at[allocations.segment], which))
        # A block can span several mappings, of which `segment` is only the first.
        spans = take_or(allocations.has_fixed_address[allocations.segment], which, False)
        mask: Mask = (ends < used.stop) | spans
        return mask

    within = allocations.addresses_of(freed_at < run.launches.row[-1])
    used = launched_pointers(run, within, dead=True, keep=may_be_stale)
    _adopt_dangling(run, used.pointers)
    return used[~take_or(allocations.is_cached_segment, used.pointers.allocation, True)]


def find_stale_uses(run: Run) -> StaleUses:
    allocations, used = run.derived(Allocations), _pointers_into_freed_memory(run)
    found, which = used.pointers, used.pointers.allocation
    if not len(used):
        return StaleUses(used, which, found.row)
    is_block = allocations.is_block[which]
    segments = np.where(is_block, allocations.segment_at(found.address, found.row), which)
    stale = _first_stale_launches(run, used, segments)

    # A graph computes its temporaries anew, so they do harm only while they have a new owner.
    is_lent = allocations.in_shared_pool[which] & allocations.is_temporary[which]
    must_live = is_block & ~allocations.in_graph_pool[which] & ~is_lent
    blocks = _first_stale_launches(run, used, np.where(must_live, which, NONE))
    if is_lent.any():
        blocks.freed[is_lent] = which[is_lent]
        blocks.launch[is_lent] = _launches_on_new_owners(run, used[is_lent])
    stale = _earlier(blocks, stale)
    return stale[stale.launch < NEVER]
