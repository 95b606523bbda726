"""Calls as lines of text, which are not yet made plain."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np

from graphreel.analysis.call_filter import Stretch
from graphreel.format.calls import DTYPES, IN_FLIGHT, LISTS, NOT_REPLAYED
from graphreel.format.ragged import Array
from graphreel.format.records import Frame
from graphreel.model.arrays import grouped
from graphreel.model.kernels import short_name, split_arguments
from graphreel.model.run import Run
from graphreel.spec import FIELDS, OPERATIONS, Operation
from graphreel.spec.enums import INSTANTIATE_FLAGS, LAUNCH_ATTRIBUTE, RESULT
from graphreel.text import counted, duration_text, size_text

_BATCH = 4096
_LONGEST_ARGUMENTS = 100
_ITEMS_SHOWN = 6
_SHAPE = [f"{what}_{axis}" for what in ("grid", "block") for axis in "xyz"]
_UNSHOWN = {
    *(*_SHAPE, "kernel", "arguments", "source_hashes", "small_copies", "capture", "blocking"),
    *("original_graphs", "copied_graphs", "original_nodes", "copied_nodes"),
}
_SHOWN_AT_ZERO = {"value", "enabled", "capture_mode", "condition_type"}
_UPLOAD = INSTANTIATE_FLAGS["UPLOAD"]
_UNSHOWN_AT_ONE = {"height", "depth", "element_size"}


def result_text(result: int) -> str:
    special = {IN_FLIGHT: "IN_FLIGHT", NOT_REPLAYED: "NOT_REPLAYED"}
    return special.get(result) or RESULT.name_of(result)


def stack_lines(frames: list[Frame]) -> Iterator[str]:
    for frame in frames:
        place = f"{frame.file}:{frame.line}" if frame.line else frame.place
        yield f"{place} in {frame.function}" if frame.function else place
        if frame.text:
            yield f"    {frame.text.strip()}"


def column(run: Run, name: str, rows: Array) -> list[Any]:
    if name not in LISTS:
        values: list[Any] = run.calls.at(name, rows).tolist()
        return values
    lists = run.calls.lists_at(name, rows)
    items = lists.items.tobytes() if DTYPES[name] == "u1" else tuple(lists.items.tolist())
    return [items[start:stop] for start, stop in pairwise(lists.offsets.tolist())]


def by_operation(run: Run, rows: Array) -> Iterator[tuple[Operation, Array]]:
    """Each operation among the rows, with its places."""
    groups = grouped(run.calls["operation"][rows], 0)
    return ((OPERATIONS[code], groups[code]) for code in np.flatnonzero(groups.lengths).tolist())


def _values(run: Run, rows: Array) -> list[tuple[Operation, tuple[Any, ...]]]:
    """Each call's operation and fields, read a column at a time."""
    found: list[Any] = [None] * len(rows)
    for operation, places in by_operation(run, rows):
        columns = [column(run, name, rows[places]) for name in operation.fields]
        for place, *values in zip(places.tolist(), *columns, strict=True):
            found[place] = operation, tuple(values)
    return found


def in_batches(rows: Array) -> Iterator[Array]:
    return (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))


