"""Which words of which calls point where."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.calls import Calls
from graphreel.format.ragged import Ragged, spans, windows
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
from graphreel.model.kernels import argument_label
from graphreel.model.nodes import KIND_OF_OPERATION
from graphreel.model.run import Run
from graphreel.spec.enums import NODE_KIND

# A pointer's `place` is its offset in a kernel's arguments, or one of these.
SOURCE, DESTINATION, FREED, OPERAND = -1, -2, -3, -4
_PLACES = {SOURCE: "source", DESTINATION: "destination", FREED: "address", OPERAND: "address"}
LARGE_STRUCT = 256
"""Past this many bytes, arguments are mostly arrays with unused slots."""
_CALLS_SAMPLED = 256


@dataclass(frozen=True)
class Pointers:
    """Words that pointed into live memory when their call was made."""

    call_index: Array
    """The call's place among the rows that were asked about."""
    row: Array
    arg_offset: Array
    address: Array
    size: Array
    """How many bytes from there on are surely touched. A kernel's pointer has 1."""
    allocation: Array

    def __len__(self) -> int:
        return len(self.row)

    def __getitem__(self, which: Array) -> "Pointers":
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
    def end(self) -> Array:
        ends: Array = self.address + self.size
        return ends

    @property
    def is_write(self) -> Array:
        mask: Array = (self.arg_offset == DESTINATION) | (self.arg_offset == FREED)
        return mask


_Found = tuple[Array, Array | int, Array, Array | int]


def _of_kernels(calls: Calls, rows: Array, within: AddressSet) -> Iterator[_Found]:
    for every, arguments, own in calls.list_parts("arguments", rows):
        words, starts = windows(arguments.items, "<i8"), arguments.offsets[own]
        counts = (arguments.offsets[own + 1] - starts) >> 3
        for part in batches_by_size(counts, scale=2):
            before = np.cumsum(counts[part]) - counts[part]
            places = np.repeat(starts[part] - 8 * before, counts[part])
            places += np.arange(0, 8 * len(places), 8)
            values = words[places]
            kept = np.flatnonzero((values >= within.begins[0]) & (values < within.ends[-1]))
            kept = kept[within.overlaps(values[kept], values[kept] + 1)]
            owners = np.repeat(np.arange(part.start, part.stop), counts[part])[kept]
            yield every[owners], places[kept] - starts[owners], values[kept], 1


def _argument_words(calls: Calls, rows: Array, places: Array) -> Array:
    values = np.empty(len(rows), np.int64)
    for some, arguments, own in calls.list_parts("arguments", rows):
        values[some] = windows(arguments.items, "<i8")[arguments.offsets[own] + places[some]]
    return values


def _numbers(calls: Calls, name: str, rows: Array) -> Array:
    return as_addresses(calls.at(name, rows))


def _solid(width: Array, pitch: Array, count: Array) -> Array:
    """The bytes up to the first gap in `count` rows."""
    return np.where((count > 1) & (pitch == width), width * count, width)


def _of_copies(calls: Calls, rows: Array, within: AddressSet) -> Iterator[_Found]:
    for side, place in (("source", SOURCE), ("destination", DESTINATION)):
        begins, sizes = _numbers(calls, side, rows), _numbers(calls, "width", rows)
        if calls.has(f"{side}_pitch"):
            pitch, height, x, y, z = (
                _numbers(calls, f"{side}_{name}", rows) for name in ("pitch", "height", *"xyz")
            )
            begins += x + (y + z * height) * pitch
            plane = _solid(sizes, pitch, _numbers(calls, "height", rows))
            sizes = _solid(plane, pitch * height, _numbers(calls, "depth", rows))
        yield np.arange(len(rows)), place, begins, sizes


def _of_fills(calls: Calls, rows: Array, within: AddressSet) -> Iterator[_Found]:
    width = _numbers(calls, "width", rows) * calls.at("element_size", rows)
    sizes = _solid(width, _numbers(calls, "pitch", rows), _numbers(calls, "height", rows))
    yield np.arange(len(rows)), DESTINATION, _numbers(calls, "destination", rows), sizes


def _of_batches(calls: Calls, rows: Array, within: AddressSet) -> Iterator[_Found]:
    sizes = calls.lists_at("sizes", rows)
    for name, place in (("sources", SOURCE), ("destinations", DESTINATION)):
        begins = calls.lists_at(name, rows)
        if np.array_equal(begins.offsets, sizes.offsets):
            yield sizes.owners, place, as_addresses(begins.items), as_addresses(sizes.items)


def _of_frees(calls: Calls, rows: Array, within: AddressSet) -> Iterator[_Found]:
    yield np.arange(len(rows)), FREED, _numbers(calls, "address", rows), 1


def _of_callbacks(calls: Calls, rows: Array, within: AddressSet) -> Iterator[_Found]:
    yield np.arange(len(rows)), OPERAND, _numbers(calls, "user_data", rows), 1


