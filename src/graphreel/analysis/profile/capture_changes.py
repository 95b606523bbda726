"""What differs between each capture and the most similar earlier one of its line."""

from collections.abc import Iterator
from functools import cached_property
from typing import get_args

import numpy as np

from graphreel.analysis.profile.results import (
    CaptureChange,
)
from graphreel.analysis.profile.totals import line_keys
from graphreel.analysis.updates.param_diff import params_differ
from graphreel.format.array_types import Array, CallRows, Hashes, Indices
from graphreel.format.ragged import Ragged, spans
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NONE,
    Timeline,
    differs_from_previous,
    factorize,
    find_sorted,
    group_by,
    hash_rows,
    index_within,
    list_sums,
    pack_pair,
    take_or,
)
from graphreel.model.facts import Facts
from graphreel.model.kernels import parameter_types, split_arguments
from graphreel.model.labels import location_label, node_label, work_label
from graphreel.model.pointers import Pointers, find_pointers, may_be_padding, pointer_label
from graphreel.model.run import Run
from graphreel.model.scopes import CallScopes
from graphreel.model.tensors import Tensors
from graphreel.model.work_sizes import work_bytes
from graphreel.spec.fields import LAUNCH_SHAPE
from graphreel.text import counted, size_text

CHANGES: tuple[CaptureChange, ...] = get_args(CaptureChange)
_FIRST, _EMPTY, _SHAPE, _ADDRESS, _VALUE, _TOPOLOGY, _NOTHING = range(len(CHANGES))
_FIRST_NODES = 4


def _sequence_hashes(keys: Array, lists: Ragged) -> Hashes:
    return list_sums(hash_rows(index_within(lists.lengths), keys), lists.offsets)


