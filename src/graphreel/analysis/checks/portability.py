"""What the other vendor, or another release of HIP, will refuse, mishandle or cannot express."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Evidence, Finding, cite, finding
from graphreel.analysis.updates.evidence import by_case, cite_remarks
from graphreel.analysis.updates.explanation import rules_in_use, verdict_text
from graphreel.analysis.updates.history import UpdateHistory
from graphreel.analysis.updates.predict_batch import predict_batch
from graphreel.analysis.updates.verdict import RESULTS, UpdateResult
from graphreel.format.array_types import CallRows, Indices
from graphreel.model.arrays import Timeline, distinct, factorize, pack_pair, take_or
from graphreel.model.guesses import is_library_kernel
from graphreel.model.nodes import field_at, successful_rows
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS
from graphreel.spec.enums import INSTANTIATE_FLAGS
from graphreel.spec.releases import Feature, ReleaseRules
from graphreel.text import counted

_CASES_SHOWN = 3
# In a capture these become edges or nodes, or only tune how NVIDIA's GPUs place a kernel.
_HARMLESS_ATTRIBUTES = ("PROGRAMMATIC_STREAM_SERIALIZATION", "CLUSTER_SCHEDULING_POLICY_PREFERENCE")


def is_about(found: Finding, rules: ReleaseRules) -> bool:
    """Each message of this check begins with the release that it is about."""
    return found.code == "portability" and found.message.startswith(f"{rules.name} ")


def _users_calls(run: Run, rows: CallRows) -> CallRows:
    """Without the calls of libraries and frameworks, which have other code for the other vendor."""
    trace = run.trace
    first, alike = factorize(pack_pair(run.calls.at("stack", rows), run.calls.at("kernel", rows)))

    def is_own(row: int) -> bool:
        in_framework = any(f.file.endswith(".py") and not f.own for f in trace.stack(row)[:1])
        return not in_framework and not is_library_kernel(
            trace.definitions.kernels[run.calls.at("kernel", row)]
        )

    return np.compress(np.array([is_own(row) for row in rows[first].tolist()], bool)[alike], rows)


def _waits_for_uncaptured_events(run: Run) -> CallRows:
    calls = run.calls
    waits, records = successful_rows(calls, "wait_event"), successful_rows(calls, "record_event")
    waits = waits[(calls.at("capture", waits) != 0) & (calls.at("external", waits) == 0)]
    timeline = Timeline(calls.at("event", records), records)
    recorded = take_or(records, timeline.latest(calls.at("event", waits), waits))
    return np.compress((recorded >= 0) & (field_at(calls, "capture", recorded) == 0), waits)


def _uses(run: Run, feature: Feature) -> CallRows:
    calls = run.calls
    made = successful_rows(calls, "instantiate")
    flags = calls.at("instantiate_flags", made)
    match feature:
        case Feature.CONDITIONAL_NODES:
            return successful_rows(calls, "add_conditional_node")
        case Feature.RECAPTURE:
            return successful_rows(calls, "begin_recapture")
        case Feature.MEMORY_OP_NODES:
            rows = successful_rows(
                calls, *(op.name for op in OPERATIONS if op.kind == "memory_ops")
            )
            return np.compress(calls.at("node", rows) != 0, rows)
        case Feature.EDGE_DATA if calls.has("edge_data"):
            data = calls.lists("edge_data")
            return distinct(data.owners[data.items != 0]) if data.items.any() else made[:0]
        case Feature.DEVICE_LAUNCH:
            return np.compress(flags & INSTANTIATE_FLAGS["DEVICE_LAUNCH"] != 0, made)
        case Feature.COMBINED_INSTANTIATE_FLAGS:
            return np.compress(flags & (flags - 1) != 0, made)
        case Feature.WAIT_FOR_UNCAPTURED_EVENT:
            return _waits_for_uncaptured_events(run)
    return made[:0]


def _lacking(run: Run, rules: ReleaseRules) -> Iterator[tuple[str, CallRows]]:
    for feature in sorted(rules.lacks - run.rules.lacks):
        yield feature, _uses(run, feature)
    for name in run.attributes.names:
        if not rules.has_node_attribute(name) and name not in _HARMLESS_ATTRIBUTES:
            yield f"a kernel node with the attribute {name}", run.attributes.setters(name)


def _inexpressible(run: Run, rules: ReleaseRules) -> Iterator[Finding]:
    evidence = []
    for what, every in _lacking(run, rules):
        if len(rows := _users_calls(run, every)):
            text = f"{what}; and {len(rows) - 1:,} more" if len(rows) > 1 else str(what)
            evidence.append(cite(run.trace, "uses", rows[0], text, run.calls.at("node", rows[0])))
    if evidence:
        yield finding(
            "portability",
            f"{rules.name} cannot express {counted(len(evidence), 'thing')} that these graphs use",
            sorted(evidence, key=lambda line: line.call),
            help=f"this matters only if the program must also run on {rules.name}",
            severity="note",
        )


def _examples(run: Run, updates: Indices, rules: ReleaseRules) -> Iterator[Evidence]:
    cases = sorted(by_case(run, updates), key=len, reverse=True)
    for indices in sorted(cases[:_CASES_SHOWN], key=lambda each: int(each[0])):
        explanation = run.derived(UpdateHistory).explanation(int(updates[indices[0]]))
        verdict, row, parts = explanation.predicted[rules.vendor], explanation.row, []
        if explanation.result != verdict.result:
            there = verdict_text(verdict.result, verdict.error_node)
            parts.append(f"{explanation.result} here, {there} there")
        if len(indices) > 1:
            parts.append(f"{len(indices):,} times")
        yield cite(run.trace, "updated", row, "; ".join(parts))
        remarks = verdict.hazards if verdict.result == UpdateResult.SUCCESS else verdict.objections
        yield from cite_remarks(run, "because", remarks or explanation.reasons, row)


def _other_verdicts(run: Run, rules: ReleaseRules) -> Iterator[Finding]:
    if not len(rows := run.executables.updates):
        return
    predicted = predict_batch(run, rules)
    crashes, inexpressible = (
        predicted.result == RESULTS.index(each)
        for each in (UpdateResult.CRASH, UpdateResult.UNSUPPORTED)
    )
    refuses = (run.calls["result"][rows] == 0) & (predicted.result != 0) & ~crashes & ~inexpressible
    again = "instantiate these graphs again"
    for mask, verb, advice in (
        (crashes, "crash on {}", f"{again}, without trying an update"),
        (predicted.has_hazards, "accept {}, and leave parts unapplied", again),
        (refuses, "refuse {} that succeeded here", f"{again} whenever an update is refused"),
    ):
        if len(updates := np.flatnonzero(mask)):
            yield finding(
                "portability",
                f"{rules.name} is predicted to {verb.format(counted(len(updates), 'update'))}",
                list(_examples(run, updates, rules)),
                help=f"on {rules.name}, {advice}",
                severity="note",
            )


@check("portability")
def other_runtimes(run: Run) -> Iterator[Finding]:
    for rules in rules_in_use(run)[1:]:
        yield from _inexpressible(run, rules)
        yield from _other_verdicts(run, rules)
