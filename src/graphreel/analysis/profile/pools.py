"""The memory that is kept for graphs: frameworks' private pools, and allocation nodes."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from graphreel.analysis.profile.results import MemoryCost, PoolCost, PoolHolder
from graphreel.analysis.profile.totals import (
    call_number,
    line_and_module_keys,
    modules_of,
    totals_by,
)
from graphreel.format.array_types import CallRows, Indices, Mask, Sizes
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    differs_from_previous,
    factorize,
    indices_by_key,
    pack_pair,
    take_or,
)
from graphreel.model.framework_captures import FrameworkCaptures, made_in_managed_pool
from graphreel.model.main_graph import launch_counts
from graphreel.model.run import Run


def _peaks(
    groups: Indices, count: int, starts: CallRows, stops: CallRows, sizes: Sizes
) -> tuple[Sizes, CallRows]:
    """For each group, the most bytes that were alive at once, and the first row with that many."""
    keys = pack_pair(np.tile(groups, 2), np.concatenate([stops, starts]))
    order = np.argsort(keys, kind="stable")
    # Each group frees all that it allocates, at NEVER if not before, so one running sum serves.
    alive, keys = np.cumsum(np.concatenate([-sizes, sizes])[order]), keys[order]
    peaks, rows, owners = np.zeros(count, np.int64), np.zeros(count, np.int64), keys >> 32
    np.maximum.at(peaks, owners, alive)
    at_peak = np.flatnonzero(alive == peaks[owners])[::-1]
    rows[owners[at_peak]] = keys[at_peak] & 0xFFFF_FFFF
    return peaks, rows


def _joined(count: int, left: Indices, right: Indices) -> Indices:
    """For each of `count` items, the first item that the pairs connect it with."""
    roots = np.arange(count)
    while len(apart := np.flatnonzero(roots[left] != roots[right])):
        ends = roots[left[apart]], roots[right[apart]]
        np.minimum.at(roots, np.maximum(*ends), np.minimum(*ends))
        while np.any(roots != roots[roots]):
            roots = roots[roots]
    return roots


def _first_with_key(keys: Indices) -> Indices:
    first, which = factorize(keys)
    return np.take(first, which)


class GraphPools:
    """Get it with `run.derived(GraphPools)`. Arrays that are named `graph_…` go by graph id."""

    def __init__(self, run: Run) -> None:
        self._run, self._table = run, (table := run.derived(Allocations))
        self._end = int(run.launches.row[-1]) if len(run.launches) else len(run.calls) - 1
        self._freed = table.freed.copy()
        self._is_managed = made_in_managed_pool(run, table.allocated)
        in_pool = table.in_graph_pool & ~table.on_host & ~table.in_shared_pool
        self._segments = np.flatnonzero(self._is_pool_segment(in_pool))
        in_pool &= np.isin(table.segment, self._segments)
        blocks = np.flatnonzero(in_pool)
        pool_of_capture, self._segment_pool, block_pool = self._framework_pools(blocks)
        self._framework_count = int(self._segment_pool.max(initial=NONE)) + 1

        nodes = np.flatnonzero(table.is_from_alloc_node)
        node_graphs = run.graphs.root[run.calls.at("graph", table.allocated[nodes])]
        first, node_pool = factorize(node_graphs)
        outlives_graph = self._free_with_nodes(nodes, node_graphs)
        self._launched_nodes = nodes[launch_counts(run)[node_graphs] > 0]
        self._count = self._framework_count + len(first)
        self._members = np.concatenate([blocks, nodes])
        self._member_pool = np.concatenate([block_pool, node_pool + self._framework_count])
        self.graph_pool = np.full(len(run.graphs), NONE)
        self.graph_pool[node_graphs] = node_pool + self._framework_count
        has_pool = pool_of_capture != NONE
        self.graph_pool[run.captures.graph[has_pool]] = pool_of_capture[has_pool]
        self.graph_pool[0] = NONE

        captures = table.capture[blocks]
        graphs = np.concatenate([take_or(run.captures.graph, captures, 0), node_graphs])
        outlives_capture = self._freed[blocks] > take_or(run.captures.end, captures)
        is_kept = np.concatenate([outlives_capture, outlives_graph])
        self.graph_peak = self._peaks(graphs, len(run.graphs), self._members)[0]
        kept = table.size[self._members] * is_kept
        self.graph_kept = np.bincount(graphs, kept, len(run.graphs)).astype(np.int64)

    def _is_pool_segment(self, in_pool: Mask) -> Mask:
        table = self._table
        is_reserved = (table.capture != NONE) | self._is_managed
        # One block of PyTorch's expandable segments can lie across several mappings.
        has_block = table.addresses_of(np.flatnonzero(in_pool)).overlaps(table.address, table.end)
        is_driver = ~(table.is_block | table.is_from_alloc_node | table.on_host)
        mask: Mask = is_driver & (table.is_graph_pool | is_reserved & has_block)
        return mask

    def _framework_pools(self, blocks: Indices) -> tuple[Indices, Indices, Indices]:
        """The pool of each capture or NONE, of each segment, and of each block.

        Captures share a pool if their framework says so, or if they have blocks in one segment.
        """
        run, table, segments = self._run, self._table, self._segments
        facts, count = run.derived(FrameworkCaptures), len(run.captures)
        # Captures, segments and devices are the items. A graph manager has one pool a device.
        block_items = count + np.searchsorted(segments, table.segment[blocks])
        members = np.concatenate([segments, blocks])
        items = np.concatenate([count + np.arange(len(segments)), block_items])
        captured, managed = table.capture[members] != NONE, self._is_managed[members]
        devices = run.calls.at("device", table.allocated[table.segment[members[managed]]])
        named = np.flatnonzero(facts.pool)
        pairs = (
            (items[captured], table.capture[members[captured]]),
            (items[managed], items[managed][_first_with_key(devices)]),
            (named, named[_first_with_key(facts.pool[named])]),
        )
        roots = _joined(count + len(segments), *map(np.concatenate, zip(*pairs, strict=True)))
        pools = np.full(len(roots), NONE)
        first, segment_pool = factorize(roots[count:])
        pools[roots[count:][first]] = np.arange(len(first))
        return pools[roots[:count]], segment_pool, pools[roots[block_items]]

    def _free_with_nodes(self, nodes: Indices, graphs: Indices) -> Mask:
        """Ends each allocation node's memory at its next free. Says which outlive their graph."""
        calls, table = self._run.calls, self._table
        frees = np.flatnonzero(calls.where(lambda op: op.frees)) if len(nodes) else nodes
        addresses = np.concatenate([table.address[nodes], calls.at("address", frees).astype(int)])
        keys = factorize(addresses)[1]
        found = Timeline(keys[len(nodes) :], frees).next(keys[: len(nodes)], table.allocated[nodes])
        self._freed[nodes] = take_or(frees, found, NEVER)
        freeing = self._run.graphs.root[self._run.nodes.graph[calls.at("node", frees)]]
        return np.asarray(take_or(freeing, found) != graphs)

    def _peaks(self, groups: Indices, count: int, which: Indices) -> tuple[Sizes, CallRows]:
        table = self._table
        return _peaks(groups, count, table.allocated[which], self._freed[which], table.size[which])

    def _peak(self, which: Indices) -> tuple[int, int]:
        sizes, rows = self._peaks(np.zeros(len(which), int), 1, which)
        return int(sizes[0]), int(rows[0])

    def _bytes_at(self, which: Indices, rows: CallRows | int) -> Sizes:
        is_alive = (self._table.allocated[which] <= rows) & (rows < self._freed[which])
        return np.where(is_alive, self._table.size[which], 0)

    def _reserved_at(self, row: int) -> Sizes:
        sizes = self._bytes_at(self._segments, row)
        return np.bincount(self._segment_pool, sizes, self._count).astype(np.int64)

    @cached_property
    def _used(self) -> tuple[Sizes, CallRows]:
        return self._peaks(self._member_pool, self._count, self._members)

    @cached_property
    def peak(self) -> Sizes:
        """By pool."""
        reserved, _ = self._peaks(self._segment_pool, self._count, self._segments)
        return np.maximum(reserved, self._used[0])

    def _holders(self) -> list[list[PoolHolder]]:
        run, members, pools = self._run, self._members, self._member_pool
        at_peak, at_end = (self._bytes_at(members, at) for at in (self._used[1][pools], self._end))
        held = np.flatnonzero(at_peak + at_end)
        rows = self._table.allocated[members[held]]
        groups = totals_by(
            pack_pair(pools[held], factorize(line_and_module_keys(run, rows))[1]), at_peak[held]
        )
        ends = np.bincount(groups.group_of, at_end[held], len(groups.first))
        rows, holders = rows[groups.first], [list[PoolHolder]() for _ in range(self._count)]
        columns = pools[held][groups.first], rows, modules_of(run, rows), groups.total, ends
        for pool, row, module, peak, end in zip(*columns, strict=True):
            source, call = run.trace.source(row), call_number(run, row)
            holders[pool].append(PoolHolder(source, module, call, int(peak), int(end)))
        return holders

    def _costs(self) -> Iterator[PoolCost]:
        run, holders, at_end = self._run, self._holders(), self._reserved_at(self._end)
        graph_ids = indices_by_key(self.graph_pool + 1, self._count + 1)
        segments = indices_by_key(self._segment_pool, self._count)
        for pool in np.argsort(-self.peak, kind="stable").tolist():
            graphs, is_framework = graph_ids[pool + 1], pool < self._framework_count
            rows = run.graphs.created[graphs[:1]]
            if not len(rows) or rows[0] == NONE:
                rows = self._table.allocated[self._segments[segments[pool][:1]]]
            row = int(next(iter(rows), 0))
            yield PoolCost(
                pool=pool + 1,
                kind="framework" if is_framework else "driver",
                graphs=graphs.tolist(),
                source=run.trace.source(row),
                call=call_number(run, row),
                peak_bytes=int(self.peak[pool]),
                end_bytes=int(at_end[pool]) or sum(each.end_bytes for each in holders[pool]),
                used_bytes=int(self._used[0][pool]),
                holders=holders[pool],
            )

    def _sharing_saves(self, row: int) -> int:
        """One pool would be as large as the largest, and also hold the others' outputs."""
        reserved = self._reserved_at(row)[: self._framework_count]
        outputs = np.bincount(self.graph_pool + 1, self.graph_kept, self._count + 1)[1:]
        segments = self._segments[factorize(self._segment_pool)[0]]
        devices = self._run.calls.at("device", self._table.allocated[segments])
        order = np.lexsort((-reserved, devices))
        others = order[~differs_from_previous(devices[order])]
        return int(np.maximum(reserved[others] - outputs[others], 0).sum())

    def cost(self) -> MemoryCost:
        table, (reserved, row) = self._table, self._peak(self._segments)
        for_nodes = self._peak(self._launched_nodes)[0]
        left_by_nodes = int(self._bytes_at(self._launched_nodes, self._end).sum())
        is_driver = ~(table.is_block | table.is_from_alloc_node | table.on_host)
        return MemoryCost(
            pools=list(self._costs()),
            peak_bytes=reserved + for_nodes,
            end_bytes=int(self._reserved_at(self._end).sum()) + left_by_nodes,
            program_peak_bytes=self._peak(np.flatnonzero(is_driver))[0] + for_nodes,
            sharing_saves_bytes=self._sharing_saves(row),
        )
