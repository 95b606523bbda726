"""A trace's calls, as columns."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphreel.format.ragged import Array, Ragged
from graphreel.spec import CODES, FIELDS, OPERATIONS, Operation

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


class Calls:
    """One row a call, in order of entry, and one column for each field of the spec.

    A field is zero or empty in the rows whose operation lacks it. Handles are names: 1, 2, … for
    each kind, with 0 for none. Code refers to a call by its row, and shows users its `number`.
    Columns are loaded on first use, and must not be written to.
    """

    def __init__(self, count: int, load: Callable[[str], Column | None]) -> None:
        self._count = count
        self._load = load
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

    def where(self, test: Callable[[Operation], object]) -> Array:
        """A mask of the calls whose operation passes the test."""
        passes, column = np.array([bool(test(each)) for each in OPERATIONS]), self["operation"]
        # A comparison is about twenty times as fast as a look-up.
        if np.count_nonzero(passes) > 8:
            return passes.take(column)
        mask = np.zeros(len(column), bool)
        for code in np.flatnonzero(passes).tolist():
            mask |= column == code
        return mask

    def mask(self, *operations: str) -> Array:
        wanted = {OPERATIONS[CODES[name]] for name in operations}
        return self.where(wanted.__contains__)

    def rows(self, *operations: str) -> Array:
        return np.flatnonzero(self.mask(*operations))

    def row_of(self, number: int) -> int | None:
        row = int(np.searchsorted(self["number"], number))
        return row if row < self._count and self["number"][row] == number else None

    def after_last_gap(self) -> int:
        """The row from which on no call is missing."""
        return int(np.flatnonzero(np.diff(self["number"], prepend=0) > 1).max(initial=0))

    def operation(self, row: int) -> Operation:
        return OPERATIONS[int(self["operation"][row])]

    def value(self, name: str, row: int) -> Any:
        column = self._column(name)
        if not isinstance(column, Ragged):
            return int(column[row])
        return column[row].tobytes() if DTYPES[name] == "u1" else column[row].tolist()

    def call(self, row: int) -> Call:
        operation = self.operation(row)
        base = {name: self.value(name, row) for name in BASE_COLUMNS if name != "operation"}
        values = {name: self.value(name, row) for name in operation.fields}
        return Call(row=int(row), operation=operation, values=values, **base)

    def take(self, rows: Array) -> "Calls":
        """These rows alone. They keep their numbers, and their handles' names."""

        def load(name: str) -> Column | None:
            column = self.peek(name)
            return None if column is None else column.take(rows)

        return Calls(len(rows), load)

    def replace(self, **columns: Column | None) -> "Calls":
        return Calls(
            self._count, lambda name: columns.get(name) if name in columns else self.peek(name)
        )
