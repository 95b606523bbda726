"""A trace's calls, as columns."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from graphreel.format.array_types import Array, Bytes, CallRows, Counts, Indices, Mask
from graphreel.format.ragged import Ragged, offsets_of, spans, windows
from graphreel.spec import CODES, FIELDS, OPERATIONS, Effect, Operation

# Values of `result` beside the codes of spec.enums.RESULT.
IN_FLIGHT = -1
NOT_REPLAYED = -2

# Every call has these. Times are nanoseconds, and `duration` is 0 for a call in flight.
BASE_COLUMNS = {
    "number": "<i8",
    "operation": "<u2",
    "symbol": "<u2",
    "thread": "<u4",
    "stack": "<u4",
    "start": "<i8",
    "duration": "<i8",
    "result": "<i4",
}
DTYPES = BASE_COLUMNS | {name: field.dtype for name, field in FIELDS.items()}
LISTS = frozenset(name for name, field in FIELDS.items() if field.is_list)

Column = Array | Ragged


@cache
def _codes_of(wanted: str | Effect) -> list[int]:
    if isinstance(wanted, str):
        return [CODES[wanted]]
    return [code for code, operation in enumerate(OPERATIONS) if operation.has(wanted)]


@dataclass(frozen=True)
class Call:
    """One call, for showing it or for code that visits only a few."""

    row: int
    number: int
    operation: Operation
    symbol: int
    thread: int
    stack: int
    start: int
    duration: int
    result: int
    values: dict[str, Any]
    """By field: an int, bytes, or a list of ints."""

    def __getitem__(self, field: str) -> Any:
        return self.values[field]


class ListPart(NamedTuple):
    """A part of the rows asked for: list `list_rows[i]` is that of row `indices[i]`."""

    indices: Indices
    lists: Ragged
    list_rows: Indices


class Chunked(Protocol):
    """Columns that can be read in part."""

    def has(self, name: str) -> bool: ...
    def one(self, name: str, row: int) -> int: ...
    def at(self, name: str, rows: CallRows) -> Array: ...
    def list_parts(self, name: str, rows: CallRows) -> Iterator[ListPart]: ...


class Calls:
    """One row a call, in order of entry, and one column for each field of the spec.

    A field is zero or empty in the rows whose operation lacks it. Handles are ids: 1, 2, … for
    each kind, with 0 for none. Code refers to a call by its row, and shows users its `number`.
    A column that is asked for whole is kept, and must not be written to. The methods that take
    rows read only those chunks of a file, so they are the ones for a trace of any size.
    """

    def __init__(
        self, count: int, load: Callable[[str], Column | None], chunked: Chunked | None = None
    ) -> None:
        self._count = count
        self._load, self._chunked = load, chunked
        self._columns: dict[str, Column] = {}

    @classmethod
    def from_columns(cls, columns: Mapping[str, Column]) -> "Calls":
        return cls(len(columns["operation"]), columns.get)

    def __len__(self) -> int:
        return self._count

    def peek(self, name: str) -> Column | None:
        """A column without keeping it in memory, or None if it is all zero or empty."""
        return self._columns[name] if name in self._columns else self._load(name)

    def _column(self, name: str) -> Column:
        if name not in self._columns:
            column = self._load(name)
            if column is None and name in LISTS:
                column = Ragged(np.zeros(self._count + 1, np.int64), np.zeros(0, DTYPES[name]))
            self._columns[name] = np.zeros(self._count, DTYPES[name]) if column is None else column
        return self._columns[name]

    def __getitem__(self, name: str) -> Array:
        column = self._column(name)
        assert not isinstance(column, Ragged), f"{name} is a list: use lists()"
        return column

    def lists(self, name: str) -> Ragged:
        column = self._column(name)
        assert isinstance(column, Ragged), f"{name} is no list"
        return column

    def has(self, name: str) -> bool:
        """False only if the column is all zero or empty."""
        if self._chunked:
            return self._chunked.has(name)
        if name not in self._columns and (column := self._load(name)) is not None:
            self._columns[name] = column
        return name in self._columns

    def _existing(self, rows: Any) -> CallRows:
        """As NumPy would take them: row -1 is the last."""
        flat = np.ravel(rows)
        if flat.dtype.kind != "i":
            flat = np.flatnonzero(flat) if flat.dtype == bool else flat.astype(np.int64)
        lowest, highest = flat.min(initial=0), flat.max(initial=0)
        if lowest < -self._count or highest >= self._count:
            raise IndexError(f"a row lies outside the trace's {self._count:,} calls")
        return flat % self._count if lowest < 0 else flat

    def at(self, name: str, rows: Any) -> Any:
        """`self[name][rows]`."""
        if not self._chunked or name in self._columns:
            return self[name][rows]
        if isinstance(rows, int | np.integer) and 0 <= rows < self._count:
            return np.dtype(DTYPES[name]).type(self._chunked.one(name, int(rows)))
        values = self._chunked.at(name, self._existing(rows))
        return values if np.ndim(rows) == 1 else values.reshape(np.shape(rows))[()]

    def lengths_at(self, name: str, rows: CallRows) -> Counts:
        if self._chunked and name not in self._columns:
            return self._chunked.at(name, self._existing(rows))
        offsets = self.lists(name).offsets
        lengths: Counts = offsets[1:][rows] - offsets[:-1][rows]
        return lengths

    def list_parts(self, name: str, rows: CallRows) -> Iterator[ListPart]:
        """The lists of some rows, with nothing copied."""
        if self._chunked and name not in self._columns:
            yield from self._chunked.list_parts(name, self._existing(rows))
        elif len(rows):
            yield ListPart(np.arange(len(rows)), self.lists(name), rows)

    def lists_at(self, name: str, rows: CallRows) -> Ragged:
        """`self.lists(name).take(rows)`."""
        if not self._chunked or name in self._columns:
            return self.lists(name).take(rows)
        offsets = offsets_of(lengths := self.lengths_at(name, rows))
        items, filled = np.empty(offsets[-1], DTYPES[name]), np.flatnonzero(lengths)
        for indices, lists, list_rows in self.list_parts(name, rows[filled]):
            items[spans(offsets[filled[indices]], lengths[filled[indices]])] = lists.take(
                list_rows
            ).items
        return Ragged(offsets, items)

    def items_at(self, name: str, rows: CallRows, length: int) -> Array:
        """The first `length` items of each row's list, which must have as many, as a matrix."""
        # As one item each, lists are copied many times as fast as through a window of bytes.
        dtype = np.dtype(DTYPES[name])
        found = np.empty(len(rows), f"V{length * dtype.itemsize}")
        for indices, lists, list_rows in self.list_parts(name, rows):
            items = lists.items.astype(dtype, copy=False)
            found[indices] = windows(items, found.dtype)[lists.offsets[list_rows]]
        return found.view(dtype).reshape(len(rows), length)

    def padded_arguments(self, rows: CallRows, length: int) -> Bytes:
        """Arguments of one length as rows of bytes, filled with zeros to whole words."""
        block = self.items_at("arguments", rows, length)
        return np.pad(block, ((0, 0), (0, -length % 8))) if length % 8 else block

    def where(self, test: Callable[[Operation], object]) -> Mask:
        """A mask of the calls whose operation passes the test."""
        return self._mask([code for code in self._codes_present if test(OPERATIONS[code])])

    def mask(self, *operations: str | Effect) -> Mask:
        """The calls that have one of these operations, or any of these effects."""
        return self._mask([code for each in operations for code in _codes_of(each)])

    @cached_property
    def _codes_present(self) -> frozenset[int]:
        """A trace has few of the operations, and testing or searching for the others takes time."""
        is_present = np.zeros(len(OPERATIONS), bool)
        is_present[self["operation"]] = True
        return frozenset(np.flatnonzero(is_present).tolist())

    def _mask(self, codes: list[int]) -> Mask:
        column, codes = self["operation"], list(self._codes_present.intersection(codes))
        # A comparison is about twenty times as fast as a look-up.
        if len(codes) > 8:
            passes = np.zeros(len(OPERATIONS), bool)
            passes[codes] = True
            return passes[column]
        mask = np.zeros(len(column), bool)
        for code in codes:
            mask |= column == code
        return mask

    def rows(self, *operations: str | Effect) -> CallRows:
        return np.flatnonzero(self.mask(*operations))

    def row_of(self, number: int) -> int | None:
        row = int(np.searchsorted(self["number"], number))
        return row if row < self._count and self["number"][row] == number else None

    def after_gaps(self) -> CallRows:
        """The rows before which a call is missing."""
        return np.flatnonzero(np.diff(self["number"], prepend=0) > 1)

    def after_last_gap(self) -> int:
        """The row from which on no call is missing."""
        return int(self.after_gaps().max(initial=0))

    def operation(self, row: int) -> Operation:
        return OPERATIONS[int(self["operation"][row])]

    def value(self, name: str, row: int) -> Any:
        if name not in LISTS:
            return int(self.at(name, row))
        ((_, lists, (list_rows,)),) = self.list_parts(name, np.array([row]))
        return lists[list_rows].tobytes() if DTYPES[name] == "u1" else lists[list_rows].tolist()

    def values(self, name: str, rows: CallRows) -> list[Any]:
        """For each row an int, bytes, or a tuple of ints."""
        if name not in LISTS:
            values: list[Any] = self.at(name, rows).tolist()
            return values
        lists = self.lists_at(name, rows)
        items = lists.items.tobytes() if DTYPES[name] == "u1" else tuple(lists.items.tolist())
        return [items[start:stop] for start, stop in pairwise(lists.offsets.tolist())]

    def call(self, row: int) -> Call:
        operation = self.operation(row)
        base = {name: self.value(name, row) for name in BASE_COLUMNS if name != "operation"}
        values = {name: self.value(name, row) for name in operation.fields}
        return Call(row=int(row), operation=operation, values=values, **base)

    def take(self, rows: CallRows) -> "Calls":
        """These rows alone. They keep their numbers, and their handles' ids."""

        def load(name: str) -> Column | None:
            column = self.peek(name)
            return None if column is None else column.take(rows)

        return Calls(len(rows), load)

    def replace(self, **columns: Column | None) -> "Calls":
        return Calls(
            self._count, lambda name: columns.get(name) if name in columns else self.peek(name)
        )