def _of_memory_ops(calls: Calls, rows: Array, within: AddressSet) -> Iterator[_Found]:
    yield np.arange(len(rows)), OPERAND, _numbers(calls, "address", rows), 1
    batches = calls.lists_at("operations", rows)
    counts = batches.lengths // 48
    starts = np.repeat(batches.offsets[:-1], counts) + 48 * index_within(counts) + 8
    addresses = batches.items[spans(starts, np.full(len(starts), 8))].view("<u8")
    yield np.repeat(np.arange(len(rows)), counts), OPERAND, as_addresses(addresses), 1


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
    rows: Array,
    within: AddressSet | None = None,
    dead: bool = False,
    keep: Callable[[Pointers], Array] | None = None,
) -> Pointers:
    """The pointers of the calls at `rows`, in their order. `within` saves time on the others.

    With `dead`, also the words that point where memory was or will be, with allocation NONE.
    `keep` gives a mask of those that are wanted, before all of them have to be held at once.
    """
    within = run.derived(Allocations).all_addresses if within is None else within
    parts = []
    for places in batches_by_row(rows if within else rows[:0]):
        found = _pointers(run, rows[places], within, dead)
        found.call_index[:] = places[found.call_index]
        parts.append(found[keep(found)] if keep else found)
    found = Pointers.joined(parts)
    del parts
    return found[np.argsort(found.call_index, kind="stable")]


def _pointers(run: Run, rows: Array, within: AddressSet, dead: bool) -> Pointers:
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
    owner, place, address, size = map(np.concatenate, zip(*parts, strict=True))
    row = rows[owner]
    allocation = allocations.at(address, row - (place == FREED))
    owner, row, place, allocation = (
        each.astype(np.int32) for each in (owner, row, place, allocation)
    )
    found = Pointers(owner, row, place, address, size, allocation)
    if not dead and np.any(allocation < 0):
        found = found[allocation >= 0]
    whole = (found.arg_offset == FREED) & (found.allocation >= 0)
    found.size[whole] = allocations.size[found.allocation[whole]]
    return found


def pointer_label(trace: Trace, row: int, place: int) -> str:
    """`argument 2`, `argument 1 at byte 8`, `source` or `destination`."""
    kernel = trace.definitions.kernels[trace.calls.at("kernel", row)]
    return _PLACES.get(place) or argument_label(kernel, place)


def is_whole_argument(run: Run, found: Pointers) -> Array:
    """Which pointers are a parameter of their own, and no word inside a struct."""
    kernels, names = run.trace.definitions.kernels, run.calls.at("kernel", found.row)
    whole = [
        (name << 32) + offset
        for name in distinct(names).tolist()
        for offset, size in kernels[name].parameters or ()
        if size == 8
    ]
    slots = distinct(np.array(whole, np.int64))
    mask: Array = (found.arg_offset < 0) | (
        find_sorted(slots, pack_pair(names, found.arg_offset)) >= 0
    )
    return mask


def _calls_of_kernels(run: Run) -> Ragged:
    rows = np.flatnonzero(run.calls.where(lambda op: op.kind == "kernel"))
    lists = indices_by_key(run.calls.at("kernel", rows), len(run.trace.definitions.kernels))
    return Ragged(lists.offsets, rows[lists.items])


def at_padding_offsets(run: Run, of_rows: Array, at_places: Array) -> Array:
    """Which words of kernels' arguments lie where other calls of the kernel hold junk.

    A real member holds a live pointer or null in every call of its kernel, and padding holds
    whatever was there.
    """
    calls, allocations = run.calls, run.derived(Allocations)
    keys = pack_pair(calls.at("kernel", of_rows), at_places)
    slots = distinct(keys)
    of_kernel = run.derived(_calls_of_kernels)
    first, totals = of_kernel.offsets[slots >> 32], of_kernel.lengths[slots >> 32]
    counts = np.minimum(totals, _CALLS_SAMPLED)
    slot = np.repeat(np.arange(len(slots)), counts)
    rows = of_kernel.items[first[slot] + index_within(counts) * totals[slot] // counts[slot]]
    lengths, places = calls.lengths_at("arguments", rows), slots[slot] & 0xFFFF_FFFF
    fits = places + 8 <= lengths
    values = _argument_words(calls, rows[fits], places[fits])
    targets = allocations.at(values, rows[fits])
    junk = (values != 0) & take_or(allocations.is_cached_segment, targets, True)
    is_mixed = np.bincount(slot[fits][junk], minlength=len(slots)) > 0
    # A slot of a large struct that only captures ever fill is their own, or else unused.
    eager = (calls.at("node", rows) == 0) & (lengths > LARGE_STRUCT)
    nulls, others = (
        np.bincount(slot[fits][eager[fits] & each], minlength=len(slots))
        for each in (values == 0, values != 0)
    )
    is_mixed |= (nulls > 1) & (others == 0)
    mask: Array = is_mixed[find_sorted(slots, keys)]
    return mask


def may_be_padding(run: Run, found: Pointers) -> Array:
    """Which words may be leftovers in a struct's padding or unused slots.

    Their slot shows it, or a small field written over the low end of an old pointer.
    """
    allocations = run.derived(Allocations)
    doubtful = np.zeros(len(found), bool)
    if not len(inner := np.flatnonzero(~is_whole_argument(run, found))):
        return doubtful
    is_mixed = at_padding_offsets(run, found.row[inner], found.arg_offset[inner])
    addresses, targets = found.address[inner], found.allocation[inner]
    is_patched = (addresses != allocations.address[targets]) & (addresses & 0xFFFF_0000 == 0)
    doubtful[inner] = is_mixed | is_patched | allocations.is_cached_segment[targets]
    return doubtful