class CallText:
    def __init__(self, run: Run) -> None:
        self._run, self._definitions = run, run.trace.definitions
        self._field = lru_cache(1 << 14)(self._field_text)
        self._kernel = lru_cache(1 << 12)(self._kernel_text)
        self._details = lru_cache(1 << 12)(self._details_text)
        self._sources: dict[int, Frame | None] = {}

    def source(self, row: int, stack: int) -> Frame | None:
        if stack not in self._sources:
            self._sources[stack] = self._run.trace.source(row)
        return self._sources[stack]

    def _handle(self, kind: str, name: int) -> str:
        """A node's number in its graph, or another handle's name."""
        if kind != "node":
            return str(name)
        return str(self._run.nodes.index[name]) if self._run.nodes.graph[name] else "?"

    def _field_text(self, name: str, value: Any) -> str:
        field = FIELDS[name]
        if name == "text":
            return repr(value.decode(errors="replace"))
        if name == "attributes":
            codes = (
                int.from_bytes(value[at : at + 8], "little") for at in range(0, len(value), 72)
            )
            return f"attributes={'|'.join(map(LAUNCH_ATTRIBUTE.name_of, codes))}"
        if isinstance(value, bytes):
            return f"{name}={len(value) // field.width}"
        if field.is_list:
            shown = [
                self._handle(field.handle, n) if field.handle else hex(n)
                for n in value[:_ITEMS_SHOWN]
            ]
            more = f", and {len(value) - len(shown):,} more" if len(value) > len(shown) else ""
            return f"{name}=[{', '.join(shown)}{more}]"
        if field.handle:
            label = (
                self._run.label(field.handle, value)
                if field.handle != "node"
                else f"node {self._handle('node', value)}"
            )
            return label if name == field.handle else f"{name}={label}"
        if field.enum:
            return f"{name}={field.enum.name_of(value)}"
        if name == "size" and not value % 1024:
            return f"size={size_text(value)}"
        return f"{name}={value:#x}" if field.is_address or value >> 32 > 0 else f"{name}={value}"

    def _kernel_text(self, index: int, shape: tuple[int, ...], content: bytes) -> str:
        kernel = self._definitions.kernels[index]
        if not shape:
            return short_name(kernel)
        grid, block = (
            "×".join(map(str, axes)).removesuffix("×1").removesuffix("×1")
            for axes in (shape[:3], shape[3:])
        )
        arguments = ", ".join(each.text for each in split_arguments(kernel, content)[:24])
        if len(arguments) > _LONGEST_ARGUMENTS:
            arguments = arguments[: _LONGEST_ARGUMENTS - 1] + "…"
        return f"{short_name(kernel)}<<<{grid}, {block}>>>({arguments})"

    def _details_text(self, operation: Operation, values: tuple[Any, ...]) -> str:
        fields = dict(zip(operation.fields, values, strict=True))
        inputs: list[str] = []
        outputs: list[str] = []
        if "kernel" in fields:
            shape = tuple(fields[name] for name in _SHAPE if name in fields)
            inputs.append(self._kernel(fields["kernel"], shape, fields.get("arguments", b"")))
        if operation.name == "instantiate" and not fields["instantiate_flags"] & _UPLOAD:
            del fields["stream"]
        made = ("graph", "node", "dependencies") if operation.verb == "run" else ()
        for name, value in fields.items():
            if name in _UNSHOWN or (value == 1 and name in _UNSHOWN_AT_ONE):
                continue
            is_needed = name in ("executable", "graph") and name in operation.inputs.split()
            if value or is_needed or name in _SHOWN_AT_ZERO:
                is_output = name in operation.returned or name in made
                (outputs if is_output else inputs).append(self._field(name, value))
        return " -> ".join(
            [", ".join(inputs), ", ".join(outputs)] if outputs else [", ".join(inputs)]
        ).strip()

    def cells(self, rows: Array) -> Iterator[tuple[int, int, str, str, str]]:
        """For each call: its number, thread, place, function, and its values with its outcome."""
        names = "number", "thread", "stack", "symbol", "result"
        for batch in in_batches(rows):
            base = zip(*(column(self._run, name, batch) for name in names), strict=True)
            for row, call, values in zip(
                batch.tolist(), base, _values(self._run, batch), strict=True
            ):
                number, thread, stack, symbol, result = call
                source, details = self.source(row, stack), self._details(*values)
                details += f"  = {result_text(result)}" if result else ""
                function = self._definitions.symbols[symbol]
                function = values[0].name if "::" in function else function
                yield number, thread, source.place if source else "", function, details.strip()

    def lines(
        self, rows: Array, stretches: Iterator[Stretch], stacks: bool = False
    ) -> Iterator[str]:
        calls = self._run.calls
        width = len(f"{calls.at('number', rows).max(initial=0):,}")
        used, first = np.unique(calls.at("stack", rows), return_index=True)
        sources = map(self.source, rows[first].tolist(), used.tolist())
        places = min(max((len(each.place) for each in sources if each), default=0), 32)
        has_threads, indent = len(self._definitions.threads) > 1, " " * (width + 2)
        for start, stop, period in stretches:
            if period:
                first_number, last_number = calls.at("number", rows[[start, stop - 1]]).tolist()
                what = "the call before" if period == 1 else f"the {period:,} calls before"
                rounds = counted((stop - start) // period, "more time")
                took = duration_text(
                    int(calls.at("start", rows[stop - 1]) - calls.at("start", rows[start - 1]))
                )
                span = f"calls {first_number:,} to {last_number:,}"
                yield f"{indent}… {what}, {rounds}: {span}, {took}"
                continue
            for row, cells in zip(rows[start:stop], self.cells(rows[start:stop]), strict=True):
                number, thread, place, function, details = cells
                who = f"thread {thread}  " if has_threads else ""
                yield f"{number:>{width},}  {who}{place:{places}}  {function}  {details}".rstrip()
                if stacks:
                    yield from (
                        f"{indent}  {line}" for line in stack_lines(self._run.trace.stack(row))
                    )
