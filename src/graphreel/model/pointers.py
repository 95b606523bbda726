"""Finds the pointers in calls' parameters, and the allocations that they point into."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields

import numpy as np

from graphreel.format.array_types import (
    Addresses,
    Array,
    CallRows,
    Counts,
    Indices,
    Mask,
    Sizes,
    Words,
)
from graphreel.format.calls import Calls
from graphreel.format.ragged import Ragged, windows
from graphreel.format.trace import Trace
from graphreel.model.address_ranges import AddressSet, as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    batches_by_row,
    batches_by_size,
    distinct,
    find_sorted,
    index_within,
    indices_by_key,
    pack_pair,
    take_or,
)
from graphreel.model.guesses import look_like_overwritten_pointers
from graphreel.model.kernels import argument_label, parameter_types
from graphreel.model.nodes import KIND_OF_OPERATION
from graphreel.model.run import Run
from graphreel.model.tensors import Tensors
from graphreel.spec.enums import NODE_KIND
from graphreel.spec.list_items import MEMORY_OP_ADDRESS_OFFSETS, MEMORY_OP_PARAMS

# A pointer's `arg_offset` is its offset in a kernel's arguments, or one of these.
SOURCE, DESTINATION, FREED, OPERAND = -1, -2, -3, -4
_SIDES = {SOURCE: "source", DESTINATION: "destination", FREED: "address", OPERAND: "address"}
LARGE_STRUCT = 256
"""Past this many bytes, arguments are mostly arrays with unused slots."""
_CALLS_SAMPLED = 256
"""Of each kernel, evenly over the run. Padding shows junk in nearly every call."""


@dataclass(frozen=True)
class Pointers:
    """Words that pointed into live memory when their call was made."""

    call_index: Indices
    """The call's index among the rows that were asked about."""
    row: CallRows
    arg_offset: Indices
    address: Addresses
    size: Sizes
    """How many bytes from there on are surely touched. A kernel's pointer has 1."""
    allocation: Indices

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: Indices | slice) -> "Pointers":
        return Pointers(*(getattr(self, each.name)[which] for each in fields(self)))

    @staticmethod
    def joined(parts: "list[Pointers]") -> "Pointers":
        names = [each.name for each in fields(Pointers)]
        return Pointers(
            *(np.concatenate([getattr(part, name) for part in parts]) for name in names)
        )

    def __add__(self, other: "Pointers") -> "Pointers":
        return self.joined([self, other])

    @property
    def end(self) -> Addresses:
        ends: Addresses = self.address + self.size
        return ends

    @property
    def is_write(self) -> Mask:
        """Whether it is the destination of a copy or fill, or what a free is given."""
        mask: Mask = (self.arg_offset == DESTINATION) | (self.arg_offset == FREED)
        return mask


_Columns = tuple[Array, Array | int, Array, Array | int]


def _of_kernels(calls: Calls, rows: CallRows, within: AddressSet) -> Iterator[_Columns]:
    for every, arguments, own in calls.list_parts("arguments", rows):
        words, starts = windows(arguments.items, "<i8"), arguments.offsets[own]
        counts = (arguments.offsets[own + 1] - starts) >> 3
        for part in batches_by_size(counts, scale=2):
            before = np.cumsum(counts[part]) - counts[part]
            offsets = np.repeat(starts[part] - 8 * before, counts[part])
            offsets += np.arange(0, 8 * len(offsets), 8)
            values = words[offsets]
            kept = np.flatnonzero((values >= within.begins[0]) & (values < within.ends[-1]))
            kept = kept[within.overlaps(values[kept], values[kept] + 1)]
            owners = np.repeat(np.arange(part.start, part.stop), counts[part])[kept]
            yield every[owners], offsets[kept] - starts[owners], values[kept], 1


def _argument_words(calls: Calls, rows: CallRows, offsets: Indices) -> Words:
    values = np.empty(len(rows), np.int64)
    for some, arguments, own in calls.list_parts("arguments", rows):
        values[some] = windows(arguments.items, "<i8")[arguments.offsets[own] + offsets[some]]
    return values


def _numbers(calls: Calls, name: str, rows: CallRows) -> Addresses:
    return as_addresses(calls.at(name, rows))


def _contiguous_bytes(width: Sizes, pitch: Sizes, count: Counts) -> Sizes:
    """The bytes up to the first gap in `count` rows."""
    return np.where((count > 1) & (pitch == width), width * count, width)


