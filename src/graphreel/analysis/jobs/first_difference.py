"""The first call or node in which one process differs from the others."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphreel.analysis import evidence_text
from graphreel.analysis.diff.divergence import Kind
from graphreel.analysis.jobs.graph_hashes import graph_hashes
from graphreel.analysis.updates.explanation import recorded_result
from graphreel.analysis.updates.matching import Matching, match_graphs
from graphreel.analysis.updates.wording import node_text, work_name
from graphreel.model.graph import Graph
from graphreel.model.labels import handle_label, work_label
from graphreel.model.run import Run
from graphreel.spec.fields import SIZE_FIELDS
from graphreel.text import counted


class RankDifference(NamedTuple):
    kind: Kind
    text: str
    """It follows the name of the process that differs."""
    usual_row: int | None
    odd_row: int | None


def _more(count: int) -> str:
    return f" and {counted(count - 1, 'more node')}" if count > 1 else ""


def _kernel_name(graph: Graph, position: int) -> str:
    assert graph.run
    kernels = graph.run.trace.definitions.kernels
    return kernels[int(graph.calls["kernel"][graph.param_rows[position]])].name


def _node_stacks(graph: Graph) -> list[tuple[str, ...]]:
    """Each node's whole stack."""
    assert graph.run
    trace, stacks = graph.run.trace, graph.values("stack").tolist()
    examples = dict(zip(stacks, graph.param_rows.tolist(), strict=True))
    stacks_by_node = {
        key: tuple(frame.place for frame in trace.stack(row)) for key, row in examples.items()
    }
    return [stacks_by_node[stack] for stack in stacks]


def _extra_node(graph: Graph, extra: list[int], other: Graph) -> list[int]:
    """The first extra node, or one with the same kernel and a stack that the other graph lacks.

    Where a helper launches one kernel many times, a matching cannot tell which was the extra one.
    """
    if not extra:
        return []
    stacks_by_node, known, kernels = (
        _node_stacks(graph),
        set(_node_stacks(other)),
        graph.values("kernel"),
    )
    same_kernel = np.flatnonzero(
        (kernels == kernels[extra[0]]) & (graph.kinds == graph.kinds[extra[0]])
    )
    return [
        next(
            (each for each in (*extra, *same_kernel.tolist()) if stacks_by_node[each] not in known),
            extra[0],
        )
    ]


def _node_differences(matching: Matching, label: str) -> Iterator[RankDifference]:
    usual, odd = matching.old, matching.new

    def rows(was: int | None, now: int | None) -> tuple[int | None, int | None]:
        return (
            None if was is None else int(usual.param_rows[was]),
            None if now is None else int(odd.param_rows[now]),
        )

    for now in _extra_node(odd, matching.added, usual):
        text = f"has {node_text(odd, now)}{_more(len(matching.added))} in {label}"
        missing = matching.removed[0] if matching.removed else None
        other = "none" if missing is None else node_text(usual, missing)
        yield RankDifference(
            "topology", f"{text}, where the others have {other}", *rows(missing, now)
        )
    for was in _extra_node(usual, matching.removed, odd):
        text = f"lacks {node_text(usual, was)}{_more(len(matching.removed))} in {label}"
        yield RankDifference("topology", text, *rows(was, None))
    for now, partner in enumerate(matching.old_of):
        if partner is None:
            continue
        if now in matching.retyped or _kernel_name(odd, now) != _kernel_name(usual, partner):
            same = work_name(usual, partner) == work_name(odd, now)
            other = "another kernel of that name" if same else work_name(usual, partner)
            text = f"has {node_text(odd, now)} in {label}, where the others have {other}"
            yield RankDifference("topology", text, *rows(partner, now))
    for edge in matching.edges:
        graph = usual if edge.kind == "removed" else odd
        ends = f"from {node_text(graph, edge.source)} to {node_text(graph, edge.target)}"
        verb = {"added": "has an extra", "removed": "lacks the", "data": "has other data on the"}
        if graph is usual:
            both_rows = rows(edge.target, matching.new_of[edge.target])
        else:
            both_rows = rows(matching.old_of[edge.target], edge.target)
        yield RankDifference("topology", f"{verb[edge.kind]} edge {ends} in {label}", *both_rows)
    for bodies in matching.bodies.values():
        for body in bodies:
            yield from _node_differences(body, f"a graph inside {label}")
    for now in matching.early:
        text = f"makes {node_text(odd, now)} of {label} earlier than the others"
        yield RankDifference("topology", text, *rows(matching.old_of[now], now))


