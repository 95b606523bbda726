"""The tensors that frameworks have described: their types, shapes and names."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphreel.format.array_types import Addresses, Array, CallRows, Indices, Mask, Sizes
from graphreel.format.calls import Calls
from graphreel.format.ragged import spans
from graphreel.format.records import TensorType
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    BATCH,
    NONE,
    batch_slices,
    batches_by_size,
    differs_from_previous,
    index_within,
    take_or,
)
from graphreel.model.dtypes import DTYPES
from graphreel.model.run import Run
from graphreel.spec.frameworks import HOLDER_MASK, READ, TYPE_SHIFT, WRITTEN

_LARGEST = 1 << 60
_FEW_ROWS = 1 << 12


def shape_text(tensor_type: TensorType) -> str:
    return f"[{', '.join(map(str, tensor_type.shape))}]" if tensor_type.dtype else ""


def _bytes_spanned(tensor_type: TensorType) -> int:
    if not all(tensor_type.shape):
        return 0
    steps = zip(tensor_type.shape, tensor_type.strides, strict=False)
    last_item = sum((length - 1) * stride for length, stride in steps)
    # The types that graphreel cannot read as numbers all have one byte.
    item_size = DTYPES[tensor_type.dtype].size if tensor_type.dtype in DTYPES else 1
    return min((last_item + 1) * item_size, _LARGEST)


@dataclass(frozen=True)
class Tensor:
    address: int
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    """In elements."""
    size: int
    """The bytes from its first element to its last."""
    name: str = ""
    access: int = 0
    """READ, WRITTEN, or 0 if it is not known."""

    @property
    def type_text(self) -> str:
        return f"{self.dtype}{shape_text(TensorType(self.dtype, self.shape))}"

    @property
    def text(self) -> str:
        """`layers.3.mlp.down.weight bf16[512, 1408]`."""
        return f"{self.name} {self.type_text}".lstrip()

    def holds(self, address: int) -> bool:
        return self.address <= address < self.address + self.size


@dataclass(frozen=True)
class TensorEntries:
    """The entries of some calls' `tensors` lists, end to end."""

    owner: Indices
    """The call's index among the rows that were asked about."""
    address: Addresses
    type_index: Indices
    access: Array


def _entries(calls: Calls, rows: CallRows, type_count: int) -> TensorEntries:
    if type_count == 1:
        return TensorEntries(*[np.zeros(0, np.int64)] * 4)
    lists = calls.lists_at("tensors", rows)
    counts = lists.lengths // 2
    owner = np.repeat(np.arange(len(rows)), counts)
    starts = lists.offsets[owner] + 2 * index_within(counts)
    addresses, words = lists.items[starts], lists.items[starts + 1]
    types = (words >> np.uint64(TYPE_SHIFT)).astype(np.int64)
    valid = (types > 0) & (types < type_count) & (addresses < _LARGEST)
    access = words.astype(np.uint8) & (READ | WRITTEN)
    return TensorEntries(
        owner[valid], addresses[valid].astype(np.int64), types[valid], access[valid]
    )


@dataclass(frozen=True)
class AllocationTensors:
    """For each allocation, the tensor that describes it best."""

    address: Addresses
    type_index: Indices
    """0 where there is none."""
    name_index: Indices
    """An index into `Tensors.name_rows`, or NONE."""


