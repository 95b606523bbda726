"""What paired calls of two separate runs were given."""

from functools import cached_property

import numpy as np

from graphreel.analysis.diff.pair import Pair
from graphreel.analysis.diff.wording import argument_contrast
from graphreel.analysis.updates.changes import field_text
from graphreel.format.ragged import Array
from graphreel.format.records import Kernel
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NONE, distinct, grouped, paired, pick, slices
from graphreel.model.kernels import argument_label, parameter_types, short_name
from graphreel.model.labels import node_label, place_label, work_label
from graphreel.model.ranges import as_addresses
from graphreel.model.run import Run
from graphreel.text import counted

_PLAIN_FIELDS = """
    grid_x grid_y grid_z block_x block_y block_z shared_bytes width height depth element_size
    source_x source_y source_z destination_x destination_y destination_z
    enabled instantiate_flags capture_mode condition_type
""".split()
_LOWEST_POINTER, _HIGHEST_POINTER = 1 << 32, 1 << 47
_BYTES_AT_ONCE = 1 << 20
_BUILT_IN = ("char", "short", "int", "long", "float", "double", "bool", "*", "half", "float16")


def subject(run: Run, row: int) -> str:
    """`node 3 (scale) of graph 2`, or what an eager call does."""
    node = run.calls.value("node", row)
    if node and run.nodes.graph[node] and run.calls.operation(row).kind:
        return node_label(run, node, row, with_graph=True)
    return work_label(run.trace, row)


def _layout(kernel: Kernel, length: int) -> tuple[Array, Array]:
    """Masks of the bytes that lie inside a struct, and of the words that could be a pointer."""
    in_struct, owners = np.ones(length, bool), np.full(length, NONE if kernel.parameters else 0)
    places = zip(kernel.parameters or (), parameter_types(kernel), strict=True)
    for number, ((offset, size), type_name) in enumerate(places):
        plain = size in (1, 2, 4, 8) and (not type_name or type_name.endswith(_BUILT_IN))
        in_struct[offset : offset + size], owners[offset : offset + size] = not plain, number
    return in_struct, (owners[::8] == owners[7::8]) & (owners[::8] >= 0)


