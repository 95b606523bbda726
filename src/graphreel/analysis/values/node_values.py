"""The buffers of one node as NumPy arrays, from a trace that holds values."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial

import numpy as np
from msgspec import structs

from graphreel.analysis.values.elements import ElementType, choose_dtype
from graphreel.analysis.values.memory import Span
from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch, stepped_launches
from graphreel.analysis.values.views import (
    BufferView,
    argument_views,
    as_input,
    written_windows,
)
from graphreel.errors import GraphreelError, TraceError
from graphreel.format.array_types import Array, Bytes
from graphreel.model.dtypes import DTYPES
from graphreel.model.facts import Facts
from graphreel.model.pointers import find_pointers
from graphreel.model.run import Run
from graphreel.model.tensors import Tensors
from graphreel.model.work_sizes import work_bytes
from graphreel.spec.frameworks import WRITTEN

_SAMPLE_BYTES = 1 << 20


@dataclass(frozen=True)
class ValueSummary:
    minimum: float
    maximum: float
    """Both leave out NaNs. They are NaN if nothing else is left."""
    nan_count: int
    infinity_count: int


@dataclass(frozen=True, eq=False)
class NodeBuffer:
    """What one pointer of a node leads to, after the node ran. Bytes are read on first use."""

    stepped: SteppedLaunch
    step: int
    view: BufferView
    is_written: bool
    argument_name: str
    """As the kernel's Python source has it, or nothing."""

    @cached_property
    def _span(self) -> Span:
        if tensor := self.view.tensor:
            return tensor.address, tensor.address + tensor.size
        view = as_input(self.stepped, self.view)
        return view.start, view.stop

    @property
    def size(self) -> int:
        return self._span[1] - self._span[0]

    @property
    def is_kept(self) -> bool:
        """`bisect -o` leaves out the large inputs of a large trace."""
        return self.stepped.holds(self._span)

    @cached_property
    def _content(self) -> Bytes:
        if not self.is_kept:
            raise GraphreelError(
                f"the trace does not hold {self.view.memory_text}",
                "`bisect -o` leaves out large buffers that no node changes. "
                "`replay --values` keeps them.",
            )
        return _cursor_at(self.stepped, self.step).after.read(self._span).copy()

    @cached_property
    def element_type(self) -> ElementType:
        if self.view.dtype in DTYPES:
            return ElementType(DTYPES[self.view.dtype], False)
        sample, kernel = self._content[:_SAMPLE_BYTES], self.stepped.kernel(self.step)
        chosen = choose_dtype(sample, np.ones(len(sample), bool), kernel, self.view.dtype)
        if self.size < chosen.dtype.size:
            return ElementType(DTYPES["i32" if self.size == 4 else "u8"], True)
        return chosen

    @cached_property
    def array(self) -> Array:
        """In the tensor's shape. If there is no tensor, flat and up to the end of the buffer."""
        dtype, tensor = self.element_type.dtype, self.view.tensor
        flat = dtype.array(self._content[: self.size // dtype.size * dtype.size])
        if not tensor:
            return flat
        try:
            strides = [flat.itemsize * each for each in tensor.strides]
            return np.ndarray(tensor.shape, flat.dtype, flat, 0, strides)
        except (ValueError, TypeError) as error:
            raise TraceError(f"the trace's tensor {tensor.text} is not valid") from error

    @cached_property
    def summary(self) -> ValueSummary:
        # A broadcast axis repeats its values, and can be of any length.
        own = self.array[tuple(slice(None if stride else 1) for stride in self.array.strides)]
        values = np.abs(own) if own.dtype.kind == "c" else own
        is_nan = np.isnan(values)
        rest, repeats = values[~is_nan], self.array.size // max(own.size, 1)
        low, high = (rest.min().item(), rest.max().item()) if rest.size else (np.nan, np.nan)
        nans, infinities = (int(np.count_nonzero(each)) for each in (is_nan, np.isinf(values)))
        return ValueSummary(low, high, repeats * nans, repeats * infinities)


@lru_cache(1)
def _latest_cursor(stepped: SteppedLaunch) -> list[StepCursor]:
    return [StepCursor(stepped)]


def _cursor_at(stepped: SteppedLaunch, step: int) -> StepCursor:
    """Users mostly walk forwards through a graph, which then costs one step each time."""
    kept = _latest_cursor(stepped)
    if kept[0].step > step:
        kept[0] = StepCursor(stepped)
    return kept[0].move_to(step)


def _as_copied(stepped: SteppedLaunch, step: int, view: BufferView) -> BufferView:
    """A copy or a fill has just its own bytes, unless they have gaps or are a whole tensor."""
    run, rows = stepped.run, np.array([stepped.row(step)])
    if run.calls.operation(rows[0]).kind not in ("memcpy", "memset"):
        return view
    found = find_pointers(run, rows, dead=True)
    sizes = found.size[found.address == view.origin]
    size = min(int(sizes.max(initial=0)), view.buffer.address + view.buffer.size - view.origin)
    if (
        not size
        or size < work_bytes(run.calls, rows)[0]
        or (view.tensor and view.tensor.size == size)
    ):
        return view
    buffer = structs.replace(view.buffer, address=view.origin, size=size, symbol="")
    return BufferView(buffer, view.origin, view.origin, view.origin + size, view.role, view.dtype)


def node_buffers(stepped: SteppedLaunch, step: int) -> list[NodeBuffer]:
    """In the order of the node's arguments. A pointer that is passed twice is listed twice."""
    if not stepped.has_values(step):
        return []
    cursor, own = _cursor_at(stepped, step), stepped.values.steps[step]
    likely = {each.role for each in argument_views(stepped, step)}
    pointers = [each for each in own.pointers if each.is_sure or each.role in likely]
    scope_names = stepped.run.derived(Facts).scope(stepped.row(step)).arguments
    names = {f"argument {number}": name for number, name in enumerate(scope_names, 1)}
    buffers = []
    for view in map(partial(_as_copied, stepped, step), argument_views(stepped, step, pointers)):
        is_output = bool(view.tensor and view.tensor.access & WRITTEN)
        is_written = is_output or any(written_windows(cursor, view))
        buffers.append(NodeBuffer(stepped, step, view, is_written, names.get(view.role, "")))
    return buffers


def _find_launch(run: Run, launch: int) -> SteppedLaunch:
    launches = {each.number: each for each in run.derived(stepped_launches)}
    if launch not in launches:
        only = f", only for {', '.join(map(str, launches))}" if launches else ""
        raise GraphreelError(
            f"the trace has no values for launch {launch}{only}",
            f"Record with `--memory --launch {launch}`, and keep the values with `bisect -o FILE`.",
        )
    return launches[launch]


def _find_step(stepped: SteppedLaunch, node: int | tuple[int, int]) -> int:
    nodes, parents = stepped.run.nodes, stepped.run.graphs.parent_node
    for step, own in enumerate(stepped.values.steps):
        for node_id in own.node, *own.others:
            graph, number = int(nodes.graph[node_id]), int(nodes.number[node_id])
            is_outer = not parents[graph]
            if node == (graph, number) if isinstance(node, tuple) else node == number and is_outer:
                return step
    raise GraphreelError(
        f"launch {stepped.number:,} has no node {node}",
        "Nodes count from 0. Name a node of a child graph as (graph, node).",
    )


def _is_named(buffer: NodeBuffer, argument: int | str) -> bool:
    role, tensor = buffer.view.role, buffer.view.tensor
    if isinstance(argument, str):
        names = role, buffer.argument_name, tensor.name if tensor else ""
        return argument in (*filter(None, names), "output" if buffer.is_written else "input")
    return role.split()[:2] == ["argument", str(argument)]


def _preference(buffer: NodeBuffer) -> tuple[bool, bool, bool, int]:
    """An op's tensor before a workspace, an output first, and an activation before a weight."""
    tensor = buffer.view.tensor
    is_unnamed_input = not buffer.is_written and not (tensor and tensor.name)
    return bool(tensor and tensor.access), buffer.is_written, is_unnamed_input, buffer.size


def node_value(run: Run, launch: int, node: int | tuple[int, int], argument: int | str) -> Array:
    """A copy of what an argument pointed to after the node ran. See `OpenTrace.value`."""
    stepped = _find_launch(run, launch)
    step = _find_step(stepped, node)
    if not stepped.has_values(step):
        why = stepped.values.steps[step].why or "it did not run, or uses no memory"
        raise GraphreelError(f"{stepped.label(step)} has no values: {why}")
    buffers = node_buffers(stepped, step)
    if not (named := [each for each in buffers if _is_named(each, argument)]):
        views = {each.view.origin: each.view for each in reversed(buffers)}.values()
        listed = "; ".join(f"{each.role} ({each.memory_text})" for each in reversed(views))
        raise GraphreelError(
            f"{stepped.label(step)} has no pointer argument {argument!r}",
            f"It has: {listed or 'none'}.",
        )
    buffer = max(named, key=_preference)
    if buffer.view.tensor and buffer.view.tensor.name == argument:
        # The op may have a view of it, such as a transposed weight.
        find_named = partial(run.derived(Tensors).named_at, stepped.row(step))
        buffer = replace(buffer, view=replace(buffer.view, find_tensor=find_named))
    return buffer.array
