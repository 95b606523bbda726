"""Calls as JSON. Handles are their ids, and times nanoseconds."""

import json
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import msgspec

from graphreel.format.array_types import CallRows
from graphreel.format.calls import DTYPES, LISTS
from graphreel.model.facts import FactColumn, Facts
from graphreel.model.run import Run
from graphreel.model.scopes import CallScopes
from graphreel.model.tensors import Tensors
from graphreel.report.call_values import by_operation, in_batches
from graphreel.report.calls_text import result_text
from graphreel.spec import FIELDS, Operation
from graphreel.spec.frameworks import WRITTEN

_Wording = Callable[[Any], object]


def _encoded(describe: _Wording) -> _Wording:
    """For a column with few distinct values."""
    return cache(lambda value: json.dumps(msgspec.to_builtins(describe(value))))


class _Records:
    """Each operation's records differ only in their values, so those go into one template."""

    def __init__(self, run: Run, stacks: bool) -> None:
        self._run, self._stacks, definitions = run, stacks, run.trace.definitions
        kernels, self._frames = definitions.kernels, _encoded(run.trace.frames_of)
        self._optional_text = _encoded(lambda text: text or None)
        self._wordings: dict[str, _Wording] = {
            **{name: _encoded(each.enum.name_of) for name, each in FIELDS.items() if each.enum},
            **{
                name: (lambda data: f'"{data.hex()}"') if DTYPES[name] == "u1" else list
                for name in LISTS
            },
            "symbol": _encoded(definitions.symbols.__getitem__),
            "result": _encoded(result_text),
            "stack": _encoded(run.trace.source_of),
            "kernel": _encoded(lambda index: kernels[index].demangled or kernels[index].name),
            "text": lambda data: json.dumps(data.decode(errors="replace")),
        }

    def _texts(self, name: str, rows: CallRows) -> Iterator[object]:
        values = self._run.calls.values(name, rows)
        return map(self._wordings[name], values) if name in self._wordings else iter(values)

    def _facts(self, rows: CallRows) -> dict[str, FactColumn]:
        ranges = self._run.derived(CallScopes).range_paths(rows)
        return {**self._run.derived(Facts).of_calls(rows), "ranges": ranges}

    def _tensors(self, rows: CallRows) -> Iterator[str]:
        tensors, lists = self._run.derived(Tensors), [list[object]() for _ in rows]
        found = tensors.entries(rows)
        columns = found.owner, found.address, found.type_index, found.access
        for owner, address, index, access in zip(*(each.tolist() for each in columns), strict=True):
            kind = tensors.types[index]
            written = bool(access & WRITTEN) if access else None
            entry = {"address": address, "dtype": kind.dtype, "shape": kind.shape}
            lists[owner].append({**entry, "written": written})
        return map(json.dumps, lists)

    def of(self, operation: Operation, rows: CallRows) -> Iterator[str]:
        fields = [name for name in operation.fields if name not in ("scope", "tensors")]
        values = ", ".join(f'"{name}": %s' for name in fields)
        template = (
            f'{{"call": %s, "operation": "{operation.name}", "function": %s, "thread": %s, '
            f'"start": %s, "duration": %s, "result": %s, "source": %s, "values": {{{values}}}'
        )
        base = "number", "symbol", "thread", "start", "duration", "result", "stack"
        columns = [self._texts(name, rows) for name in (*base, *fields)]
        for name, fact in self._facts(rows).items():
            template += f', "{name}": {"%s" if fact.labels else "null"}'
            if fact.labels:
                columns.append(map(self._optional_text, fact.texts()))
        if "tensors" in operation.fields and self._run.calls.has("tensors"):
            template += ', "tensors": %s'
            columns.append(self._tensors(rows))
        if self._stacks:
            template += ', "stack": %s'
            columns.append(map(self._frames, self._run.calls.values("stack", rows)))
        return map(f"{template}}}".__mod__, zip(*columns, strict=True))


def json_chunks(run: Run, rows: CallRows, stacks: bool = False) -> Iterator[str]:
    """One JSON object, in pieces, since a trace can hold millions of calls."""
    records = _Records(run, stacks)
    yield '{"calls": ['
    for number, batch in enumerate(in_batches(rows)):
        yield (", " if number else "") + ", ".join(by_operation(run, batch, records.of))
    yield "]}\n"
