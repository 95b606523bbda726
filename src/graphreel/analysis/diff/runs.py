"""Compares a trace with its replay, two replays, or two separate runs."""

import numpy as np

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.diff.call_results import compare_crashes, compare_results
from graphreel.analysis.diff.dispatches import compare_dispatches
from graphreel.analysis.diff.divergence import Diff, Divergence
from graphreel.analysis.diff.separate_runs import pair_separate_runs
from graphreel.analysis.diff.unsupported import report_unsupported
from graphreel.analysis.diff.values import compare_node_values, compare_values
from graphreel.model.arrays import find_sorted
from graphreel.model.run import Run

# What an earlier divergence on the same graph or executable can bring about.
_BREAKING = ("result", "verdict", "crash", "hang", "topology", "calls")


def _pair_by_number(first: Run, second: Run) -> AlignedRuns | None:
    """A replay's calls carry the numbers, and the handles' names, of those that they replay."""
    if not first.trace.header.origin and not second.trace.header.origin:
        return None
    partners = find_sorted(second.calls["number"], first.calls["number"])
    rows = np.flatnonzero(partners >= 0)
    pair = AlignedRuns(first, second, rows, partners[rows], same_ids=True)
    if len(rows) < min(len(first.calls), len(second.calls)):
        return None
    if first.trace.definitions.kernels != second.trace.definitions.kernels:
        return None
    telling = "operation", "graph", "node", "executable", "address", "destination", "kernel"
    return pair if all(np.array_equal(*pair.columns(name)) for name in telling) else None


def _link_causes(pair: AlignedRuns, known: dict[int, Divergence]) -> None:
    """Sorts the divergences, and ties each consequence to the first cause on its graph."""
    run, divergences = pair.first, pair.diff.divergences
    divergences.sort(key=lambda each: each.call or 0)
    places = {id(each): place for place, each in enumerate(divergences)} if known else {}
    begins = run.calls["number"][run.captures.begin]
    broken: dict[tuple[str, int], int] = {}
    for place, each in enumerate(divergences):
        if not (broken or known or each.kind in _BREAKING):
            continue
        subjects = [("executable", each.executable)] * bool(each.executable)
        graphs = each.graph, run.executables.graph[each.executable] if each.executable else 0
        subjects += [("graph", int(run.graphs.root[name])) for name in graphs if name]
        if id(each) in known:
            first = places[id(known[id(each)])]
            each.cause = divergences[first].cause or first
        elif each.kind != "unsupported":
            if each.kind == "result":
                capture = "capture", int(np.searchsorted(begins, each.call or 0))
                subjects += [capture] * ("STREAM_CAPTURE_INVALIDATED" in each.topic)
            each.cause = next((broken[key] for key in subjects if key in broken), None)
            if each.kind == "result":
                broken.setdefault(capture, place if each.cause is None else each.cause)
        # Where both refused, the executable is as it should be, or a divergence of its own says so.
        harmless = each.kind == "verdict" and "SUCCESS" not in each.topic
        if each.kind in _BREAKING and not harmless and subjects:
            broken.setdefault(subjects[0], place if each.cause is None else each.cause)


def compare_runs(first: Run, second: Run) -> AlignedRuns:
    """The calls lined up, with their `diff`."""
    causes: dict[int, Divergence] = {}
    if pair := _pair_by_number(first, second):
        excused, causes = report_unsupported(pair)
        compare_dispatches(pair)
        compare_values(pair)
    else:
        pair, excused = pair_separate_runs(first, second), np.zeros(len(first.calls), bool)
    if not pair.diff.unrelated:
        compare_results(pair, excused)
        compare_crashes(pair)
        compare_node_values(pair)
        _link_causes(pair, causes)
    return pair


def diff_runs(first: Run, second: Run) -> Diff:
    return compare_runs(first, second).diff
