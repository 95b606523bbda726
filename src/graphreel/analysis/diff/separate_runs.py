"""The differences between two separate runs of a program."""

from functools import cache, partial
from itertools import product

import numpy as np

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.diff.alignment import CallMasks, align_runs, call_masks, own_frames
from graphreel.analysis.diff.divergence import Divergence
from graphreel.analysis.diff.lost_alignment import report_lost_alignment
from graphreel.analysis.diff.parameters import ParameterComparer, call_subjects
from graphreel.analysis.evidence_text import function_name
from graphreel.format.array_types import HandleIds, NodeIds
from graphreel.format.values import has_values
from graphreel.model.arrays import batch_slices, differs_from_previous, hash_rows, list_sums
from graphreel.model.labels import handle_label, location_label, work_label, work_labels
from graphreel.model.run import Run
from graphreel.spec.effects import Effect
from graphreel.text import counted

# The share of the shorter run's calls that must pair up, with and without a file in common.
_RELATED, _RELATED_WITHOUT_FILES = 0.25, 0.9
_USES_GRAPHS = Effect.LOADS_GRAPH | Effect.UPDATES_EXECUTABLE
_NODES_SHOWN = 8


def _files(run: Run) -> set[str]:
    return {frame.file.rpartition("/")[2] for frame in own_frames(run) if frame}


def _are_related(pair: AlignedRuns, sides: tuple[CallMasks, CallMasks]) -> bool:
    files = _files(pair.first), _files(pair.second)
    kernels = [
        {each.name for each in run.trace.definitions.kernels[1:]}
        for run in (pair.first, pair.second)
    ]
    no_common_file = all(files) and files[0].isdisjoint(files[1])
    if all(kernels) and kernels[0].isdisjoint(kernels[1]) and not files[0] & files[1]:
        return False
    shorter = min(np.count_nonzero(side.counted) for side in sides)
    shared = np.count_nonzero(sides[0].counted[pair.rows])
    return bool(shared >= shorter * (_RELATED_WITHOUT_FILES if no_common_file else _RELATED))


def _call_text(run: Run, row: int) -> str:
    is_kernel = run.calls.operation(row).kind == "kernel"
    what = f" of {work_label(run.trace, row)}" if is_kernel else ""
    return f"{function_name(run, row)}{what} at {location_label(run.trace, row)}"


def _report_missing_calls(pair: AlignedRuns, side: int, masks: CallMasks) -> None:
    """One divergence for each stretch of one thread's calls that the other run lacks."""
    run, own_rows = ((pair.first, pair.rows), (pair.second, pair.other_rows))[side]
    is_paired = np.zeros(len(run.calls), bool)
    is_paired[own_rows] = True
    rows = np.flatnonzero(masks.counted)
    if is_paired[rows].all():
        return
    threads = run.calls.at("thread", rows)
    if threads.any():
        order = np.argsort(threads, kind="stable")
        rows, threads = rows[order], threads[order]
    alone = ~is_paired[rows]
    firsts = np.flatnonzero((differs_from_previous(threads) | differs_from_previous(alone))[alone])
    counts = np.diff(firsts, append=np.count_nonzero(alone))
    order = np.argsort(pair.other_rows, kind="stable") if side else rows[:0]
    others = pair.other_rows[order]
    for row, count in zip(rows[alone][firsts].tolist(), counts.tolist(), strict=True):
        topic = f"only {pair.diff.sides[side]} called {_call_text(run, row)}"
        message = topic + (f", and {counted(count - 1, 'call')} after it" if count > 1 else "")
        if not side:
            pair.report("calls", row, message, topic)
            continue
        divergence = Divergence("calls", None, message, topic, source=run.trace.source(row))
        divergence.other_call = run.calls.value("number", row)
        if len(order):
            following = min(int(np.searchsorted(others, row)), len(order) - 1)
            divergence.call = pair.first.calls.value("number", pair.rows[order[following]])
        pair.diff.divergences.append(divergence)


def _partner_ids(pair: AlignedRuns, kind: str) -> HandleIds:
    """For each handle of the first run, the one that the paired call made in the second, or 0."""
    making = pair.indices_where(lambda op: kind in op.created or op.name == "clone_graph")
    partners = np.zeros(len(pair.first.trace.handles[kind]), np.int32)
    ids, other_ids = pair.columns(kind, making)
    partners[ids] = other_ids
    partners[0] = 0
    return partners


def _compare_handles(pair: AlignedRuns, partners_of: dict[str, HandleIds]) -> None:
    run, (one, other) = pair.first, pair.diff.sides
    uses = pair.indices_where(
        lambda op: op.verb == "set" or op.has(_USES_GRAPHS) or op.name == "launch_graph"
    )
    for kind, partners in partners_of.items():
        ids, other_ids = pair.columns(kind, uses)
        differ = np.flatnonzero((partners[ids] != 0) & (partners[ids] != other_ids))
        if len(differ):
            differ = differ[np.isin(other_ids[differ], partners[partners != 0])]
        rows = pair.rows[uses[differ]]
        topics = [f"{function_name(run, row)} takes another {kind}" for row in rows.tolist()]
        labels = (
            map(cache(partial(handle_label, each.trace, kind)), own[differ].tolist())
            for each, own in ((run, ids), (pair.second, other_ids))
        )
        messages = (
            f"{topic}: {left} in {one}, and {right} in {other}"
            for topic, left, right in zip(topics, *labels, strict=True)
        )
        pair.report_each("arguments", rows, messages, topics)


