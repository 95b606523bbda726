"""Puts into a trace what frameworks told the recorder: see `tracer/csrc/scopes.c`."""

from collections.abc import Mapping
from typing import TypeVar

import msgspec
import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Array, Indices
from graphreel.format.journal.definitions import Definition, JournalDefinitions, Number
from graphreel.format.journal.framework_tables import FrameworkTables
from graphreel.format.journal.inductor import GeneratedCode, name_generated_kernels
from graphreel.format.journal.slots import Slots
from graphreel.format.journal.xla import XlaProgram, name_xla_kernels
from graphreel.format.ragged import Ragged
from graphreel.format.records import Natural, Scope, TensorType
from graphreel.format.trace import Trace
from graphreel.spec.frameworks import TYPE_SHIFT

T = TypeVar("T")


class ModulePathDefinition(Definition, tag="module_path"):
    number: Number
    path: str


class ScopeDefinition(Definition, tag="scope"):
    number: Number
    module: Number
    op: str
    backward: str
    arguments: str


class TensorTypeDefinition(Definition, tag="tensor_type"):
    number: Number
    dtype: str
    shape: tuple[Natural, ...]
    strides: tuple[Natural, ...]


class _AgentDefinition(Definition):
    json: str


class FrameworkDefinition(_AgentDefinition, tag="framework"):
    pass


class GeneratedCodeDefinition(_AgentDefinition, tag="generated_code"):
    pass


class XlaProgramDefinition(_AgentDefinition, tag="xla_program"):
    pass


def _decoded(defined: JournalDefinitions, kind: type[_AgentDefinition], form: type[T]) -> list[T]:
    try:
        return [msgspec.json.decode(each.json, type=form) for each in defined[kind]]
    except msgspec.MsgspecError as error:
        raise TraceError(f"the journal's definitions are not valid: {error}") from error


def _renumbered(numbers: Array, indices: Mapping[int, int]) -> Indices:
    """0 for a number that the journal does not define."""
    known = np.array(sorted({0, *indices}), np.uint64)
    found = np.searchsorted(known, numbers, "right") - 1
    table = np.array([indices.get(number, 0) for number in known.tolist()], np.uint32)
    return np.where(known[found] == numbers, table[found], 0).astype("<u4")


def _scope_column(trace: Trace, defined: JournalDefinitions, tables: FrameworkTables) -> Indices:
    paths = {each.number: each.path for each in defined[ModulePathDefinition]}
    indices = {
        each.number: tables.scopes.index(
            Scope(
                paths.get(each.module, ""),
                each.op,
                each.backward,
                arguments=tuple(each.arguments.split(",")) if each.arguments else (),
            )
        )
        for each in defined[ScopeDefinition]
    }
    return _renumbered(trace.calls["scope"], indices)


def _tensors_column(trace: Trace, defined: JournalDefinitions, tables: FrameworkTables) -> Ragged:
    indices = {
        each.number: tables.tensor_types.index(TensorType(each.dtype, each.shape, each.strides))
        for each in defined[TensorTypeDefinition]
    }
    lists = trace.calls.lists("tensors")
    items = lists.items.copy()
    words, shift = items[1::2], np.uint64(TYPE_SHIFT)
    flags = words & np.uint64((1 << TYPE_SHIFT) - 1)
    words[:] = _renumbered(words >> shift, indices).astype(np.uint64) << shift | flags
    return Ragged(lists.offsets, items)


def attach(trace: Trace, defined: JournalDefinitions, slots: Slots, data: memoryview) -> None:
    trace.header.frameworks = dict(_decoded(defined, FrameworkDefinition, tuple[str, str]))
    tables = FrameworkTables(trace)
    has_scopes, has_tensors = defined[ScopeDefinition], defined[TensorTypeDefinition]
    trace.calls = trace.calls.replace(
        scope=_scope_column(trace, defined, tables) if has_scopes else None,
        tensors=_tensors_column(trace, defined, tables) if has_tensors else None,
    )
    if generated := _decoded(defined, GeneratedCodeDefinition, GeneratedCode):
        name_generated_kernels(trace, generated, tables)
    if programs := _decoded(defined, XlaProgramDefinition, XlaProgram):
        name_xla_kernels(trace, programs, tables)
