"""Findings about a node that faults, hangs or crashes the runtime."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.evidence_text import cite_allocation, launched_text
from graphreel.analysis.findings import Evidence, Finding, Severity, cite, finding
from graphreel.analysis.values.findings import node_finding
from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.format.values import StepFailure
from graphreel.model.allocations import Allocations
from graphreel.model.pointers import find_pointers, may_be_padding, pointer_label

_STAGES = {
    "repeat": " when the launch is replayed a second time",
    "races": " in another order that the graph allows",
    "hidden races": " in another order that the graph allows",
}


def _freed_lines(stepped: SteppedLaunch, step: int) -> Iterator[Evidence]:
    run, row = stepped.run, stepped.row(step)
    allocations, found = run.derived(Allocations), find_pointers(run, np.array([row]))
    freed = allocations.freed[allocations.segment[found.allocation]]
    for index in np.flatnonzero((freed < stepped.launch_row) & ~may_be_padding(run, found))[:1]:
        what = pointer_label(run.trace, row, int(found.arg_offset[index]))
        yield cite(run.trace, "freed", freed[index], f"its {what} points into this memory")
        yield cite_allocation(run, int(found.allocation[index]))


def stop_finding(stepped: SteppedLaunch, stop: StepFailure, is_other_code: bool = False) -> Finding:
    """`is_other_code` says that the kernels are not those that were recorded."""
    step, when = stop.step, _STAGES.get(stop.stage, "")
    node = f"{stepped.label(step)} of {launched_text(stepped.run, stepped.launch_row)}"
    causes = list(_freed_lines(stepped, step))
    evidence = [stepped.cite(step, ""), *causes, stepped.cite_launch()]
    if stop.kind == "hang":
        advice = "it may wait for the host or for a parallel node; if it is slow, raise --timeout"
        message = f"{node} hangs{when}: {stop.detail}"
        return node_finding(stepped, step, "hang", message, evidence, advice)
    if stop.kind == "crash":
        message = f"the runtime crashed in {stepped.label(step)}{when} ({stop.detail})"
        return node_finding(stepped, step, "crash", message, evidence)
    severity: Severity = "error"
    if causes:
        advice = "keep the buffer alive for as long as the graph, or update the node before launch"
    elif stop.stage == "races":
        advice = "it needs the work of a node that it has no edge from"
    elif is_other_code or not any(each.after for each in stepped.values.regions):
        advice = "run compute-sanitizer on this kernel to find the instruction"
    else:
        severity = "warning"
        advice = (
            "the launch did not fault in the recording, so the node reads out of bounds, or uses "
            "memory that is not recorded, such as memory from `malloc` in an earlier kernel"
        )
    message = f"{node} faults{when}: {stop.detail}"
    return node_finding(stepped, step, "device-fault", message, evidence, advice, severity)


def freed_findings(stepped: SteppedLaunch) -> Iterator[Finding]:
    """For a recorded fault that the replay did not meet. A copy into freed memory is never made."""
    for step, own in enumerate(stepped.values.steps):
        if own.outcome != "ran" and (lines := [*_freed_lines(stepped, step)]):
            message = f"{stepped.label(step)} uses memory that was freed, so it was not replayed"
            evidence = [stepped.cite(step, ""), *lines]
            yield node_finding(stepped, step, "device-fault", message, evidence)
            return
    yield finding(
        "device-fault",
        "the launch faulted in the recording, and no node does in the replay",
        [stepped.cite_launch()],
        "the fault may need other inputs, or be in other work, which `graphreel check` lists",
        launch=stepped.number,
    )
