"""Compares a trace with its replay, two replays, or two separate runs."""

import numpy as np

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.diff.call_results import compare_crashes, compare_results
from graphreel.analysis.diff.dispatches import compare_dispatches
from graphreel.analysis.diff.divergence import Diff, Divergence
from graphreel.analysis.diff.separate_runs import pair_separate_runs
from graphreel.analysis.diff.unsupported import report_unsupported
from graphreel.analysis.diff.values import compare_node_values, compare_values
from graphreel.format.replayed import MemoryComparison
from graphreel.model.arrays import find_sorted
from graphreel.model.nvtx_ranges import NvtxRanges
from graphreel.model.run import Run

# These can lead to later divergences on the same graph or executable graph.
_CAN_CAUSE_MORE = ("result", "verdict", "crash", "hang", "topology", "calls")


def _pair_by_number(first: Run, second: Run) -> AlignedRuns | None:
    """A replay's calls have the numbers and the handle ids of the calls that they replay."""
    if not first.trace.header.origin and not second.trace.header.origin:
        return None
    partners = find_sorted(second.calls["number"], first.calls["number"])
    rows = np.flatnonzero(partners >= 0)
    pair = AlignedRuns(first, second, rows, partners[rows], same_ids=True)
    if len(rows) < min(len(first.calls), len(second.calls)):
        return None
    if first.trace.definitions.kernels != second.trace.definitions.kernels:
        return None
    fields = "operation", "graph", "node", "executable", "address", "destination", "kernel"
    return pair if all(np.array_equal(*pair.columns(name)) for name in fields) else None


def _link_causes(pair: AlignedRuns, known: dict[int, Divergence]) -> None:
    """Sorts the divergences, and ties each consequence to the first cause on its graph."""
    run, divergences = pair.first, pair.diff.divergences
    divergences.sort(key=lambda each: each.call or 0)
    indices = {id(each): index for index, each in enumerate(divergences)} if known else {}
    begins = run.calls["number"][run.captures.begin]
    broken: dict[tuple[str, int], int] = {}
    for index, each in enumerate(divergences):
        if not (broken or known or each.kind in _CAN_CAUSE_MORE):
            continue
        subjects = [("executable", each.executable)] if each.executable else []
        graphs = each.graph, run.executables.graph[each.executable] if each.executable else 0
        subjects += [("graph", int(run.graphs.root[graph])) for graph in graphs if graph]
        if id(each) in known:
            first = indices[id(known[id(each)])]
            each.cause = divergences[first].cause or first
        elif each.kind != "unsupported":
            if each.kind == "result":
                capture = "capture", int(np.searchsorted(begins, each.call or 0))
                if "STREAM_CAPTURE_INVALIDATED" in each.topic:
                    subjects.append(capture)
            each.cause = next((broken[key] for key in subjects if key in broken), None)
            if each.kind == "result":
                broken.setdefault(capture, index if each.cause is None else each.cause)
        # Where both refused, the executable is as it should be, or a divergence of its own says so.
        harmless = each.kind == "verdict" and "SUCCESS" not in each.topic
        if each.kind in _CAN_CAUSE_MORE and not harmless and subjects:
            broken.setdefault(subjects[0], index if each.cause is None else each.cause)


def _add_names(run: Run, divergences: list[Divergence]) -> None:
    if len(run.trace.definitions.scopes) == 1 and not len(run.derived(NvtxRanges)):
        return
    from graphreel.model.facts import Facts

    rows = find_sorted(run.calls["number"], np.array([each.call or 0 for each in divergences], int))
    made = run.nodes.first_param_row[np.array([each.node for each in divergences], int)]
    rows = np.where(made >= 0, made, rows)
    facts, known = run.derived(Facts), np.flatnonzero(rows >= 0)
    names = facts.groups(rows[known]).texts(), facts.of_calls(rows[known])["op"].texts()
    for index, module, op in zip(known.tolist(), *names, strict=True):
        divergences[index].module, divergences[index].op = module or None, op or None


def _not_compared(pair: AlignedRuns) -> list[MemoryComparison]:
    """The soft GPU computes no values, so nobody expects a comparison of it."""
    devices = *pair.first.trace.header.devices, *pair.second.trace.header.devices
    if any(each.kind == "soft" for each in devices):
        return []
    comparisons = {each.call: each for own in pair.replay_records for each in own.comparisons}
    return [each for each in comparisons.values() if each.caveat and not each.compared_bytes]


def compare_runs(first: Run, second: Run) -> AlignedRuns:
    """The calls lined up, with their `diff`."""
    causes: dict[int, Divergence] = {}
    if pair := _pair_by_number(first, second):
        not_comparable, causes = report_unsupported(pair)
        compare_dispatches(pair)
        compare_values(pair)
        pair.diff.not_compared += _not_compared(pair)
    else:
        pair, not_comparable = pair_separate_runs(first, second), np.zeros(len(first.calls), bool)
    if not pair.diff.unrelated:
        compare_results(pair, not_comparable)
        compare_crashes(pair)
        compare_node_values(pair)
        _link_causes(pair, causes)
        _add_names(first, pair.diff.divergences)
    return pair


def diff_runs(first: Run, second: Run) -> Diff:
    return compare_runs(first, second).diff
