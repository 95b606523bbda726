"""The module and op in which each call was made. Without a framework, NVTX ranges serve."""

import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from graphreel.format.array_types import CallRows, Indices
from graphreel.format.records import Scope
from graphreel.model.arrays import NONE, factorize, pack_pair, take_or
from graphreel.model.fact_column import FactColumn
from graphreel.model.nvtx_ranges import NvtxRanges
from graphreel.model.run import Run

_RANGES_IN_PATH = 4


def module_text(scope: Scope) -> str:
    return scope.module


def path_prefixes(path: str) -> tuple[str, ...]:
    """`a`, `a.b` and `a.b.c`, for a module's path or for a path of ranges such as `a/b/c`."""
    outer = (path[: match.start()] for match in re.finditer("/" if "/" in path else r"\.", path))
    return (*filter(None, outer), path) if path else ()


def _op_text(scope: Scope) -> str:
    return f"{scope.op or scope.backward} (backward)" if scope.backward else scope.op


def _scope_text(scope: Scope) -> str:
    return ", ".join(filter(None, (module_text(scope), _op_text(scope))))


class CallScopes:
    def __init__(self, run: Run) -> None:
        self._run, self._calls = run, run.calls
        self._scopes = run.trace.definitions.scopes
        self._by_scope: dict[Callable[[Scope], str], FactColumn] = {}

    def indices(self, rows: CallRows) -> Indices:
        """Into the trace's scopes. Scope 0 is the empty one."""
        if len(self._scopes) == 1:
            return np.zeros(len(rows), np.int32)
        indices: Indices = self._calls.at("scope", rows)
        return indices

    def scope(self, row: int) -> Scope:
        return self._scopes[int(self.indices(np.array([row]))[0])]

    def column(self, text_of: Callable[[Scope], str], rows: CallRows) -> FactColumn:
        if text_of not in self._by_scope:
            texts = list(map(text_of, self._scopes))
            self._by_scope[text_of] = FactColumn.of(texts, np.arange(len(texts)))
        by_scope = self._by_scope[text_of]
        return FactColumn(by_scope.labels, by_scope.indices[self.indices(rows)])

    @cached_property
    def _range_paths(self) -> FactColumn:
        """For each NVTX range, its name after those of the few ranges around it."""
        ranges = self._run.derived(NvtxRanges)
        # A test's range would be in the path of every call, and tells no two calls apart.
        name_index = np.where(ranges.is_test, NONE, ranges.name_index)
        names = [*ranges.names, ""]
        paths, path_index, outer = names, name_index, ranges.parent
        for _ in range(_RANGES_IN_PATH - 1):
            outer_name = take_or(name_index, outer)
            first, index = factorize(pack_pair(outer_name + 1, path_index + 1))
            pairs = zip(outer_name[first].tolist(), path_index[first].tolist(), strict=True)
            paths = ["/".join(filter(None, (names[name], paths[path]))) for name, path in pairs]
            path_index, outer = index, take_or(ranges.parent, outer)
        return FactColumn.of(paths, path_index)

    def range_paths(self, rows: CallRows) -> FactColumn:
        """`decode/attention` for a call in the NVTX range `attention`, itself in `decode`."""
        ranges = self._run.derived(NvtxRanges)
        if not len(ranges):
            return FactColumn([], np.full(len(rows), NONE, np.int32))
        paths = self._range_paths
        return FactColumn(paths.labels, take_or(paths.indices, ranges.at(rows)))

    def groups(self, rows: CallRows) -> FactColumn:
        return self.column(module_text, rows).or_else(self.range_paths(rows))

    def texts(self, rows: CallRows) -> FactColumn:
        return self.column(_scope_text, rows).or_else(self.range_paths(rows))

    def _range_path(self, row: int) -> str:
        return self.range_paths(np.array([row])).text(0)

    def text(self, row: int) -> str:
        return _scope_text(self.scope(row)) or self._range_path(row)

    def phrase(self, row: int) -> str:
        """`aten::mul in layers.4.mlp`, `in decode/attention`, or nothing."""
        scope = self.scope(row)
        group = module_text(scope) or self._range_path(row)
        # The children of a Sequential have numbers for names.
        where = f"in module {group}" if group.isdigit() else group and f"in {group}"
        return " ".join(filter(None, (_op_text(scope), where)))
