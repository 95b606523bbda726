"""Addresses in device memory, as in a table of experts, that outlive what they point to."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.values.memory import MemoryImage, Span
from graphreel.format.array_types import Addresses, CallRows, Indices
from graphreel.format.records import PAGE_SIZE
from graphreel.format.values import LaunchValues, StalePointer
from graphreel.model.address_ranges import AddressSet
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, NONE
from graphreel.model.dropped_calls import no_gap_after
from graphreel.model.dtypes import DTYPES, words_of
from graphreel.model.facts import Facts
from graphreel.model.pointers import DESTINATION, find_pointers
from graphreel.model.run import Run
from graphreel.model.tensors import Tensors
from graphreel.spec.frameworks import READ


@dataclass(frozen=True)
class _Table:
    start: int
    memory: Span
    """Its allocation, or its device global."""
    allocation: int
    """NONE for a device global."""
    steps: list[int]
    """Those that point to it, or to a table that does."""
    entries: Addresses
    """Where the words lie that look like addresses of the program's memory."""
    targets: Addresses
    image: int = 0
    """The module of a device global."""


def _entries(run: Run, memory: MemoryImage, span: Span) -> tuple[Addresses, Addresses]:
    """A table begins at its pointer, so the search ends at the first page with no address."""
    known, entries, targets = run.derived(Allocations).all_addresses, [], []
    for start in range(-(-span[0] // 8) * 8, span[1], PAGE_SIZE):
        words = words_of(memory.read((start, min(start + PAGE_SIZE, span[1]))))
        if not len(found := np.flatnonzero(known.overlaps(words, words + 1))):
            break
        entries += (start + 8 * found).tolist()
        targets += words[found].tolist()
    return np.array(entries, np.int64), np.array(targets, np.int64)


def may_be_tables(run: Run, launch_row: int, addresses: Addresses) -> Indices:
    """The allocation of each address, or NONE if it cannot hold pointers from before the launch."""
    allocations = run.derived(Allocations)
    found = allocations.at(addresses, np.full(len(addresses), launch_row))
    has_blocks = allocations.is_cached_segment | allocations.is_graph_pool
    found[np.append(has_blocks | allocations.is_from_alloc_node, True)[found]] = NONE
    tensors = run.derived(Tensors)
    dtypes = (DTYPES.get(tensors.types[each].dtype) for each in tensors.allocation_types(found))
    found[[bool(each and each.is_float) for each in dtypes]] = NONE
    return found


def stored_addresses(
    run: Run, launch_row: int, memory: MemoryImage, pointers: Addresses
) -> Addresses:
    """What the tables hold that these pointers lead to, before the launch."""
    pointers = np.unique(pointers[memory.layout.holds(pointers)])
    owners, ends = may_be_tables(run, launch_row, pointers), run.derived(Allocations).end
    spans = (
        (start, min(int(ends[owner]), memory.layout.end_of(start)))
        for start, owner in zip(pointers.tolist(), owners.tolist(), strict=True)
        if owner != NONE
    )
    return np.concatenate([pointers[:0], *(_entries(run, memory, span)[1] for span in spans)])


def _tables(run: Run, launch_row: int, values: LaunchValues, memory: MemoryImage) -> list[_Table]:
    allocations, layout = run.derived(Allocations), memory.layout
    users: dict[int, list[int]] = {}
    for index, step in enumerate(values.steps):
        for pointer in step.pointers if step.outcome == "ran" else ():
            if not values.buffers[pointer.buffer].is_temporary:
                users.setdefault(pointer.address, []).append(index)
    tables, waiting = [], list(users)
    while waiting:
        owners = may_be_tables(run, launch_row, np.array(waiting, np.int64)).tolist()
        starts, waiting = waiting, []
        for start, owner in zip(starts, owners, strict=True):
            if owner == NONE:
                continue
            stop = min(int(allocations.end[owner]), layout.end_of(start))
            entries, targets = _entries(run, memory, (start, stop))
            if len(entries):
                whole = int(allocations.address[owner]), stop
                tables.append(_Table(start, whole, owner, users[start], entries, targets))
            # Pointers into the table's own allocation would only lead to the same words again.
            is_outside = (targets < allocations.address[owner]) | (targets >= stop)
            inner = np.unique(targets[layout.holds(targets) & is_outside])
            owners_of_inner = allocations.at(inner, np.full(len(inner), launch_row))
            for target in inner[np.unique(owners_of_inner, return_index=True)[1]].tolist():
                if target not in users:
                    users[target] = users[start]
                    waiting.append(target)
    return tables


def _global_tables(
    run: Run, values: LaunchValues, memory: MemoryImage, kernel_ids: Indices
) -> Iterator[_Table]:
    """`kernel_ids` has each step's kernel."""
    images = np.array([run.trace.definitions.kernels[each].image for each in kernel_ids], np.int64)
    for region in (each for each in values.regions if each.symbol):
        span = region.address, region.address + region.size
        steps = np.flatnonzero(images == region.image).tolist()
        entries, targets = _entries(run, memory, span)
        if steps and len(entries):
            yield _Table(span[0], span, NONE, steps, entries, targets, region.image)


def _possible_writes(run: Run, table: _Table) -> tuple[CallRows, Addresses]:
    """The calls that may write the table, and for each the start and the end of what it may."""
    calls, (start, stop) = run.calls, table.memory
    rows = np.flatnonzero(calls.where(lambda op: op.kind in ("kernel", "memcpy", "memset")))
    found = find_pointers(run, rows, AddressSet(np.array([start]), np.array([stop])), dead=True)
    found = found[found.allocation == table.allocation]
    found = found[run.derived(Facts).access(found.row, found.arg_offset, found.address) != READ]
    spans = np.where(found.arg_offset == DESTINATION, [found.address, found.end], [[start], [stop]])
    if table.allocation != NONE:
        return found.row, spans
    # A kernel needs no pointer to write a global of its own module.
    images = np.array([each.image for each in run.trace.definitions.kernels])
    own = rows[images[calls.at("kernel", rows)] == table.image]
    return np.append(found.row, own), np.hstack([spans, np.tile([[start], [stop]], len(own))])


def _write_rows(
    run: Run, table: _Table, launch_row: int, own_kernels: Indices
) -> tuple[CallRows, CallRows]:
    """For each entry, the last call before the launch that may have written it, and the next.

    A graph can write at any time, so an entry that a node may write has no next call. The launch's
    own kernels are left to the replay, which shows what they do with the entry.
    """
    calls, allocations = run.calls, run.derived(Allocations)
    rows, spans = _possible_writes(run, table)
    is_eager = (calls.at("node", rows) == 0) & (calls.at("executable", rows) == 0)
    is_other_node = ~is_eager & ~np.isin(calls.at("kernel", rows), own_kernels[own_kernels > 0])
    last = np.full(len(table.entries), np.append(allocations.allocated, 0)[table.allocation])
    following = np.full(len(table.entries), np.append(allocations.freed, NEVER)[table.allocation])
    for start, stop in np.unique(spans, axis=1).T.tolist():
        own = np.all(spans == [[start], [stop]], axis=0)
        covered, eager = (start <= table.entries) & (table.entries < stop), rows[own & is_eager]
        before, after = eager[eager < launch_row], eager[eager > launch_row]
        last[covered] = last[covered].clip(before.max(initial=NONE))
        bound = NONE if np.any(own & is_other_node) else after.min(initial=NEVER)
        following[covered] = following[covered].clip(max=bound)
    return last, following


def stale_pointer_candidates(
    run: Run, launch_row: int, values: LaunchValues, memory: MemoryImage
) -> Iterator[StalePointer]:
    """The entries whose target is freed before this launch, or before a later one that is alike.

    An entry can be an unused leftover, so a replay must still show that a node follows it.
    """
    allocations, launches, numbers = run.derived(Allocations), run.launches, run.calls["number"]
    index = int(np.searchsorted(launches.row, launch_row))
    is_alike = (launches.executable == launches.executable[index]) & (launches.row >= launch_row)
    alike = launches.row[is_alike & (launches.last_change == launches.last_change[index])]
    is_gone = (allocations.freed < alike[-1]) & ~allocations.in_graph_pool
    if not is_gone.any():
        return
    gone = allocations.addresses_of(np.flatnonzero(is_gone))
    step_rows = np.array([run.calls.row_of(each.call) or 0 for each in values.steps], np.int64)
    kernel_ids = run.calls.at("kernel", step_rows)
    tables = _tables(run, launch_row, values, memory)
    for table in *tables, *_global_tables(run, values, memory, kernel_ids):
        if not gone.overlaps(table.targets, table.targets + 1).any():
            continue
        last, following = _write_rows(run, table, launch_row, kernel_ids)
        owners = allocations.at(table.targets, last)
        freed = np.append(np.where(is_gone, allocations.freed, NEVER), NEVER)[owners]
        first_stale = np.append(alike, NEVER)[np.searchsorted(alike, freed)]
        stale = np.flatnonzero((first_stale < following) & no_gap_after(run, last))
        for entry in stale[np.unique(owners[stale], return_index=True)[1]].tolist():
            owner, target = owners[entry], int(table.targets[entry])
            yield StalePointer(
                sorted(set(table.steps)),
                table.start,
                int(table.entries[entry]),
                target,
                int(allocations.end[owner]) - target,
                int(numbers[allocations.allocated[owner]]),
                int(numbers[first_stale[entry]]),
            )
