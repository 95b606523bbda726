"""Host time that goes into refusals and instantiations, step after step."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Evidence, Finding, cite, finding
from graphreel.analysis.updates.applied_changes import AppliedChanges, call_sites
from graphreel.analysis.updates.evidence import cite_remarks, refusal_causes
from graphreel.analysis.updates.history import UpdateHistory
from graphreel.analysis.updates.wording import listed
from graphreel.format.array_types import (
    CallRows,
    Mask,
)
from graphreel.model.arrays import (
    NEVER,
    NONE,
    Timeline,
    distinct,
    factorize,
    find_sorted,
    indices_by_key,
    take_or,
)
from graphreel.model.run import Run
from graphreel.text import counted, duration_text

FEWEST_REFUSALS = 5
FEWEST_INSTANTIATIONS = 10
MOST_LAUNCHES_OF_A_THROWAWAY = 2
FEWEST_NODE_UPDATES_A_LAUNCH = 10
_FEWEST_LAUNCHES = 10
_CASES_SHOWN = 3
_CHANGES_SHOWN = 4
_SAMPLE = 1000


def _by_site(run: Run, rows: CallRows, fewest: int) -> Iterator[CallRows]:
    """The rows of each source line that has enough of them, the most frequent first."""
    if len(rows) >= fewest:
        members = indices_by_key(factorize(run.derived(call_sites)[rows])[1], 0)
        for site in np.argsort(-members.lengths, kind="stable").tolist():
            if len(members[site]) >= fewest:
                yield rows[members[site]]


def _time(run: Run, rows: CallRows) -> str:
    lost = int(
        run.calls.at("duration", distinct(rows[(rows >= 0) & (rows != NEVER)])).sum(dtype=float)
    )
    whole = run.trace.header.totals.duration
    share = f" ({lost / whole:.0%} of the run)" if whole >= lost >= whole / 100 > 0 else ""
    return duration_text(lost) + share


def _replacements(run: Run, refusals: CallRows) -> CallRows:
    """The instantiation of each refused graph, as a row, or NONE."""
    versions = run.exec_versions
    made = versions.row[versions.is_instantiation]
    return take_or(
        made,
        Timeline(versions.graph[versions.is_instantiation], made).next(
            run.calls.at("graph", refusals), refusals
        ),
    )


def _shapes(run: Run, refusals: CallRows) -> str:
    entries = find_sorted(run.exec_versions.row, refusals)
    versions = run.exec_versions.graph_versions
    old, new = (
        versions.topology[each[entries[entries >= 0]]]
        for each in (run.exec_versions.instantiated_version, run.exec_versions.graph_version)
    )
    shapes = distinct(np.concatenate([old, new]))
    if len(shapes) < 2:
        return ""
    sizes = listed([f"{size:,}" for size in distinct(versions.nodes.lengths[shapes]).tolist()])
    verb = "alternates between" if len(shapes) == 2 and len(distinct(new)) == 2 else "takes"
    return f"the graph {verb} {len(shapes):,} shapes, of {sizes} nodes"


def _changing(run: Run, chosen: Mask) -> list[Evidence]:
    """What some accepted updates change most often, going by the first of them."""
    sample = np.flatnonzero(chosen)[:_SAMPLE]
    groups = np.full(len(chosen), NONE)
    groups[sample] = 0
    changes = AppliedChanges(run, run.executables.updates[sample]).changes(groups, 1)[0]
    frequent = sorted(changes, key=lambda change: -change.updates)[:_CHANGES_SHOWN]
    among = f" of the first {_SAMPLE:,}" if len(sample) < chosen.sum() else ""
    lines = []
    for change in (each for each in changes if each in frequent):
        nodes = counted(change.nodes, f"{change.subject} node")
        scope = f" ({change.scope})" if change.scope else ""
        text = f"{change.aspect} of {nodes}{scope}, in {counted(change.updates, 'update')}{among}"
        lines.append(cite(run.trace, "changing", change.row, text))
    return lines


@check("update-churn")
def repeated_refusals(run: Run) -> Iterator[Finding]:
    calls, rows = run.calls, run.executables.updates
    for refusals in _by_site(run, rows[calls["result"][rows] > 0], FEWEST_REFUSALS):
        history, sites, first = (
            run.derived(UpdateHistory),
            run.derived(call_sites),
            int(refusals[0]),
        )
        at_site = sites[rows] == sites[first]
        total = int(at_site.sum())
        evidence = [cite(run.trace, "refused", first, _shapes(run, refusals))]
        for group in history.groups(at_site & history.refused, _CASES_SHOWN, changes=False):
            role = "once" if len(group.rows) == 1 else f"{len(group.rows):,} times"
            evidence += cite_remarks(
                run, role, refusal_causes(group.explanation), int(group.rows[0])
            )
        made = _replacements(run, refusals)
        if len(instantiations := distinct(made[made >= 0])):
            text = counted(len(instantiations), "instantiation")
            evidence.append(cite(run.trace, "instantiated", int(instantiations[0]), text))
        destroyed = run.executables.destroyed[calls.at("executable", refusals[made >= 0])]
        lost = _time(run, np.concatenate([refusals, made, destroyed]))
        yield finding(
            "update-churn",
            f"{len(refusals):,} of {total:,} updates were refused, which cost {lost}",
            evidence + _changing(run, at_site & history.accepted),
            help="keep an executable for each shape, or one shape with the spare nodes disabled",
            severity="warning" if 2 * len(refusals) > total else "note",
        )


@check("update-churn")
def repeated_instantiations(run: Run) -> Iterator[Finding]:
    """Executables that are launched once or twice and destroyed, where no update was tried."""
    calls, executables = run.calls, run.executables
    exec_ids = np.flatnonzero((executables.instantiated >= 0) & (executables.destroyed != NEVER))
    if len(exec_ids) < FEWEST_INSTANTIATIONS:
        return
    launches = np.bincount(run.launches.executable, minlength=len(executables))[exec_ids]
    rows = np.sort(
        executables.instantiated[
            exec_ids[(launches > 0) & (launches <= MOST_LAUNCHES_OF_A_THROWAWAY)]
        ]
    )
    refusals = executables.updates[calls["result"][executables.updates] > 0]
    for made in _by_site(
        run, rows[~np.isin(rows, _replacements(run, refusals))], FEWEST_INSTANTIATIONS
    ):
        destroyed = executables.destroyed[calls.at("executable", made)]
        # Those that a program keeps until it ends are a cache, however little this run used it.
        if 2 * np.count_nonzero(destroyed < made[-1]) < len(made):
            continue
        versions = run.exec_versions
        shapes = len(
            distinct(
                versions.graph_versions.topology[
                    versions.graph_version[find_sorted(versions.row, made)]
                ]
            )
        )
        lost = _time(run, np.concatenate([made, destroyed]))
        detail = "always with the same shape" if shapes == 1 else f"with {shapes:,} shapes"
        yield finding(
            "update-churn",
            f"{len(made):,} executables were made for one or two launches each, which took {lost}",
            [
                cite(run.trace, "instantiated", int(made[0]), detail),
                cite(run.trace, "destroyed", int(destroyed[0])),
            ],
            help="keep the executable, and update it from each new graph of its shape",
            severity="note",
        )


@check("update-churn")
def many_node_updates(run: Run) -> Iterator[Finding]:
    calls, executables = run.calls, run.executables
    exec_ids = calls.at("executable", executables.updates)
    per_node = executables.is_accepted & (calls.at("node", executables.updates) != 0)
    updates = np.bincount(exec_ids[per_node], minlength=len(executables))
    launches = np.bincount(run.launches.executable, minlength=len(executables))
    busy = (launches >= _FEWEST_LAUNCHES) & (updates >= FEWEST_NODE_UPDATES_A_LAUNCH * launches)
    if busy.any():
        chosen = per_node & busy[exec_ids]
        rows, each = executables.updates[chosen], updates[busy].sum() / launches[busy].sum()
        yield finding(
            "update-churn",
            f"about {each:,.0f} nodes are updated for each launch, which took {_time(run, rows)}",
            [
                cite(run.trace, "updated", int(rows[0]), counted(len(rows), "update")),
                *_changing(run, chosen),
            ],
            help="keep what changes at fixed addresses, so that the nodes can stay as they are",
            severity="note",
        )