def _numbers_text(run: Run, nodes: NodeIds) -> str:
    numbers = sorted(run.nodes.number[nodes].tolist())
    listed = ", ".join(map(str, numbers[:_NODES_SHOWN]))
    if len(numbers) > _NODES_SHOWN:
        listed += f" and {len(numbers) - _NODES_SHOWN:,} more"
    return f"{'nodes' if len(numbers) > 1 else 'node'} {listed}" if numbers else "nothing"


def _compare_topology(pair: AlignedRuns, partners: NodeIds) -> None:
    """Compares the edges of each node whose neighbours all have partners in the other run."""
    first, second, (one, other) = pair.first, pair.second, pair.diff.sides
    has_partner = np.zeros(len(second.trace.handles["node"]), bool)
    has_partner[partners[partners != 0]] = True
    for name, batch in product(("dependencies", "dependents"), batch_slices(len(pair.rows))):
        if not first.calls.has(name) and not second.calls.has(name):
            continue
        rows, other_rows = pair.rows[batch], pair.other_rows[batch]
        listing = first.calls.lengths_at(name, rows) + second.calls.lengths_at(name, other_rows) > 0
        listing &= np.logical_and(*(each == 0 for each in pair.columns("result", batch)))
        rows, other_rows = rows[listing], other_rows[listing]
        lists, other_lists = (
            first.calls.lists_at(name, rows),
            second.calls.lists_at(name, other_rows),
        )
        unpaired = list_sums((partners[lists.items] == 0).astype(np.uint64), lists.offsets)
        unpaired += list_sums(
            (~has_partner[other_lists.items]).astype(np.uint64), other_lists.offsets
        )
        left = list_sums(hash_rows(partners[lists.items]), lists.offsets)
        right = list_sums(hash_rows(other_lists.items), other_lists.offsets)
        if not len(indices := np.flatnonzero((left != right) & (unpaired == 0))):
            continue
        rows, messages = rows[indices], []
        labels, nodes = work_labels(first.trace, rows), first.calls.at("node", rows)
        named = call_subjects(first, rows, labels)
        for index, subject, node in zip(indices.tolist(), named, nodes, strict=True):
            texts = _numbers_text(first, lists[index]), _numbers_text(second, other_lists[index])
            verb = "waits for" if node else "names"
            messages.append(f"{subject} {verb} {texts[0]} in {one}, and {texts[1]} in {other}")
        pair.report_each("topology", rows, messages, (f"{each} has other edges" for each in labels))


def _note_skipped_calls(pair: AlignedRuns, sides: tuple[CallMasks, CallMasks]) -> None:
    if pair.first.vendor != pair.second.vendor:
        others = [np.count_nonzero(~side.counted & ~side.library) for side in sides]
        pair.diff.notes.append(
            f"set-up and waiting differ between vendors, and were not compared ({others[0]:,} "
            f"calls on {pair.diff.sides[0]}, {others[1]:,} on {pair.diff.sides[1]})"
        )
    for name, side in zip(pair.diff.sides, sides, strict=True):
        if count := int(np.count_nonzero(side.library)):
            pair.diff.notes.append(f"not compared: {counted(count, 'library kernel')} on {name}")
    traces = pair.first.trace, pair.second.trace
    if all(each.definitions.snapshots for each in traces) and not all(map(has_values, traces)):
        pair.diff.notes.append(
            "the recorded memory of separate runs was not compared: see `bisect`"
        )


def pair_separate_runs(first: Run, second: Run) -> AlignedRuns:
    """Lines the runs up, and reports all differences except those in the results of calls."""
    sides = call_masks(first, second), call_masks(second, first)
    pair = AlignedRuns(first, second, *align_runs((first, second), sides), same_ids=False)
    if not _are_related(pair, sides):
        pair.diff.unrelated = True
        shared, counts = len(pair.rows), [len(run.calls) for run in (first, second)]
        message = (
            "the traces are of unrelated programs: "
            f"{shared:,} of their {counts[0]:,} and {counts[1]:,} calls line up"
        )
        pair.diff.divergences.append(Divergence("calls", None, message, message))
        return pair
    for side, masks in enumerate(sides):
        _report_missing_calls(pair, side, masks)
    partners = {kind: _partner_ids(pair, kind) for kind in ("executable", "graph", "node")}
    _compare_topology(pair, partners["node"])
    _compare_handles(pair, partners)
    parameters = ParameterComparer(pair)
    parameters.compare_fields()
    parameters.compare_addresses()
    parameters.compare_arguments()
    report_lost_alignment(pair, sides)
    _note_skipped_calls(pair, sides)
    return pair
