"""One allocation, and the nodes that point into it."""

from collections.abc import Iterator

import numpy as np

from graphreel.model.allocations import MEMORY_KINDS, Allocations
from graphreel.model.arrays import NEVER
from graphreel.model.facts import Facts
from graphreel.model.labels import node_label
from graphreel.model.node_pointers import nodes_pointing_into
from graphreel.text import counted, duration_text, size_text
from graphreel.tui.details.facts import fact_items
from graphreel.tui.details.finding import findings_items
from graphreel.tui.details.sources import call_item, stack_items
from graphreel.tui.labels import source_location
from graphreel.tui.lines import joined, line
from graphreel.tui.links import AtAllocation, node_link
from graphreel.tui.rows.document import Item, heading, remark
from graphreel.tui.state import ViewState

_NODES_SHOWN = 40
_KINDS = {
    "block": "a block of a framework's allocator",
    "graph": "an allocation node's memory, which each launch allocates again",
}


def allocation_items(state: ViewState, index: int) -> Iterator[Item]:
    run, table = state.run, state.run.derived(Allocations)
    allocated, freed, segment = (
        int(each[index]) for each in (table.allocated, table.freed, table.segment)
    )
    yield from fact_items(run.derived(Facts).of_allocations(np.array([index])))
    yield call_item(run, "allocated", allocated)
    if freed != NEVER:
        lived = duration_text(int(run.calls["start"][freed] - run.calls["start"][allocated]))
        yield call_item(run, "freed", freed, (f"after {lived}", "dim"))
    elif not table.is_from_alloc_node[index]:
        yield Item("not before the trace ends", ("freed", "dim"))
    kind = MEMORY_KINDS[table.kind[index]]
    pool = ", in a graph's pool" if table.in_graph_pool[index] else ""
    pinned = ", pinned" if table.on_host[index] and table.is_block[index] else ""
    yield Item(_KINDS.get(kind, f"{kind} memory") + pinned + pool, ("kind", "dim"))
    if segment != index:
        whole = f"{size_text(int(table.size[segment]))} at {table.address[segment]:#x}"
        yield Item((whole, "link"), ("inside", "dim"), AtAllocation(segment))
    nodes = nodes_pointing_into(run, index)
    nodes = nodes[run.nodes.graph[nodes] != 0]
    subject = {0: "No node points", 1: "1 node points"}.get(len(nodes))
    yield heading(f"{subject or f'{len(nodes):,} nodes point'} into it")
    for node in nodes[:_NODES_SHOWN].tolist():
        where = source_location(run, run.nodes.first_param_row[node]), "location"
        text = joined([line((node_label(run, node, with_graph=True), "link")), where], "  ")
        yield Item(text, link=node_link(run, node))
    if len(rest := nodes[_NODES_SHOWN:]):
        yield remark(
            f"and {len(rest):,} more, in {counted(len(np.unique(run.nodes.graph[rest])), 'graph')}"
        )
    findings = {
        id(each): each for row in (allocated, freed) for each in state.findings_by_row.get(row, ())
    }
    yield from findings_items(run, [*findings.values()])
    yield from stack_items(run, allocated, "Allocated by")
    if freed != NEVER:
        yield from stack_items(run, freed, "Freed by")