def _size_differences(usual: Graph, odd: Graph, label: str) -> Iterator[RankDifference]:
    for was, now in zip(usual.walk(), odd.walk(), strict=False):
        if len(was) != len(now):
            return
        unequal = np.array([was.values(name) != now.values(name) for name in SIZE_FIELDS])
        for node, field in np.argwhere(unequal.T)[:1].tolist():
            name = SIZE_FIELDS[field]
            values = (f"{each.values(name)[node]:,}" for each in (now, was))
            text = "has {} = {} in {} of {}, where the others have {}".format(
                name.replace("_", " "), next(values), node_text(now, node), label, next(values)
            )
            yield RankDifference(
                "arguments", text, int(was.param_rows[node]), int(now.param_rows[node])
            )


def _call_text(run: Run, row: int) -> str:
    calls, text = run.calls, evidence_text.function_name(run, row)
    if node := calls.value("node", row):
        return f"{text} on node {run.nodes.number[node]} ({work_label(run.trace, row)})"
    kinds = (kind for kind in ("graph", "executable") if calls[kind][row])
    return next(
        (f"{text} on {handle_label(run.trace, kind, calls.value(kind, row))}" for kind in kinds),
        text,
    )


def _call_differences(usual: Run, odd: Run, was: int, now: int) -> Iterator[RankDifference]:
    texts = _call_text(usual, was), _call_text(odd, now)
    results = recorded_result(usual, was), recorded_result(odd, now)
    graphs = usual.calls.value("graph", was), odd.calls.value("graph", now)
    if usual.calls.operation(was) is odd.calls.operation(now):
        if all(graphs):
            pair, label = (
                (usual.graph(graphs[0], was), odd.graph(graphs[1], now)),
                f"graph {graphs[1]}",
            )
            yield from _node_differences(match_graphs(*pair), label)
        if results[0] != results[1]:
            kind: Kind = "verdict" if odd.calls.operation(now).name == "update_graph" else "result"
            text = f"got {results[1]} from {texts[1]}, where the others got {results[0]}"
            yield RankDifference(kind, text, was, now)
        if all(graphs):
            yield from _size_differences(*pair, label)
    if texts[0] == texts[1]:
        yield RankDifference("arguments", f"called {texts[1]} with other parameters", was, now)
    yield RankDifference(
        "calls", f"called {texts[1]}, where the others called {texts[0]}", was, now
    )


def first_difference(usual: Run, odd: Run) -> RankDifference | None:
    for one, other in zip(usual.derived(graph_hashes), odd.derived(graph_hashes), strict=True):
        shared = min(len(one.rows), len(other.rows))
        for step in np.flatnonzero(one.hashes[:shared] != other.hashes[:shared])[:1]:
            return next(_call_differences(usual, odd, int(one.rows[step]), int(other.rows[step])))
        if extra := len(other.rows) - len(one.rows):
            run, row = (
                (odd, int(other.rows[shared])) if extra > 0 else (usual, int(one.rows[shared]))
            )
            calls = _call_text(run, row) + evidence_text.later_text(abs(extra) - 1, "call")
            if extra > 0:
                return RankDifference(
                    "calls", f"made more calls than the others: {calls}", None, row
                )
            last = int(other.rows[-1]) if shared else None
            return RankDifference("calls", f"stopped before the others' {calls}", row, last)
    return None