class Parameters:
    def __init__(self, pair: Pair) -> None:
        self._pair, self._runs = pair, (pair.first, pair.second)
        self._reported: set[int] = set()
        self._in_structs = 0
        self._first_in_struct = ""

    def _report(self, row: int, what: str, left: str, right: str) -> None:
        """One difference is enough for a call."""
        if row not in self._reported:
            self._reported.add(row)
            run, (one, other) = self._pair.first, self._pair.diff.sides
            message = f"{subject(run, row)} has {what} = {left} in {one}, and {right} in {other}"
            self._pair.report("arguments", row, message, f"{work_label(run.trace, row)}: {what}")

    def compare_fields(self) -> None:
        pair = self._pair
        calls = pair.first.calls
        only = {"value": calls.where(lambda op: op.kind == "memset")}
        if pair.first.vendor == pair.second.vendor:
            only["size"] = calls.where(lambda op: op.replay == "call")
        for name in *_PLAIN_FIELDS, *only:
            if not calls.has(name) and not pair.second.calls.has(name):
                continue
            places = np.flatnonzero(np.not_equal(*pair.columns(name)))
            for place in places[only[name][pair.rows[places]]] if name in only else places:
                rows = int(pair.rows[place]), int(pair.other_rows[place])
                texts = (
                    field_text(run.calls, name, row)
                    for run, row in zip(self._runs, rows, strict=True)
                )
                self._report(rows[0], name.replace("_", " "), *texts)

    @cached_property
    def _allocations(self) -> tuple[Allocations, Allocations]:
        return self._runs[0].derived(Allocations), self._runs[1].derived(Allocations)

    def _roles(self, side: int, addresses: Array, rows: Array) -> tuple[Array, Array]:
        """The row that made each address's allocation, or NONE, and the offset into that."""
        table, addresses = self._allocations[side], as_addresses(addresses)
        found = table.at(addresses, rows)
        return pick(table.made, found), addresses - pick(table.address, found, 0)

    def _role_text(self, side: int, address: int, row: int) -> str:
        made, offset = self._roles(side, np.array([address], np.uint64), np.array([row]))
        if made[0] < 0:
            return hex(address)
        place = place_label(self._runs[side].trace, made[0])
        return f"byte {offset[0]:,} of the allocation at {place}"

    def _judge(self, left: Array, right: Array, rows: Array) -> tuple[Array, Array]:
        """Which pairs of words are the same pointer, and which are both into allocations."""
        if not len(rows):
            return np.zeros(0, bool), np.zeros(0, bool)
        made, offsets = self._roles(0, left, rows)
        other_made, other_offsets = self._roles(1, right, self._pair.partner[rows])
        twins = self._pair.partner[made]
        inside = (made >= 0) & (other_made >= 0)
        same = inside & (offsets == other_offsets) & ((twins == other_made) | (twins < 0))
        # Host addresses and handles move from run to run, and there is no telling which is which.
        low, high = np.minimum(left, right), np.maximum(left, right)
        elsewhere = (made < 0) & (other_made < 0) & (low >= _LOWEST_POINTER)
        return same | elsewhere & (high < _HIGHEST_POINTER), inside

    def compare_addresses(self) -> None:
        pair = self._pair
        transfers = pair.places(lambda op: op.kind in ("memcpy", "memset"))
        for name in "destination", "source":
            left, right = pair.columns(name, transfers)
            places = np.flatnonzero(left != right)
            same, inside = self._judge(left[places], right[places], pair.rows[transfers[places]])
            for place in places[~same & inside].tolist():
                row = int(pair.rows[transfers[place]])
                other_row = int(pair.partner[row])
                one = self._role_text(0, int(left[place]), row)
                self._report(
                    row, f"its {name}", one, self._role_text(1, int(right[place]), other_row)
                )

    def compare_arguments(self) -> None:
        pair = self._pair
        for batch in slices(len(pair.rows)):
            self._compare_batch(pair.rows[batch], pair.other_rows[batch])
        if self._in_structs:
            pair.diff.notes.append(
                f"bytes inside a struct argument differ in {counted(self._in_structs, 'call')}, "
                f"and may be padding; the first is {self._first_in_struct}"
            )

    def _compare_batch(self, rows: Array, other_rows: Array) -> None:
        (first, second), partner = self._runs, self._pair.partner
        lengths = first.calls.lengths_at("arguments", rows)
        alike = (lengths > 0) & (lengths == second.calls.lengths_at("arguments", other_rows))
        rows = rows[alike]
        keys = paired(first.calls.at("kernel", rows), lengths[alike])
        kinds = distinct(keys)
        members = grouped(np.searchsorted(kinds, keys), len(kinds))
        for group, key in enumerate(kinds.tolist()):
            kernel, length = first.trace.definitions.kernels[key >> 32], key & 0xFFFFFFFF
            own, step = rows[members[group]], max(1, _BYTES_AT_ONCE // length)
            for start in range(0, len(own), step):
                some = own[start : start + step]
                left = first.calls.padded_arguments(some, length)
                right = second.calls.padded_arguments(partner[some], length)
                if not np.array_equal(left.view("<u8"), right.view("<u8")):
                    self._compare_block(kernel, some, left, right)

    def _compare_block(self, kernel: Kernel, rows: Array, left: Array, right: Array) -> None:
        in_struct, could_point = _layout(kernel, left.shape[1])
        left_words, right_words = left.view("<u8"), right.view("<u8")
        calls, words = np.nonzero((left_words != right_words) & could_point)
        same, inside = self._judge(left_words[calls, words], right_words[calls, words], rows[calls])
        unequal = left != right
        unequal.view("<u8")[calls[same], words[same]] = 0
        certain = unequal & ~in_struct
        wrong = ~same & inside
        certain[calls[wrong], 8 * words[wrong]] = True
        pointers = set(zip(calls[wrong].tolist(), words[wrong].tolist(), strict=True))
        for call in np.flatnonzero(certain.any(axis=1)).tolist():
            row, offset = int(rows[call]), int(certain[call].argmax())
            texts = argument_contrast(kernel, offset, left[call].tobytes(), right[call].tobytes())
            if (call, word := offset // 8) in pointers:
                other_row = int(self._pair.partner[row])
                texts[1] = self._role_text(0, int(left_words[call, word]), row)
                texts[2] = self._role_text(1, int(right_words[call, word]), other_row)
            self._report(row, *texts)
        doubtful = np.flatnonzero(unequal.any(axis=1) & ~certain.any(axis=1))
        if len(doubtful) and not self._in_structs:
            label = argument_label(kernel, int(unequal[doubtful[0]].argmax()))
            place = place_label(self._pair.first.trace, int(rows[doubtful[0]]))
            self._first_in_struct = f"{label} of {short_name(kernel)}, at {place}"
        self._in_structs += len(doubtful)