class CaptureChanges:
    """Each capture against the most similar earlier one of its line."""

    def __init__(self, run: Run) -> None:
        self._run, captures = run, run.captures
        self._nodes = run.nodes.of_graph.take(captures.graph)
        self._rows = run.nodes.first_param_row[self._nodes.items]
        self._owners = self._nodes.owners
        self.lines = line_keys(run, captures.begin)
        same_shapes, same_code, previous = (
            self._earlier(keys)
            for keys in (_sequence_hashes(self._shape_keys, self._nodes), self._code_hashes(), 0)
        )
        found = [same_shapes != NONE, same_code != NONE, previous != NONE]
        self.earlier = np.select(found, [same_shapes, same_code, previous], NONE)
        self.changed = np.select(found, [_NOTHING, _SHAPE, _TOPOLOGY], _FIRST)
        self.changed[self._nodes.lengths == 0] = _EMPTY
        self._entry, self._arg_offset = np.zeros((2, len(captures)), np.int64)
        """For an address or a value: which of `_rows` has it, and where in its arguments."""
        if len(alike := np.flatnonzero(self.changed == _NOTHING)):
            self._compare_arguments(alike)

    def _earlier(self, keys: Hashes | int) -> Indices:
        # torch.compile opens its pool with an empty capture, which no later one repeats.
        keys = hash_rows(self.lines, keys, self._nodes.lengths == 0)
        groups, captures = factorize(keys)[1], np.arange(len(self.lines))
        return Timeline(groups, captures).latest(groups, captures - 1)

    @cached_property
    def _code_keys(self) -> Hashes:
        """For each node: its line, module and op."""
        scopes = self._run.derived(CallScopes).texts(self._rows).indices
        return hash_rows(line_keys(self._run, self._rows), scopes)

    def _code_hashes(self) -> Hashes:
        """A library runs more or other kernels for another size, so a stretch of nodes is one."""
        owners = self._owners
        kept = differs_from_previous(self._code_keys) | differs_from_previous(owners)
        lists = Ragged.from_lengths(
            np.bincount(owners[kept], minlength=len(self.lines)), owners[kept]
        )
        return _sequence_hashes(self._code_keys[kept], lists)

    @cached_property
    def _shape_keys(self) -> Hashes:
        calls, rows = self._run.calls, self._rows
        tensors, types = self._run.derived(Tensors).entries(rows), np.zeros(len(rows), np.uint64)
        np.add.at(types, tensors.owner, hash_rows(tensors.type_index))
        fields = (calls.at(name, rows) for name in ("operation", "kernel", *LAUNCH_SHAPE))
        edges = calls.lengths_at("dependencies", rows)
        return hash_rows(*fields, edges, work_bytes(calls, rows), types)

    def _mark(self, change: int, entries: Indices, arg_offsets: Indices) -> None:
        captures = self._owners[entries]
        first = factorize(captures)[0]
        self.changed[captures[first]] = change
        self._entry[captures[first]], self._arg_offset[captures[first]] = (
            entries[first],
            arg_offsets[first],
        )

    def _changed_scalars(self, old: CallRows, new: CallRows) -> Iterator[tuple[Indices, int]]:
        """The pairs that differ, for each argument. Structs are left out for their padding."""
        calls, kernels = self._run.calls, self._run.trace.definitions.kernels
        kernel_ids, lengths = calls.at("kernel", new), calls.lengths_at("arguments", new)
        pairs = np.flatnonzero((lengths == calls.lengths_at("arguments", old)) & (lengths > 0))
        for group in group_by(pairs, kernel_ids[pairs], lengths[pairs]):
            own = pairs[group]
            kernel, length = kernels[kernel_ids[own[0]]], int(lengths[own[0]])
            before, after = (calls.items_at("arguments", each[own], length) for each in (old, new))
            differs, types = before != after, parameter_types(kernel)
            for (offset, size), name in zip(kernel.parameters or (), types, strict=False):
                if size == 4 or (size == 8 and "<" not in name):
                    yield own[differs[:, offset : offset + size].any(axis=1)], offset

    def _compare_arguments(self, captures: Indices) -> None:
        """A few nodes at first and then more and more, since one moved input settles a capture."""
        offsets, lengths, start, count = self._nodes.offsets, self._nodes.lengths, 0, _FIRST_NODES
        while len(captures):
            counts = np.minimum(lengths[captures] - start, count)
            pair = self.earlier[captures], captures
            old, new = (spans(offsets[each] + start, counts) for each in pair)
            differs = params_differ(self._run.calls, self._rows[old], self._rows[new])
            self._compare_nodes(old[differs], new[differs])
            start, count = start + count, 2 * count
            captures = captures[(self.changed[captures] != _ADDRESS) & (lengths[captures] > start)]

    def _compare_nodes(self, old: Indices, new: Indices) -> None:
        before, after = (find_pointers(self._run, self._rows[each]) for each in (old, new))
        old_slots, slots = (pack_pair(each.call_index, each.arg_offset) for each in (before, after))
        order = np.argsort(old_slots, kind="stable")
        old_slots = old_slots[order]
        for pairs, arg_offset in self._changed_scalars(self._rows[old], self._rows[new]):
            entries = new[pairs[find_sorted(old_slots, pack_pair(pairs, arg_offset)) == NONE]]
            entries = entries[self.changed[self._owners[entries]] == _NOTHING]
            self._mark(_VALUE, entries, np.full(len(entries), arg_offset))
        were = take_or(before.address[order], find_sorted(old_slots, slots))
        moved = self._inputs(after[np.flatnonzero((were != NONE) & (were != after.address))])
        self._mark(_ADDRESS, new[moved.call_index], moved.arg_offset)

    def _inputs(self, pointers: Pointers) -> Pointers:
        """Without the graph's own memory, which is new in every capture, and without padding."""
        table = self._run.derived(Allocations)
        is_own = table.in_graph_pool | table.is_from_alloc_node
        pointers = pointers[np.flatnonzero(~is_own[pointers.allocation])]
        return pointers[np.flatnonzero(~may_be_padding(self._run, pointers))]

    def _first_difference(self, capture: int, keys: Hashes) -> tuple[int, int]:
        """The entries at which it and the earlier capture part, with NONE past the end of one."""
        old, new = (
            range(*self._nodes.offsets[each : each + 2])
            for each in (self.earlier[capture], capture)
        )
        shared = min(len(old), len(new))
        differs = keys[old.start :][:shared] != keys[new.start :][:shared]
        index = int(np.append(differs, True).argmax())
        return [*old[index : index + 1], NONE][0], [*new[index : index + 1], NONE][0]

    def _shapes_text(self, row: int) -> list[str]:
        """From what users know best down to what is always there."""
        run = self._run
        tensors = ", ".join(each.type_text for each in run.derived(Facts).tensors(row)[:1])
        every = ", ".join(each.type_text for each in run.derived(Facts).tensors(row))
        shape = [
            "×".join(str(run.calls.value(name, row)) for name in names)
            for names in (LAUNCH_SHAPE[:3], LAUNCH_SHAPE[3:])
        ]
        size = size_text(int(work_bytes(run.calls, np.array([row]))[0]))
        return [
            tensors,
            every,
            work_label(run.trace, row),
            f"grid {shape[0]}",
            f"block {shape[1]}",
            size,
        ]

    def _node_text(self, entry: int) -> str:
        node = int(self._nodes.items[entry])
        scope = self._run.derived(Facts).scope_text(int(self._rows[entry]))
        return scope or node_label(self._run, node)

    def _structure_detail(self, capture: int) -> str:
        is_shape = self.changed[capture] == _SHAPE
        old, new = self._first_difference(
            capture, self._shape_keys if is_shape else self._code_keys
        )
        if is_shape and NONE not in (old, new):
            texts = zip(
                *(self._shapes_text(int(self._rows[each])) for each in (old, new)), strict=True
            )
            if change := next((f"{was} → {now}" for was, now in texts if was != now), None):
                return f"{change} in {self._node_text(new)}"
        before, after = self._nodes.lengths[[self.earlier[capture], capture]]
        sizes = f"{before:,} → {counted(after, 'node')}"
        if new == NONE:
            return sizes
        where = location_label(self._run.trace, int(self._rows[new]))
        return f"{sizes}, differing from {self._node_text(new)} at {where}"

    def _argument_text(self, row: int, arg_offset: int) -> str:
        calls = self._run.calls
        kernel = self._run.trace.definitions.kernels[calls.at("kernel", row)]
        arguments = split_arguments(kernel, calls.value("arguments", row))
        return next((each.text for each in arguments if each.offset == arg_offset), "?")

    def detail(self, capture: int) -> str | None:
        change, trace = self.changed[capture], self._run.trace
        if change in (_FIRST, _EMPTY):
            return None
        if change == _NOTHING:
            return f"the same as graph {self._run.captures.graph[self.earlier[capture]]}"
        if change in (_SHAPE, _TOPOLOGY):
            return self._structure_detail(capture)
        entry, arg_offset = int(self._entry[capture]), int(self._arg_offset[capture])
        row, where = int(self._rows[entry]), self._node_text(entry)
        shift = self._nodes.offsets[self.earlier[capture]] - self._nodes.offsets[capture]
        rows = self._rows[[entry + shift, entry]]
        what = pointer_label(trace, row, arg_offset)
        if change == _VALUE:
            was, now = (self._argument_text(each, arg_offset) for each in rows.tolist())
            return f"{what}, {was} → {now} in {where}"
        found = find_pointers(self._run, rows)
        found = found[np.flatnonzero(found.arg_offset == arg_offset)]
        tensor = self._run.derived(Facts).tensor_at(row, int(found.address[-1]))
        made = self._run.derived(Allocations).allocated[found.allocation[-1]]
        is_same = found.allocation[0] == found.allocation[-1]
        return (
            f"{(tensor and tensor.name) or what} in {where}, "
            f"{'at another offset in the memory' if is_same else 'now in memory'} "
            f"allocated at {location_label(trace, made)}"
        )
