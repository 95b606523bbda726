"""What users see for a handle, a node or a call. Every command takes it from here."""

from functools import cache, partial

from graphreel.format.array_types import CallRows
from graphreel.format.trace import Trace
from graphreel.model.kernels import short_name
from graphreel.model.run import Run
from graphreel.model.scopes import CallScopes
from graphreel.spec import OPERATIONS
from graphreel.spec.fields import DEFAULT_STREAM, PER_THREAD_STREAM

_NOUNS = {"physical": "physical allocation", "user_object": "user object"}


def handle_label(trace: Trace, kind: str, handle_id: int) -> str:
    """`graph 2`, `executable 1`, `default stream`. For a node, use `node_label`."""
    noun = _NOUNS.get(kind, kind)
    if not handle_id:
        return f"no {noun}"
    if kind == "stream" and trace.handles[kind][handle_id] == DEFAULT_STREAM:
        return "default stream"
    if kind == "stream" and trace.handles[kind][handle_id] == PER_THREAD_STREAM:
        return f"per-thread stream {handle_id}"
    return f"{noun} {handle_id}"


def _work_text(trace: Trace, code: int, kernel_id: int) -> str:
    operation = OPERATIONS[code]
    if operation.kind == "kernel":
        return short_name(trace.definitions.kernels[kernel_id])
    return (operation.kind or operation.name).replace("_", " ")


def work_label(trace: Trace, row: int) -> str:
    """What a call runs or describes: a kernel's short name, else a kind such as `memcpy`."""
    return _work_text(trace, trace.calls["operation"][row], trace.calls.at("kernel", row))


def work_labels(trace: Trace, rows: CallRows) -> list[str]:
    columns = (trace.calls.at(name, rows).tolist() for name in ("operation", "kernel"))
    return list(map(cache(partial(_work_text, trace)), *columns))


def scoped_work_label(run: Run, row: int, scope_row: int | None = None) -> str:
    """`mul_kernel, aten::mul in layers.4.mlp`. `scope_row` is the call that has the names."""
    work = work_label(run.trace, row)
    scope = run.derived(CallScopes).phrase(row if scope_row is None else scope_row)
    return f"{work}, {scope}" if scope else work


def node_text(number: int, work: str, graph_id: int = 0) -> str:
    text = f"node {number} ({work})"
    return f"{text} of graph {graph_id}" if graph_id else text


def node_label(run: Run, node: int, param_row: int | None = None, with_graph: bool = False) -> str:
    """`node 17 (mul_kernel, aten::mul in layers.4.mlp)`.

    `param_row` has the node's parameters, if they were changed. A node of an inner graph
    always names that graph, since each graph counts from 0.
    """
    nodes = run.nodes
    if not (graph_id := int(nodes.graph[node])):
        return "a node of the runtime's own" if node else "no node"
    first_row = int(nodes.first_param_row[node])
    work = scoped_work_label(run, first_row if param_row is None else param_row, first_row)
    names_graph = with_graph or run.graphs.parent_node[graph_id]
    return node_text(nodes.number[node], work, graph_id if names_graph else 0)


def location_label(trace: Trace, row: int) -> str:
    """`serve.py:88`, or `call 4,211` for a call without a stack."""
    frame = trace.source(row)
    return frame.place if frame else f"call {trace.calls.at('number', row):,}"
