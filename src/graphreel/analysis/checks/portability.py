"""What the other vendor will refuse, mishandle or cannot express."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Evidence, Finding, cite, finding
from graphreel.analysis.updates.evidence import by_case, cite_remarks
from graphreel.analysis.updates.explanation import verdict_text
from graphreel.analysis.updates.history import UpdateHistory
from graphreel.analysis.updates.predict_batch import predict_batch
from graphreel.analysis.updates.rules import HIP_NODE_ATTRIBUTES
from graphreel.analysis.updates.verdict import RESULTS, RULES_OF, UpdateResult
from graphreel.format.array_types import Array
from graphreel.model.arrays import Timeline, distinct, factorize, pack_pair, take_or
from graphreel.model.kernels import is_library_kernel
from graphreel.model.nodes import field_at, successful_rows
from graphreel.model.run import Run
from graphreel.spec import Vendor
from graphreel.spec.enums import INSTANTIATE_FLAGS
from graphreel.text import counted

_CASES_SHOWN = 3
# In a capture these become edges or nodes, or only tune how NVIDIA's GPUs place a kernel.
_HARMLESS_ATTRIBUTES = ("PROGRAMMATIC_STREAM_SERIALIZATION", "CLUSTER_SCHEDULING_POLICY_PREFERENCE")


def _other(run: Run) -> Vendor:
    return "hip" if run.vendor == "cuda" else "cuda"


def _own(run: Run, rows: Array) -> Array:
    """Without the calls of libraries and frameworks, which do otherwise on the other vendor."""
    trace = run.trace
    first, alike = factorize(pack_pair(run.calls.at("stack", rows), run.calls.at("kernel", rows)))

    def is_own(row: int) -> bool:
        in_framework = any(f.file.endswith(".py") and not f.own for f in trace.stack(row)[:1])
        return not in_framework and not is_library_kernel(
            trace.definitions.kernels[run.calls.at("kernel", row)]
        )

    return np.compress(np.array([is_own(row) for row in rows[first].tolist()], bool)[alike], rows)


def _lacking_in_hip(run: Run) -> Iterator[tuple[str, Array]]:
    calls = run.calls
    yield "a conditional node", successful_rows(calls, "add_conditional_node")
    yield "a capture into a graph's existing nodes", successful_rows(calls, "begin_recapture")
    if calls.has("edge_data") and (data := calls.lists("edge_data")).items.any():
        yield (
            "an edge with edge data, such as a programmatic one",
            distinct(data.owners[data.items != 0]),
        )
    for name in run.attributes.names:
        if name not in (*HIP_NODE_ATTRIBUTES, *_HARMLESS_ATTRIBUTES):
            yield f"a kernel node with the attribute {name}", run.attributes.setters(name)
    made = successful_rows(calls, "instantiate")
    for flag in "DEVICE_LAUNCH", "UPLOAD":
        flagged = calls.at("instantiate_flags", made) & INSTANTIATE_FLAGS[flag] != 0
        yield f"an instantiation with the flag {flag}", made[flagged]


def _lacking_in_cuda(run: Run) -> Iterator[tuple[str, Array]]:
    calls = run.calls
    waits, records = successful_rows(calls, "wait_event"), successful_rows(calls, "record_event")
    waits = waits[(calls.at("capture", waits) != 0) & (calls.at("external", waits) == 0)]
    recorded = take_or(
        records,
        Timeline(calls.at("event", records), records).latest(calls.at("event", waits), waits),
    )
    outside = (recorded >= 0) & (field_at(calls, "capture", recorded) == 0)
    yield (
        "a capture that waits for an event from outside it, which CUDA invalidates",
        waits[outside],
    )


@check("portability")
def inexpressible(run: Run) -> Iterator[Finding]:
    lacking = _lacking_in_hip(run) if run.vendor == "cuda" else _lacking_in_cuda(run)
    evidence = [
        cite(
            run.trace,
            "uses",
            int(rows[0]),
            what + (f"; and {len(rows) - 1:,} more" if len(rows) > 1 else ""),
            run.calls.at("node", rows[0]),
        )
        for what, every in lacking
        if len(rows := _own(run, every))
    ]
    if evidence:
        other = RULES_OF[_other(run)]
        yield finding(
            "portability",
            f"{other} cannot express {counted(len(evidence), 'thing')} that these graphs use",
            sorted(evidence, key=lambda line: line.call),
            help="this matters only if the program is to run on both vendors' GPUs",
            severity="note",
        )


def _examples(run: Run, updates: Array) -> Iterator[Evidence]:
    cases = sorted(by_case(run, updates), key=len, reverse=True)
    for places in sorted(cases[:_CASES_SHOWN], key=lambda each: int(each[0])):
        explanation = run.derived(UpdateHistory).explanation(int(updates[places[0]]))
        verdict, row = explanation.predicted[_other(run)], explanation.row
        text = (
            f"{explanation.result} here, {verdict_text(verdict.result, verdict.error_node)} there"
        )
        if explanation.result == verdict.result:
            text = ""
        yield cite(
            run.trace,
            "updated",
            row,
            text + (f"; {len(places):,} times" if len(places) > 1 else ""),
        )
        remarks = verdict.hazards if verdict.result == UpdateResult.SUCCESS else verdict.objections
        yield from cite_remarks(run, "because", remarks or explanation.reasons, row)


@check("portability")
def other_verdicts(run: Run) -> Iterator[Finding]:
    if not len(rows := run.executables.updates):
        return
    predicted, other = predict_batch(run, _other(run)), RULES_OF[_other(run)]
    crashes, inexpressible = (
        predicted.result == RESULTS.index(each)
        for each in (UpdateResult.CRASH, UpdateResult.UNSUPPORTED)
    )
    refuses = (run.calls["result"][rows] == 0) & (predicted.result != 0) & ~crashes & ~inexpressible
    for mask, verb, advice in (
        (crashes, "crash on {}", "instantiate these graphs anew, without trying an update"),
        (
            predicted.has_hazards,
            "accept {}, and leave parts unapplied",
            "instantiate these graphs anew",
        ),
        (
            refuses,
            "refuse {} that succeeded here",
            "instantiate the graph anew whenever an update is refused",
        ),
    ):
        if len(updates := np.flatnonzero(mask)):
            yield finding(
                "portability",
                f"{other} is predicted to {verb.format(counted(len(updates), 'update'))}",
                list(_examples(run, updates)),
                help=f"on {other.split()[0]}, {advice}",
                severity="note",
            )
