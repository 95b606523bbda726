"""A way back as a finding: what differs first, why, and what to do."""

from collections.abc import Iterator
from typing import Literal

import numpy as np

from graphreel.analysis.compare.evidence import CauseEvidence
from graphreel.analysis.compare.results import CauseKind
from graphreel.analysis.compare.run_pair import REFERENCE, TRACE
from graphreel.analysis.compare.way_back import WayBack
from graphreel.analysis.compare.wording import Wording, node_of, time_text, work_name
from graphreel.analysis.compare.work import DOWNLOAD
from graphreel.analysis.findings import Evidence, Finding, Severity, finding
from graphreel.model.arrays import NONE
from graphreel.model.scopes import module_text

Judgement = Literal[
    "fault", "inputs", "random", "undecided", "unseen", "rounding", "atomics", "amplified", "jump"
]

_HELP: dict[CauseKind, str] = {
    "frozen-value": "a graph keeps the values and sizes of its capture; put this one in a tensor "
    "and fill that before each launch, or capture a graph for each value",
    "other-argument": "find out why the two runs pass different values here",
    "other-kernels": "a graph keeps the branches that its capture took, and runs no host code; "
    "capture a graph for each branch, or choose on the device",
    "padding": "set the padding before each launch, to values that cannot reach a real row",
    "uninitialized": "write all of this buffer before it is read; work that is captured does not "
    "run until its graph is launched",
    "not-refreshed": "write this buffer before each launch, or capture that write in the graph",
    "rebound-tensor": "a graph keeps the addresses of its capture; write new values into the old "
    "buffer, with copy_() or out=, or capture again",
    "stale-pointer": "keep this buffer alive while the graph is in use, and update it in place",
    "overwritten": "restore the state after a warm-up, and copy a graph's output before the next "
    "launch in its memory pool",
    "host-source": "a copy node reads its host buffer at each launch, not at the capture; keep the "
    "buffer alive and up to date, in pinned memory",
    "other-rank": "record every rank into a folder, and compare the two folders",
    "unobserved": "to look inside that launch, choose it for --values; if its graph cannot be "
    "probed, record it with --memory and run `graphreel bisect`",
    "unknown": "the kernel may read memory that its arguments do not show, or have a race; record "
    "this launch with --memory, and run `graphreel bisect --races`",
    "inputs": "the host code that prepares this upload depends on the mode, or changes the host "
    "buffer before the copy has run",
    "random": "a warm-up and a capture draw random numbers too; set the seed again after them",
}
_NOT_FAULTS: dict[Judgement, tuple[str, Severity, str, str]] = {
    "inputs": (
        "inputs-differ",
        "warning",
        "the runs got different inputs",
        "give both runs the same inputs and seeds; if two eager runs agree here, the host code "
        "depends on the mode",
    ),
    "random": (
        "not-repeatable",
        "warning",
        "the runs draw different random numbers",
        "set the same seed in both runs, and set it again after the warm-up and the capture",
    ),
    "undecided": (
        "not-repeatable",
        "warning",
        "the same kernel gives other results on the same inputs",
        "it may depend on the order of atomics, or on memory that its arguments do not show; "
        "compare two eager runs to see whether the program repeats itself",
    ),
    "unseen": (
        "graph-differs",
        "warning",
        "a launch without fingerprints runs other kernels, so this may be a fault or rounding",
        _HELP["unobserved"],
    ),
    "jump": (
        "graph-differs",
        "warning",
        "the runs part suddenly, by more than their rounding explains",
        _HELP["unknown"],
    ),
    "rounding": ("rounding", "note", "the runs round differently", ""),
    "atomics": ("rounding", "note", "a kernel does not add in the same order each time", ""),
    "amplified": (
        "rounding",
        "note",
        "rounding changes a result, such as a chosen token",
        "to compare past this point, feed both runs the same tokens, or make them use the same "
        "kernels and batch sizes",
    ),
}


def _captured(words: Wording, work: int) -> Iterator[Evidence]:
    run = words.runs.trace.run
    graph = run.nodes.graph[node_of(words.runs.trace, work)]
    if graph and len(captures := np.flatnonzero(run.captures.graph == graph)):
        yield words.cite_row(TRACE, "captured", int(run.captures.begin[captures[0]]), "")


def _where_text(words: Wording, work: int) -> str:
    trace = words.runs.trace
    scope, row = trace.scope(work), int(trace.param_row[work])
    module = module_text(scope)
    where = f"{module} ({scope.op})" if module and scope.op else trace.facts.scope_text(row)
    # The children of a Sequential have numbers for names.
    where = f"module {where}" if module.isdigit() else where
    return f"in {where}" if where else f"at {work_name(trace, work)}"


def _output_text(words: Wording, way: WayBack) -> str:
    trace, step = words.runs.trace, way.origin
    if step.trace_record == NONE:
        when = time_text(trace, way.steps[-2].trace_work, looks_back=True)
        return f"the likely cause: it has no fingerprints, but a result {when} differs"
    noun = "data" if trace.kind[step.trace_work] == DOWNLOAD else "output"
    tensor = words.tensor_text(TRACE, step.trace_record, step.trace_work)
    return f"{noun} {tensor}: {words.difference_text(step)}"


def cause_finding(words: Wording, way: WayBack, judgement: Judgement) -> Finding:
    trace, step = words.runs.trace, way.origin
    work, scope = step.trace_work, trace.scope(step.trace_work)
    where, when = _where_text(words, work), time_text(trace, work, looks_back=True)
    if judgement == "fault":
        code = "graph-differs"
        severity: Severity = "error"
        subject = f"launch {trace.launch[work]:,}" if trace.launch[work] else f"eager work {when}"
        message = f"{subject} is the first that differs from {words.names[REFERENCE]}, {where}"
        advice = f"{_HELP[way.cause.kind]} [{way.cause.kind}]"
    else:
        code, severity, what, advice = _NOT_FAULTS[judgement]
        message = f"{what}, first {when}, {where}"
    role = "node" if trace.launch[work] else "work"
    evidence = [
        words.cite(TRACE, role, work, f"{work_name(trace, work)}, {_output_text(words, way)}"),
        *CauseEvidence(words, step, way.cause).lines(),
        *(_captured(words, work) if judgement == "fault" else ()),
    ]
    launch, module = trace.launches_until(work) or None, module_text(scope)
    return finding(
        code, message, evidence, advice, severity, launch=launch, module=module, op=scope.op
    )