class Tensors:
    def __init__(self, run: Run) -> None:
        self._run, self._calls = run, run.calls
        self.types = run.trace.definitions.tensor_types

    @cached_property
    def type_sizes(self) -> Sizes:
        return np.array([0, *map(_bytes_spanned, self.types[1:])], np.int64)

    def entries(self, rows: CallRows) -> TensorEntries:
        return _entries(self._calls, rows, len(self.types))

    @cached_property
    def name_rows(self) -> CallRows:
        return self._calls.rows("name_tensor")

    @cached_property
    def names(self) -> list[str]:
        """The name that each of `name_rows` gives."""
        texts = self._calls.values("text", self.name_rows)
        return [text.decode(errors="replace") for text in texts]

    @cached_property
    def _named(self) -> tuple[TensorEntries, Indices]:
        """The named tensors, by allocation and then from the best name down; their allocations."""
        found, allocations = self.entries(self.name_rows), self._run.derived(Allocations)
        rows = self.name_rows[found.owner]
        inside = allocations.at(found.address, rows)
        holders = self._calls.at("flags", rows) & HOLDER_MASK
        order = np.lexsort((-self.type_sizes[found.type_index], holders, inside))
        columns = found.owner, found.address, found.type_index, found.access
        return TensorEntries(*(column[order] for column in columns)), inside[order]

    def _describe(self, wanted: slice, rows: CallRows) -> AllocationTensors:
        """Of each wanted allocation, its best-named tensor, or else the largest that a row has."""
        allocations = self._run.derived(Allocations)
        count = wanted.stop - wanted.start
        best = AllocationTensors(
            np.zeros(count, np.int64), np.zeros(count, np.int64), np.full(count, NONE)
        )
        if len(self.types) == 1:
            return best

        def first_of_each(inside: Indices) -> Mask:
            is_wanted = (wanted.start <= inside) & (inside < wanted.stop)
            return np.asarray(differs_from_previous(inside) & is_wanted)

        for batch in batch_slices(len(rows)):
            found = self.entries(rows[batch])
            inside = allocations.at(found.address, rows[batch][found.owner])
            sizes, index = self.type_sizes[found.type_index], inside - wanted.start
            order = np.lexsort((-sizes, inside))
            order = order[first_of_each(inside[order])]
            order = order[sizes[order] > self.type_sizes[best.type_index[index[order]]]]
            best.address[index[order]] = found.address[order]
            best.type_index[index[order]] = found.type_index[order]
        named, inside = self._named
        first = first_of_each(inside)
        own = inside[first] - wanted.start
        best.address[own], best.type_index[own] = named.address[first], named.type_index[first]
        best.name_index[own] = named.owner[first]
        # One part does not describe an arena that a framework divides up by itself.
        is_part = 2 * self.type_sizes[best.type_index] < allocations.size[wanted]
        is_part &= ~allocations.is_block[wanted]
        best.type_index[is_part], best.name_index[is_part] = 0, NONE
        return best

    @cached_property
    def _rows_with_tensors(self) -> CallRows:
        return np.flatnonzero(self._calls.where(lambda op: "tensors" in op.fields))

    @cached_property
    def of_allocations(self) -> AllocationTensors:
        count = len(self._run.derived(Allocations))
        return self._describe(slice(0, count), self._rows_with_tensors)

    def _tensor(self, address: int, type_index: int, name: str = "", access: int = 0) -> Tensor:
        kind, size = self.types[type_index], int(self.type_sizes[type_index])
        return Tensor(int(address), kind.dtype, kind.shape, kind.strides, size, name, int(access))

    def _allocation_at(self, row: int, address: int) -> int:
        return int(self._run.derived(Allocations).at(np.array([address]), np.array([row]))[0])

    def named_at(self, row: int, address: int) -> Tensor | None:
        """The tensor with the best name, among those that hold the address at that call."""
        if not len(self.name_rows) or (allocation := self._allocation_at(row, address)) == NONE:
            return None
        named, inside = self._named
        own = slice(*np.searchsorted(inside, [allocation, allocation + 1]))
        offsets = address - named.address[own]
        holding = np.flatnonzero(
            (offsets >= 0) & (offsets < self.type_sizes[named.type_index[own]])
        )
        if not len(holding):
            return None
        index = own.start + holding[0]
        name = self.names[named.owner[index]]
        return self._tensor(named.address[index], named.type_index[index], name)

    def _with_name(self, row: int, found: TensorEntries, index: int) -> Tensor:
        address = int(found.address[index])
        named = self.named_at(row, address)
        name = named.name if named else ""
        return self._tensor(address, found.type_index[index], name, found.access[index])

    def of_call(self, row: int) -> list[Tensor]:
        found = self.entries(np.array([row]))
        return [self._with_name(row, found, index) for index in range(len(found.owner))]

    def _rows_that_describe(self, allocation: int) -> CallRows:
        if allocation in self._named[1]:
            return self._rows_with_tensors[:0]
        life = self._run.derived(Allocations).life(allocation)
        return self._rows_with_tensors[slice(*self._rows_with_tensors.searchsorted(life))]

    def of_allocation(self, allocation: int) -> Tensor | None:
        if allocation == NONE or len(self.types) == 1:
            return None
        # A long eager run has millions of allocations, and most live for a few calls.
        is_long = len(self._calls) > BATCH
        if is_long and len(rows := self._rows_that_describe(allocation)) <= _FEW_ROWS:
            best, index = self._describe(slice(allocation, allocation + 1), rows), 0
        else:
            best, index = self.of_allocations, allocation
        if not best.type_index[index]:
            return None
        name = "" if best.name_index[index] == NONE else self.names[best.name_index[index]]
        return self._tensor(best.address[index], best.type_index[index], name)

    def at(self, row: int, address: int) -> Tensor | None:
        if len(self.types) == 1 or not 0 < address < _LARGEST:
            return None
        found = self.entries(np.array([row]))
        offsets = address - found.address
        holding = np.flatnonzero((offsets >= 0) & (offsets < self.type_sizes[found.type_index]))
        if len(holding):
            # Views can interleave, as q, k and v of one projection do. The nearest start wins.
            best = np.lexsort((found.access[holding] != WRITTEN, offsets[holding]))[0]
            return self._with_name(row, found, holding[best])
        tensor = self.named_at(row, address)
        tensor = tensor or self.of_allocation(self._allocation_at(row, address))
        return tensor if tensor and tensor.holds(address) else None

    def access(self, rows: CallRows, addresses: Addresses) -> Array:
        """What each call's op does with the tensor at each address, or 0."""
        access = np.zeros(len(rows), np.uint8)
        if len(self.types) == 1:
            return access
        call_rows, call_index = np.unique(rows, return_inverse=True)
        found = self.entries(call_rows)
        first = np.searchsorted(found.owner, call_index)
        counts = np.searchsorted(found.owner, call_index, "right") - first
        for batch in batches_by_size(counts):
            pointer = np.repeat(np.arange(batch.start, batch.stop), counts[batch])
            entry = spans(first[batch], counts[batch])
            offsets = addresses[pointer] - found.address[entry]
            holds = (offsets >= 0) & (offsets < self.type_sizes[found.type_index[entry]])
            # A tensor that starts at the address outranks one that only spans it.
            has_exact = np.bincount(
                pointer[offsets == 0] - batch.start, minlength=len(counts[batch])
            )
            holds &= (offsets == 0) | (has_exact[pointer - batch.start] == 0)
            np.bitwise_or.at(access, pointer[holds], found.access[entry[holds]])
        return access

    def allocation_types(self, allocations: Indices) -> Indices:
        return take_or(self.of_allocations.type_index, allocations, 0)