def _of_copies(calls: Calls, rows: CallRows, within: AddressSet) -> Iterator[_Columns]:
    for side, arg_offset in (("source", SOURCE), ("destination", DESTINATION)):
        begins, sizes = _numbers(calls, side, rows), _numbers(calls, "width", rows)
        if calls.has(f"{side}_pitch"):
            pitch, height, x, y, z = (
                _numbers(calls, f"{side}_{name}", rows) for name in ("pitch", "height", *"xyz")
            )
            begins += x + (y + z * height) * pitch
            plane = _contiguous_bytes(sizes, pitch, _numbers(calls, "height", rows))
            sizes = _contiguous_bytes(plane, pitch * height, _numbers(calls, "depth", rows))
        yield np.arange(len(rows)), arg_offset, begins, sizes


def _of_fills(calls: Calls, rows: CallRows, within: AddressSet) -> Iterator[_Columns]:
    width = _numbers(calls, "width", rows) * calls.at("element_size", rows)
    sizes = _contiguous_bytes(
        width, _numbers(calls, "pitch", rows), _numbers(calls, "height", rows)
    )
    yield np.arange(len(rows)), DESTINATION, _numbers(calls, "destination", rows), sizes


def _of_batches(calls: Calls, rows: CallRows, within: AddressSet) -> Iterator[_Columns]:
    sizes = calls.lists_at("sizes", rows)
    for name, arg_offset in (("sources", SOURCE), ("destinations", DESTINATION)):
        begins = calls.lists_at(name, rows)
        if np.array_equal(begins.offsets, sizes.offsets):
            yield sizes.owners, arg_offset, as_addresses(begins.items), as_addresses(sizes.items)


def _of_frees(calls: Calls, rows: CallRows, within: AddressSet) -> Iterator[_Columns]:
    yield np.arange(len(rows)), FREED, _numbers(calls, "address", rows), 1


def _of_callbacks(calls: Calls, rows: CallRows, within: AddressSet) -> Iterator[_Columns]:
    yield np.arange(len(rows)), OPERAND, _numbers(calls, "user_data", rows), 1


def _of_memory_ops(calls: Calls, rows: CallRows, within: AddressSet) -> Iterator[_Columns]:
    yield np.arange(len(rows)), OPERAND, _numbers(calls, "address", rows), 1
    batches = calls.lists_at("operations", rows)
    counts = batches.lengths // MEMORY_OP_PARAMS.size
    owners = np.repeat(np.arange(len(rows)), counts)
    starts = batches.offsets[owners] + MEMORY_OP_PARAMS.size * index_within(counts)
    for kind, offset in MEMORY_OP_ADDRESS_OFFSETS.items() if len(starts) else ():
        own = windows(batches.items, "<u4")[starts] == kind
        addresses = windows(batches.items, "<u8")[starts[own] + offset]
        yield owners[own], OPERAND, as_addresses(addresses), 1


_READERS = {
    "kernel": _of_kernels,
    "memcpy": _of_copies,
    "memset": _of_fills,
    "memcpy_batch": _of_batches,
    "free": _of_frees,
    "host": _of_callbacks,
    "memory_ops": _of_memory_ops,
}


def find_pointers(
    run: Run,
    rows: CallRows,
    within: AddressSet | None = None,
    dead: bool = False,
    keep: Callable[[Pointers], Mask] | None = None,
) -> Pointers:
    """The pointers of the calls at `rows`, in their order. `within` saves time on the others.

    With `dead`, also the words that point where memory was or will be, with allocation NONE.
    `keep` gives a mask of those that are wanted, before all of them have to be held at once.
    """
    within = run.derived(Allocations).all_addresses if within is None else within
    parts = []
    for batch in batches_by_row(rows if within else rows[:0]):
        found = _pointers(run, rows[batch], within, dead)
        found.call_index[:] = batch[found.call_index]
        parts.append(found[keep(found)] if keep else found)
    found = Pointers.joined(parts)
    del parts
    return found[np.argsort(found.call_index, kind="stable")]


def _pointers(run: Run, rows: CallRows, within: AddressSet, dead: bool) -> Pointers:
    calls, allocations = run.calls, run.derived(Allocations)
    kinds = KIND_OF_OPERATION[calls["operation"][rows]]
    parts = [[np.zeros(0, np.int64)] * 4]
    for kind, read in _READERS.items():
        own = np.flatnonzero(kinds == NODE_KIND[kind])
        for owners, *values in read(calls, rows[own], within) if len(own) else ():
            part = list(np.broadcast_arrays(own[owners], *values))
            if kind != "kernel":
                kept = (part[3] > 0) & within.overlaps(part[2], part[2] + part[3])
                part = [column[kept] for column in part]
            parts.append(part)
    call_index, arg_offset, address, size = map(np.concatenate, zip(*parts, strict=True))
    row = rows[call_index]
    allocation = allocations.at(address, row - (arg_offset == FREED))
    call_index, row, arg_offset, allocation = (
        each.astype(np.int32) for each in (call_index, row, arg_offset, allocation)
    )
    found = Pointers(call_index, row, arg_offset, address, size, allocation)
    if not dead and np.any(allocation < 0):
        found = found[allocation >= 0]
    whole = (found.arg_offset == FREED) & (found.allocation >= 0)
    found.size[whole] = allocations.size[found.allocation[whole]]
    return found


