"""What frameworks know about calls, nodes and allocations.

Tables, reports and screens show whatever `of_calls`, `of_nodes` and `of_allocations` return. So a
new fact is one entry in CALL_FACTS, NODE_FACTS or ALLOCATION_FACTS.
"""

from collections.abc import Callable
from operator import attrgetter

import numpy as np

from graphreel.format.array_types import Addresses, Array, CallRows, Indices, NodeIds
from graphreel.format.records import Scope, TensorType
from graphreel.model.arrays import NONE, distinct, factorize, find_sorted, pack_pair, take_or
from graphreel.model.fact_column import FactColumn, known
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.kernels import argument_at, is_const_pointer
from graphreel.model.pointers import DESTINATION, FREED, SOURCE
from graphreel.model.run import Run
from graphreel.model.scopes import CallScopes, module_text
from graphreel.model.tensors import Tensor, Tensors, shape_text
from graphreel.spec.frameworks import READ, WRITTEN
from graphreel.text import duration_text

__all__ = ["FactColumn", "Facts", "Tensor", "known"]

Fact = Callable[[Run, Array], FactColumn]
"""Takes call rows, node ids or allocation indices."""


def _of_scope(text_of: Callable[[Scope], str]) -> Fact:
    return lambda run, rows: run.derived(CallScopes).column(text_of, rows)


def _of_first_call(fact: Fact) -> Fact:
    return lambda run, node_ids: fact(run, run.nodes.first_param_row[node_ids])


def _of_tensor_type(text_of: Callable[[TensorType], str]) -> Fact:
    def texts(run: Run) -> FactColumn:
        types = run.trace.definitions.tensor_types
        return FactColumn.of(list(map(text_of, types)), np.arange(len(types)))

    def fact(run: Run, allocations: Indices) -> FactColumn:
        by_type, types = run.derived(texts), run.derived(Tensors).allocation_types(allocations)
        return FactColumn(by_type.labels, by_type.indices[types])

    return fact


def _tensor_names(run: Run, allocations: Indices) -> FactColumn:
    tensors = run.derived(Tensors)
    return FactColumn.of(tensors.names, take_or(tensors.of_allocations.name_index, allocations))


def _gpu_time(run: Run, node_ids: NodeIds) -> FactColumn:
    medians = run.derived(GpuTimes).median(node_ids)
    times = distinct(medians[medians != NONE])
    return FactColumn([*map(duration_text, times.tolist())], find_sorted(times, medians), times)


CALL_FACTS: dict[str, Fact] = {
    "module": _of_scope(module_text),
    "op": _of_scope(attrgetter("op")),
    "backward": _of_scope(attrgetter("backward")),
}
NODE_FACTS: dict[str, Fact] = {
    **{name: _of_first_call(fact) for name, fact in CALL_FACTS.items()},
    "gpu_time_ns": _gpu_time,
}
ALLOCATION_FACTS: dict[str, Fact] = {
    "name": _tensor_names,
    "dtype": _of_tensor_type(attrgetter("dtype")),
    "shape": _of_tensor_type(shape_text),
}


class Facts:
    """Get it with `run.derived(Facts)`."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._scopes, self._tensors = run.derived(CallScopes), run.derived(Tensors)

    def of_calls(self, rows: CallRows) -> dict[str, FactColumn]:
        return {name: fact(self._run, rows) for name, fact in CALL_FACTS.items()}

    def of_nodes(self, node_ids: NodeIds) -> dict[str, FactColumn]:
        return {name: fact(self._run, node_ids) for name, fact in NODE_FACTS.items()}

    def of_allocations(self, allocations: Indices) -> dict[str, FactColumn]:
        return {name: fact(self._run, allocations) for name, fact in ALLOCATION_FACTS.items()}

    def scope(self, row: int) -> Scope:
        return self._scopes.scope(row)

    def scope_text(self, row: int) -> str:
        """`layers.4.mlp, aten::mul`. Without a framework the NVTX ranges, or else nothing."""
        return self._scopes.text(row)

    def scope_texts(self, rows: CallRows) -> FactColumn:
        return self._scopes.texts(rows)

    def groups(self, rows: CallRows) -> FactColumn:
        """Each call's module path, or else its NVTX ranges, joined by slashes."""
        return self._scopes.groups(rows)

    def tensors(self, row: int) -> list[Tensor]:
        """The inputs and outputs of the op that made the call."""
        return self._tensors.of_call(row)

    def tensor_at(self, row: int, address: int) -> Tensor | None:
        """What the call's pointer points into: a tensor of its op, or else of that allocation."""
        return self._tensors.at(row, address)

    def tensor_of(self, allocation: int) -> Tensor | None:
        return self._tensors.of_allocation(allocation)

    def access(self, rows: CallRows, arg_offsets: Indices, addresses: Addresses) -> Array:
        """For each pointer READ, WRITTEN, both, or 0 if neither op nor signature says."""
        access = self._tensors.access(rows, addresses)
        kernels = self._run.trace.definitions.kernels
        of_kernels = np.flatnonzero(arg_offsets >= 0)
        kernel_ids, offsets = (
            self._run.calls.at("kernel", rows[of_kernels]),
            arg_offsets[of_kernels],
        )
        first, index = factorize(pack_pair(kernel_ids, offsets))
        slots = zip(kernel_ids[first].tolist(), offsets[first].tolist(), strict=True)
        is_const = [is_const_pointer(kernels[kernel_id], offset) for kernel_id, offset in slots]
        access[of_kernels[np.array(is_const, bool)[index]]] = READ
        access[arg_offsets == SOURCE] = READ
        access[(arg_offsets == DESTINATION) | (arg_offsets == FREED)] = WRITTEN
        return access

    def argument_name(self, row: int, arg_offset: int) -> str:
        """The name that the kernel's Python source gives the argument, or nothing."""
        kernel = self._run.trace.definitions.kernels[self._run.calls.at("kernel", row)]
        names = self.scope(row).arguments
        number, _ = argument_at(kernel, arg_offset) or (0, 0)
        return names[number - 1] if 0 < number <= len(names) else ""
