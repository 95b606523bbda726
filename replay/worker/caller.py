"""Makes the calls of one binding, quickly.

Each call is a list of integers: the function's parameters, then the members of its struct. What
is known beforehand is worked out for many rows at once. Hooks fill in the rest, such as handles.
"""

import struct
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from graphreel.format.array_types import CallRows, Words
from graphreel.format.calls import Calls
from graphreel.format.replayed import RemarkKind
from graphreel.replay.backends.base import Backend, address_of
from graphreel.replay.worker.function_choice import vendor_numbers
from graphreel.spec import FIELDS, Operation
from graphreel.spec.enums import NODE_KIND, RESULT
from graphreel.spec.notation import Binding, Term

_BLOCK_ROWS = 4096
_STRUCT_CODES = {1: "B", 2: "H", 4: "I", 8: "Q"}

CallArguments = list[int]
CallStep = Callable[[int], int]
"""Makes the call of a row, and returns its code of RESULT."""


class Skip(Exception):
    """The call is not made, or its result does not count."""

    def __init__(self, kind: RemarkKind, text: str, has_faulted: bool = False) -> None:
        """`has_faulted` says that the device has, so that no later call can work."""
        self.kind, self.text, self.has_faulted = kind, text, has_faulted


def _layout(members: list[Term], size: int) -> struct.Struct:
    layout, end = "<", 0
    for member in members:
        layout += f"{member.offset - end}x{_STRUCT_CODES[member.width]}"
        end = member.offset + member.width
    return struct.Struct(f"{layout}{size - end}x")


class Caller:
    def __init__(
        self, backend: Backend, calls: Calls, operation: Operation, binding: Binding, rows: CallRows
    ) -> None:
        self.calls, self.operation, self.binding, self.rows = calls, operation, binding, rows
        self._backend = backend
        inner = next((each for each in binding.parameters if each.form == "pointer"), None)
        members = sorted(inner.members, key=lambda each: each.offset) if inner else []
        self.terms = [*binding.parameters, *members]
        # One buffer holds the struct and then a word for each output. Packing zeroes them all.
        size = inner.width if inner else 0
        self._offsets = {member.name: member.offset for member in members}
        for term in binding.parameters:
            if term.form == "out":
                self._offsets[term.name], size = size, size + 8
        self._layout = _layout(members, size)
        self._buffer = np.zeros(size // 8, np.uint64)
        self.words = self._buffer.data
        self.computed: dict[str, Callable[[CallRows], Words | int]] = {}
        """By a term's name: its values for some rows, where they are not simply the field's."""
        self.handles: list[tuple[int, list[int | None], Callable[[int], Skip]]] = []
        """For each id to look up: its slot, its table, and what to raise if it has no handle."""
        self.before: list[Callable[[CallArguments, int], None]] = []
        self.after: list[Callable[[CallArguments, int], None]] = []
        """These run only if the call succeeded."""
        self.after_failure: list[Callable[[int, int], None]] = []
        """These get the row and the result."""

    def slots(self, *names: str) -> list[int]:
        """Where the values of inputs with these names are in a call's list."""
        forms = ("value", "list", "raw")
        named = (slot for slot, term in enumerate(self.terms) if term.name in names)
        inputs = [slot for slot in named if self.terms[slot].form in forms]
        return [slot for slot in inputs if self.terms[slot].name not in self.operation.returned]

    def word(self, name: str) -> int | None:
        """Where in `words` the function returns something, if it does."""
        return self._offsets[name] // 8 if name in self._offsets else None

    def _list_term(self, term: Term, rows: CallRows) -> Words:
        field, lists = FIELDS[term.name], self.calls.lists(term.name)
        starts = lists.offsets[rows]
        lengths = lists.offsets[rows + 1] - starts
        if term.form == "count":
            return np.asarray(lengths // (field.width if field.dtype == "u1" else 1))
        return np.where(lengths > 0, address_of(lists.items) + starts * lists.items.itemsize, 0)

    def _column(self, term: Term, rows: CallRows) -> Words | int:
        if term.name in self.computed and term.form != "count":
            return self.computed[term.name](rows)
        if term.form == "pointer":
            return address_of(self._buffer)
        if term.form == "out":
            return address_of(self._buffer) + self._offsets[term.name]
        if term.form == "tag":
            return NODE_KIND.numbers(self.binding.vendor)[term.name]
        if term.form in ("list", "count"):
            return self._list_term(term, rows)
        if term.form != "value" or term.name in self.operation.returned:
            return 0
        values, field = self.calls[term.name][rows], FIELDS[term.name]
        if field.enum:
            return vendor_numbers(field.enum, values, self.binding.vendor)
        return values.view(f"<u{values.itemsize}")

    def _blocks(self) -> Iterator[list[CallArguments]]:
        for start in range(0, len(self.rows), _BLOCK_ROWS):
            rows = self.rows[start : start + _BLOCK_ROWS]
            block = np.empty((len(rows), len(self.terms)), np.uint64)
            for slot, term in enumerate(self.terms):
                block[:, slot] = self._column(term, rows)
            yield block.tolist()

    def _pair_step(self, function: Callable[..., int]) -> CallStep:
        """For a function of two handles and nothing else, as a graph launch is."""
        (_, firsts, first_missing), (_, seconds, second_missing) = self.handles
        first_ids, second_ids = (self.calls[term.name].data for term in self.terms)
        convert, vendor = RESULT.from_vendor, self.binding.vendor

        def call(row: int) -> int:
            first, second = firsts[first_ids[row]], seconds[second_ids[row]]
            if first is None:
                raise first_missing(first_ids[row])
            if second is None:
                raise second_missing(second_ids[row])
            result = function(first, second)
            return result and convert(result, vendor)

        return call

    def step(self) -> CallStep:
        """It must be called for each of `rows` in turn."""
        count, vendor = len(self.binding.parameters), self.binding.vendor
        function = self._backend.entry(self.binding.symbol, count)
        handles, before, after, after_failure = (
            self.handles,
            self.before,
            self.after,
            self.after_failure,
        )
        if len(handles) == len(self.terms) == 2 and not (before or after or after_failure):
            return self._pair_step(function)
        take = chain.from_iterable(self._blocks()).__next__
        pack, words, has_buffer = self._layout.pack_into, self.words, bool(self._layout.size)

        def call(row: int) -> int:
            values = take()
            for slot, table, missing in handles:
                handle = table[values[slot]]
                if handle is None:
                    raise missing(values[slot])
                values[slot] = handle
            for hook in before:
                hook(values, row)
            if has_buffer:
                pack(words, 0, *values[count:])
                result = function(*values[:count])
            else:
                result = function(*values)
            if result:
                result = RESULT.from_vendor(result, vendor)
                for failed in after_failure:
                    failed(row, result)
            else:
                for hook in after:
                    hook(values, row)
            return result

        return call
