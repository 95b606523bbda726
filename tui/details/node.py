"""One node of a graph, one module, and one repeated block."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphreel.analysis.evidence_text import node_role
from graphreel.analysis.updates.wording import node_text, work_name
from graphreel.format.array_types import Indices
from graphreel.model.facts import Facts
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.graph import Graph
from graphreel.report.measures import edge_text
from graphreel.text import counted, duration_text
from graphreel.tui.details.divergence import divergence_items
from graphreel.tui.details.elements import value_items
from graphreel.tui.details.facts import fact_items, scope_items
from graphreel.tui.details.fields import argument_items, attribute_item, field_items, launch_item
from graphreel.tui.details.finding import findings_items
from graphreel.tui.details.sources import call_item, stack_items
from graphreel.tui.details.values import buffer_items
from graphreel.tui.labels import work_text
from graphreel.tui.layout.outline import OutlineRow
from graphreel.tui.lines import cell, joined, line, restyled
from graphreel.tui.links import AtGraph
from graphreel.tui.rows.document import Item, and_more, heading, remark
from graphreel.tui.state import ViewState

_NEIGHBOURS_SHOWN = 8
_DIVERGENCES_SHOWN = 3
_KINDS_SHOWN = 20
_NODES_OF_MODULE_SHOWN = 100
_STRUCTURE = "graph", "node", "dependencies", "capture", "executable", "bodies", "blocking"


def _neighbours(
    at: AtGraph, graph: Graph, label: str, positions: Indices, notes: list[str]
) -> Iterator[Item]:
    for index, position in enumerate(positions[:_NEIGHBOURS_SHOWN].tolist()):
        text = joined(
            [(node_text(graph, position), "link"), ("".join(notes[index : index + 1]), "event")],
            "  ",
        )
        yield Item(
            text, (" " if index else label, "dim"), replace(at, node=int(graph.node_ids[position]))
        )
    yield from and_more(len(positions) - _NEIGHBOURS_SHOWN)


def node_items(state: ViewState, at: AtGraph, graph: Graph, position: int) -> Iterator[Item]:
    run, node, row = state.run, int(graph.node_ids[position]), int(graph.param_rows[position])
    every, diverging = state.findings_by_node.get(node, []), state.divergences_by_node.get(node, [])
    findings = [each for each in every if each.severity != "note"]
    yield from findings_items(run, findings)
    for index in diverging[:_DIVERGENCES_SHOWN]:
        yield from divergence_items(state, index, linked=True)
    yield from and_more(len(diverging) - _DIVERGENCES_SHOWN, "divergences")
    values = state.values_at(at.row, node)
    value_lines = list(value_items(values, node)) if values else []
    value_lines += buffer_items(values, node) if values else ()
    yield from value_lines
    if findings or diverging or value_lines[1:]:
        yield heading("Node")
    first_row = int(run.nodes.first_param_row[node])
    yield from fact_items(run.derived(Facts).of_nodes(np.array([node])))
    yield from scope_items(run, first_row)
    for each in dict.fromkeys([first_row, row]):
        yield call_item(run, node_role(run, each), each)
    if not graph.enabled[position]:
        yield Item(("disabled: launches skip it", "warning"), ("state", "dim"))
    if is_kernel := graph.kind(position) == "kernel":
        yield launch_item(run, row)
    for name, words in graph.attributes.items():
        if words[position].any():
            yield attribute_item(name, words[position].tobytes())
    yield from field_items(run, row, _STRUCTURE)
    edges = graph.edge_data[slice(*graph.dependencies.offsets[position : position + 2])]
    notes = [edge_text(data) for data in edges[:_NEIGHBOURS_SHOWN].tolist()]
    yield from _neighbours(at, graph, "waits for", graph.dependencies[position], notes)
    yield from _neighbours(at, graph, "leads to", graph.dependents[position], [])
    if is_kernel:
        yield from argument_items(run, row)
    yield from findings_items(run, every[len(findings) :])
    yield from stack_items(run, row)


def tally_items(graph: Graph, positions: list[int]) -> Iterator[Item]:
    """How many nodes run each kernel."""
    keys = list(zip(graph.kinds.tolist(), graph.values("kernel").tolist(), strict=True))
    examples = {keys[position]: position for position in positions}
    counts = Counter[str]()
    for key, count in Counter(keys[position] for position in positions).items():
        counts[work_name(graph, examples[key])] += count
    for name, count in counts.most_common(_KINDS_SHOWN):
        yield Item(name, (f"{count:>5,}", "dim"))
    yield from and_more(len(counts) - _KINDS_SHOWN)


def module_items(state: ViewState, at: AtGraph, outline_row: OutlineRow) -> Iterator[Item]:
    """The nodes of a closed module, and the findings among them."""
    module, graph = outline_row.repeat, outline_row.graph
    assert module
    positions = outline_row.level.nodes.order[module.start : module.stop]
    node_ids, numbers = graph.node_ids[positions], graph.numbers[positions]
    found = (state.findings_by_node.get(node, ()) for node in node_ids.tolist())
    yield from findings_items(state.run, [*{id(f): f for each in found for f in each}.values()])
    times = state.run.derived(GpuTimes).median(node_ids)
    took = f", {duration_text(int(times.clip(0).sum()))} on the GPU" if times.max() >= 0 else ""
    count = counted(len(positions), "node")
    yield heading(f"{count}, from {numbers.min()} to {numbers.max()}{took}")
    facts = state.run.derived(Facts).of_nodes(node_ids[:_NODES_OF_MODULE_SHOWN])
    for index, position in enumerate(positions[:_NODES_OF_MODULE_SHOWN].tolist()):
        submodule = facts["module"].text(index).removeprefix(module.module).lstrip(".")
        work = restyled(work_text(state.run, graph.param_rows[position]), "dim")
        text = joined([(submodule, "module"), facts["op"].text(index), work], "  ")
        if took:
            time = duration_text(int(times[index])) if times[index] >= 0 else ""
            text = line(cell(time, 7, right=True), "  ", text)
        link = replace(at, node=int(node_ids[index]))
        yield Item(text, (str(numbers[index]), "link"), link, wraps=False)
    yield from and_more(len(positions) - _NODES_OF_MODULE_SHOWN, "nodes; Space opens the module")


def repeat_items(state: ViewState, outline_row: OutlineRow) -> Iterator[Item]:
    repeat = outline_row.repeat
    assert repeat
    graph, order = outline_row.graph, outline_row.level.nodes.order
    positions = order[repeat.start : repeat.start + repeat.period].tolist()
    block = (
        work_text(state.run, graph.param_rows[positions[0]])
        if repeat.period == 1
        else f"A block of {counted(repeat.period, 'node')}"
    )
    yield Item(
        joined(
            [block, f"occurs {repeat.rounds:,} times, with the same kernels, lines and edges."], " "
        )
    )
    yield remark("Arguments and launch shapes can differ. Space shows every round.")
    if repeat.period > 1:
        yield heading("In each round")
        yield from tally_items(graph, positions)
