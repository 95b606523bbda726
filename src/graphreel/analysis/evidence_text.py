"""The words and lines of evidence that several checks share."""

import numpy as np

from graphreel.analysis.findings import Evidence, cite
from graphreel.format.array_types import CallRows, Hashes
from graphreel.format.calls import IN_FLIGHT
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import distinct, hash_rows
from graphreel.model.facts import Facts
from graphreel.model.labels import handle_label, node_label, scoped_work_label
from graphreel.model.node_pointers import NodePointers
from graphreel.model.pointers import Pointers, pointer_label
from graphreel.model.run import Run
from graphreel.spec.enums import RESULT
from graphreel.text import counted, size_text


def call_site_keys(run: Run, rows: CallRows) -> Hashes:
    """Equal for calls of one operation that come from the same lines of the user's code."""
    definitions, stacks = run.trace.definitions, run.calls.at("stack", rows)
    site_of, seen = np.arange(len(definitions.stacks)), dict[object, int]()
    for stack in distinct(stacks).tolist():
        frames = (definitions.frames[index] for index in definitions.stacks[stack])
        if own := tuple((frame.file, frame.line) for frame in frames if frame.is_own_line):
            site_of[stack] = seen.setdefault(own, stack)
    return hash_rows(site_of[stacks], run.calls["operation"][rows])


def function_name(run: Run, row: int) -> str:
    return run.trace.definitions.symbols[int(run.calls.at("symbol", row))]


def result_text(run: Run, row: int) -> str:
    """`cuMemAlloc_v2 returned OUT_OF_MEMORY (2)`."""
    result, name = int(run.calls["result"][row]), function_name(run, row)
    if result == IN_FLIGHT:
        return f"{name} never returned"
    if result <= 0:
        return name
    return f"{name} returned {RESULT.name_of(result)} ({RESULT.to_vendor(result, run.vendor)})"


def stream_text(run: Run, row: int) -> str:
    label = handle_label(run.trace, "stream", int(run.calls.at("stream", row)))
    return f"the {label}" if label == "default stream" else label


def thread_text(run: Run, row: int) -> str:
    return f"thread {run.calls.at('thread', row)}"


def graph_text(run: Run, executable: int, row: int) -> str:
    """The graph that an executable runs at a row, which is how users think of it."""
    if (version := int(run.exec_versions.current(executable, row))) < 0:
        return handle_label(run.trace, "executable", executable)
    return handle_label(run.trace, "graph", run.exec_versions.graph[version])


def launched_text(run: Run, row: int) -> str:
    return graph_text(run, int(run.calls.at("executable", row)), row)


def work_text(run: Run, row: int) -> str:
    """`softmax on stream 2`, `graph 1 on the default stream`."""
    is_graph = run.calls.operation(row).name == "launch_graph"
    what = launched_text(run, row) if is_graph else scoped_work_label(run, row)
    return f"{what} on {stream_text(run, row)}"


def later_text(count: int, noun: str) -> str:
    return f"; and {counted(count, f'later {noun}')}" if count > 0 else ""


def tensor_name(run: Run, found: Pointers, index: int) -> str:
    """`layers.3.weight` for the tensor that a pointer points into, or nothing."""
    tensor = run.derived(Facts).tensor_at(int(found.row[index]), int(found.address[index]))
    return tensor.name if tensor else ""


def memory_text(run: Run, allocation: int) -> str:
    """`0x7f3a00000000, 4 KiB`, after the tensor's name and type if they are known."""
    allocations, tensor = run.derived(Allocations), run.derived(Facts).tensor_of(allocation)
    name = f"{tensor.text} at " if tensor else ""
    pinned = " of pinned memory" if allocations.on_host[allocation] else ""
    return (
        f"{name}{allocations.address[allocation]:#x}, "
        f"{size_text(allocations.size[allocation])}{pinned}"
    )


def cite_allocation(run: Run, allocation: int) -> Evidence:
    row = run.derived(Allocations).allocated[allocation]
    return cite(run.trace, "allocated", row, memory_text(run, allocation))


def cite_allocation_node(run: Run, allocation: int, remark: str = "") -> Evidence:
    row = run.derived(Allocations).allocated[allocation]
    node = run.calls.at("node", row)
    detail = f"{node_label(run, node)}, {memory_text(run, allocation)}{remark}"
    return cite(run.trace, "allocated", row, detail, node)


def argument_text(run: Run, row: int, arg_offset: int) -> str:
    """`argument 2`, `argument 2 (scores)`, `source` or `destination`."""
    label = pointer_label(run.trace, row, arg_offset)
    name = run.derived(Facts).argument_name(row, arg_offset) if arg_offset >= 0 else ""
    return f"{label} ({name})" if name else label


def pointer_text(run: Run, found: Pointers, index: int) -> str:
    return argument_text(run, int(found.row[index]), int(found.arg_offset[index]))


def node_pointer_text(run: Run, used: NodePointers, index: int) -> str:
    """`node 17 (layer_norm_kernel), argument 2`."""
    node, param_row = run.exec_nodes.node[used.entry[index]], int(used.pointers.row[index])
    return f"{node_label(run, node, param_row)}, {pointer_text(run, used.pointers, index)}"


def work_pointer_text(run: Run, row: int, found: Pointers, index: int) -> str:
    """`softmax, argument 2` for the work at `row`, after `graph 1: ` if that is a graph launch."""
    param_row = int(found.row[index])
    text = f"{scoped_work_label(run, param_row)}, {pointer_text(run, found, index)}"
    return text if row == param_row else f"{launched_text(run, row)}: {text}"


def node_role(run: Run, row: int) -> str:
    """How a call gave a node its parameters: `captured`, `added`, `set` or `updated`."""
    roles = {"run": "captured", "add": "added", "update": "updated"}
    return roles.get(run.calls.operation(row).verb or "", "set")


def cite_node(run: Run, row: int, node: int, detail: str, role: str = "") -> Evidence:
    """The call that gave a node its parameters."""
    return cite(run.trace, role or node_role(run, row), row, detail, node)


def cite_node_pointer(run: Run, used: NodePointers, index: int, role: str = "") -> Evidence:
    node, row = run.exec_nodes.node[used.entry[index]], used.pointers.row[index]
    return cite_node(run, row, node, node_pointer_text(run, used, index), role)
