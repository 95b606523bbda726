"""What users see for a handle, a node or a call. Every command takes it from here."""

from functools import cache, partial
from typing import TYPE_CHECKING

from graphreel.format.array_types import Array
from graphreel.format.trace import Trace
from graphreel.model.kernels import short_name
from graphreel.spec import OPERATIONS
from graphreel.spec.fields import DEFAULT_STREAM, PER_THREAD_STREAM

if TYPE_CHECKING:
    from graphreel.model.run import Run

_NOUNS = {"physical": "physical allocation", "user_object": "user object"}


def handle_label(trace: Trace, kind: str, name: int) -> str:
    """`graph 2`, `executable 1`, `default stream`. For a node, use `node_label`."""
    noun = _NOUNS.get(kind, kind)
    if not name:
        return f"no {noun}"
    if kind == "stream" and trace.handles[kind][name] == DEFAULT_STREAM:
        return "default stream"
    if kind == "stream" and trace.handles[kind][name] == PER_THREAD_STREAM:
        return f"per-thread stream {name}"
    return f"{noun} {name}"


def _work_text(trace: Trace, code: int, kernel: int) -> str:
    operation = OPERATIONS[code]
    if operation.kind == "kernel":
        return short_name(trace.definitions.kernels[kernel])
    return (operation.kind or operation.name).replace("_", " ")


def work_label(trace: Trace, row: int) -> str:
    """What a call runs or describes: a kernel's short name, else a kind such as `memcpy`."""
    return _work_text(trace, trace.calls["operation"][row], trace.calls.at("kernel", row))


def work_labels(trace: Trace, rows: Array) -> list[str]:
    columns = (trace.calls.at(name, rows).tolist() for name in ("operation", "kernel"))
    return list(map(cache(partial(_work_text, trace)), *columns))


def node_text(index: int, what: str, graph: int = 0) -> str:
    return f"node {index} ({what}) of graph {graph}" if graph else f"node {index} ({what})"


def node_label(run: "Run", node: int, holder: int | None = None, with_graph: bool = False) -> str:
    """`node 17 (layer_norm_kernel)`. `holder` is the call with its parameters, if it was set.

    A node of an inner graph always names that graph, since each graph counts from 0.
    """
    nodes = run.nodes
    if not (graph := int(nodes.graph[node])):
        return "a node of the runtime's own" if node else "no node"
    what = work_label(run.trace, int(nodes.first_param_row[node]) if holder is None else holder)
    return node_text(
        nodes.number[node], what, graph if with_graph or run.graphs.parent_node[graph] else 0
    )


def location_label(trace: Trace, row: int) -> str:
    """`serve.py:88`, or `call 4,211` for a call without a stack."""
    frame = trace.source(row)
    return frame.place if frame else f"call {trace.calls.at('number', row):,}"