def pointer_label(trace: Trace, row: int, arg_offset: int) -> str:
    """`argument 2`, `argument 1 at byte 8`, `source` or `destination`."""
    kernel = trace.definitions.kernels[trace.calls.at("kernel", row)]
    return _SIDES.get(arg_offset) or argument_label(kernel, arg_offset)


def is_whole_argument(run: Run, found: Pointers) -> Mask:
    """Which pointers are a parameter of their own, and not a word inside a struct."""
    kernels, kernel_ids = run.trace.definitions.kernels, run.calls.at("kernel", found.row)
    whole = [
        (kernel_id << 32) + offset
        for kernel_id in distinct(kernel_ids).tolist()
        for offset, size in kernels[kernel_id].parameters or ()
        if size == 8
    ]
    slots = distinct(np.array(whole, np.int64))
    mask: Mask = (found.arg_offset < 0) | (
        find_sorted(slots, pack_pair(kernel_ids, found.arg_offset)) >= 0
    )
    return mask


def is_declared_pointer(run: Run, found: Pointers) -> Mask:
    """Which words are a kernel's parameter whose C++ type is a pointer."""
    kernels, kernel_ids = run.trace.definitions.kernels, run.calls.at("kernel", found.row)
    declared = [
        (kernel_id << 32) + offset
        for kernel_id in distinct(kernel_ids).tolist()
        for (offset, _), name in zip(
            kernels[kernel_id].parameters or (), parameter_types(kernels[kernel_id]), strict=True
        )
        if name.endswith("*")
    ]
    return np.isin(pack_pair(kernel_ids, found.arg_offset), declared)


def _calls_of_kernels(run: Run) -> Ragged:
    rows = np.flatnonzero(run.calls.where(lambda op: op.kind == "kernel"))
    lists = indices_by_key(run.calls.at("kernel", rows), len(run.trace.definitions.kernels))
    return Ragged(lists.offsets, rows[lists.items])


def at_padding_offsets(run: Run, of_rows: CallRows, arg_offsets: Indices) -> Mask:
    """Which words of kernels' arguments lie where other calls of the kernel hold junk.

    A real member holds a live pointer or null in every call of its kernel, and padding holds
    whatever was there.
    """
    calls, allocations = run.calls, run.derived(Allocations)
    keys = pack_pair(calls.at("kernel", of_rows), arg_offsets)
    slots = distinct(keys)
    of_kernel = run.derived(_calls_of_kernels)
    first, totals = of_kernel.offsets[slots >> 32], of_kernel.lengths[slots >> 32]
    counts = np.minimum(totals, _CALLS_SAMPLED)
    slot = np.repeat(np.arange(len(slots)), counts)
    rows = of_kernel.items[first[slot] + index_within(counts) * totals[slot] // counts[slot]]
    lengths, offsets = calls.lengths_at("arguments", rows), slots[slot] & 0xFFFF_FFFF
    fits = offsets + 8 <= lengths
    values = _argument_words(calls, rows[fits], offsets[fits])
    targets = allocations.at(values, rows[fits])
    junk = (values != 0) & take_or(allocations.is_cached_segment, targets, True)
    has_junk = np.bincount(slot[fits][junk], minlength=len(slots)) > 0
    # A member of a large struct that only captures ever fill is their own, or else unused.
    eager = (calls.at("node", rows) == 0) & (lengths > LARGE_STRUCT)
    nulls, others = (
        np.bincount(slot[fits][eager[fits] & each], minlength=len(slots))
        for each in (values == 0, values != 0)
    )
    has_junk |= (nulls > 1) & (others == 0)
    mask: Mask = has_junk[find_sorted(slots, keys)]
    return mask


def may_be_padding(run: Run, found: Pointers) -> Mask:
    """Which words may be old pointers in a struct's padding or unused members.

    Other calls of the kernel can show that, and so can a small field that was written over the low
    half of the word. A pointer into a tensor of the call's own op is always real.
    """
    allocations = run.derived(Allocations)
    is_padding = np.zeros(len(found), bool)
    if not len(inner := np.flatnonzero(~is_whole_argument(run, found))):
        return is_padding
    has_junk = at_padding_offsets(run, found.row[inner], found.arg_offset[inner])
    addresses, targets = found.address[inner], found.allocation[inner]
    is_patched = addresses != allocations.address[targets]
    is_patched &= look_like_overwritten_pointers(addresses)
    is_known = run.derived(Tensors).access(found.row[inner], addresses) != 0
    is_padding[inner] = ~is_known & (has_junk | is_patched | allocations.is_cached_segment[targets])
    return is_padding
