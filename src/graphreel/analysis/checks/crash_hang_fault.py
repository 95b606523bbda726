"""Runs that ended in a fault on the GPU, a crash or a hang."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from graphreel.analysis import evidence_text
from graphreel.analysis.checks.registry import check
from graphreel.analysis.faults.run_failure import (
    DEVICE_FAULTS,
    RunFailure,
    blamed_row,
    find_failure,
)
from graphreel.analysis.findings import Evidence, Finding, cite, finding
from graphreel.analysis.updates.evidence import cite_predicted_crash
from graphreel.format.array_types import Array
from graphreel.format.endings import signal_name
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NONE
from graphreel.model.kernels import split_arguments
from graphreel.model.labels import node_label, work_label
from graphreel.model.nodes import KIND_OF_OPERATION
from graphreel.model.pointers import find_pointers, is_whole_argument
from graphreel.model.run import Run
from graphreel.spec.enums import MEMORY_TYPE, NODE_KIND, RESULT
from graphreel.text import counted, duration_text

_SUSPECTS_SHOWN = 4
_MOST_EXAMINED = 2000
_WAITS = {
    "host": "a callback, which holds up its stream until it returns",
    "memory_ops": "can wait for a value",
    "wait_event": "waits for an event from outside the graph",
    "wait_semaphore": "waits for another program",
    "conditional": "can loop for ever",
}
_ADVICE = {
    "device-fault": "record with --memory and run `graphreel bisect` to learn which node it was",
    "crash": "check the arguments of the call in flight, and the host memory that nodes touch",
    "hang": "look for a flag, an event or a peer that this work waits for and that never comes",
}

_Reasons = Iterator[tuple[int, str]]


def _of_kind(run: Run, rows: Array, kind: str) -> list[int]:
    places: list[int] = np.flatnonzero(
        KIND_OF_OPERATION[run.calls["operation"][rows]] == NODE_KIND[kind]
    ).tolist()
    return places


def _bad_pointers(run: Run, rows: Array) -> _Reasons:
    calls, allocations = run.calls, run.derived(Allocations)
    found = find_pointers(run, rows, dead=True)
    for index in np.flatnonzero(
        (found.allocation == NONE) & is_whole_argument(run, found)
    ).tolist():
        reason = (
            f"{evidence_text.pointer_text(run, found, index)} points to memory that was "
            "not allocated then"
        )
        yield int(found.call_index[index]), reason
    for place in _of_kind(run, rows, "kernel"):
        kernel = run.trace.definitions.kernels[calls.at("kernel", rows[place])]
        for argument in split_arguments(kernel, calls.value("arguments", rows[place])):
            if not argument.type.endswith("*"):
                continue
            address = np.array([int.from_bytes(argument.content[:8], "little", signed=True)])
            if not address[0]:
                yield place, f"argument {argument.number} is null"
            elif not allocations.all_addresses.overlaps(address, address + 1)[0]:
                yield (
                    place,
                    f"argument {argument.number}, {argument.text}, is in no known allocation",
                )


def _host_work(run: Run, rows: Array) -> _Reasons:
    for place in _of_kind(run, rows, "host"):
        yield place, "runs the program's own code on the host"
    known = run.derived(Allocations).all_addresses
    for place, side in product(_of_kind(run, rows, "memcpy"), ("source", "destination")):
        address = run.calls.at(side, rows[place : place + 1]).astype(np.int64)
        is_device = run.calls.at(f"{side}_type", rows[place]) == MEMORY_TYPE["DEVICE"]
        if address[0] and not is_device and not known.overlaps(address, address + 1)[0]:
            yield place, f"its {side} is ordinary host memory, which must last as long as the copy"


def _waiters(run: Run, rows: Array) -> _Reasons:
    for kind, reason in _WAITS.items():
        yield from ((place, reason) for place in _of_kind(run, rows, kind))
    found = find_pointers(run, rows)
    on_host = run.derived(Allocations).on_host[found.allocation] & (found.arg_offset >= 0)
    for index in np.flatnonzero(on_host).tolist():
        reason = (
            f"{evidence_text.pointer_text(run, found, index)} is host memory, which it "
            "may be polling"
        )
        yield int(found.call_index[index]), reason
    for place in _of_kind(run, rows, "kernel"):
        if "ccl" in work_label(run.trace, int(rows[place])).lower():
            yield place, "a collective, which waits for its peers"


def _suspects(run: Run, failure: RunFailure, row: int) -> Iterator[Evidence]:
    """The nodes of the launch at `row`, and the eager work under way, that could have done it."""
    calls, executable = run.calls, int(run.calls.at("executable", row))
    eager = failure.unfinished[calls.at("executable", failure.unfinished) == 0][-_MOST_EXAMINED:]
    entries = np.zeros(0, np.int64)
    if (
        calls.operation(row).name == "launch_graph"
        and run.exec_versions.current(executable, row) >= 0
    ):
        entries = run.exec_nodes.at(executable, row)
        entries = entries[run.exec_nodes.enabled[entries]][:_MOST_EXAMINED]
    rows = np.append(run.exec_nodes.param_row[entries], eager)
    nodes = np.append(run.exec_nodes.node[entries], 0 * eager)
    reasons = dict(_host_work(run, rows)) if failure.code == "crash" else {}
    for place, reason in (_waiters if failure.code == "hang" else _bad_pointers)(run, rows):
        reasons.setdefault(place, reason)
    kernels = _of_kind(run, rows, "kernel")
    if not reasons and failure.code != "crash":
        reasons = dict.fromkeys(kernels, f"one of {counted(len(kernels), 'kernel')} under way")
    for place, reason in list(reasons.items())[:_SUSPECTS_SHOWN]:
        holder, node = int(rows[place]), int(nodes[place])
        label = node_label(run, node, holder) if node else evidence_text.work_text(run, holder)
        yield cite(run.trace, "suspect", holder, f"{label}: {reason}", node)


def _message(run: Run, failure: RunFailure, row: int) -> str:
    name = run.calls.operation(row).name
    what = (
        evidence_text.launched_text(run, row)
        if name == "launch_graph"
        else work_label(run.trace, row)
    )
    during = (
        f" while {what} was running" if row in failure.unfinished and row != failure.row else ""
    )
    if failure.code == "device-fault":
        fault = RESULT.name_of(int(run.calls["result"][failure.row]))
        return f"the GPU faulted with {fault}{during}"
    if failure.code == "hang":
        function = evidence_text.function_name(run, failure.row)
        return f"the program waited {duration_text(failure.waited)} in {function}{during}"
    where = (
        f"in {evidence_text.function_name(run, failure.row)}"
        if failure.row >= 0
        else "outside any GPU call"
    )
    return f"the program died of {signal_name(run.trace.header.ending.code)} {where}{during}"


@check("device-fault", "crash", "hang")
def bad_endings(run: Run) -> Iterator[Finding]:
    if not len(run.calls) or not (failure := run.derived(find_failure)):
        return
    calls, trace, row = run.calls, run.trace, blamed_row(run, failure)
    evidence = []
    if row in failure.unfinished and row != failure.row:
        others = len(failure.unfinished) - 1
        beside = f"; {counted(others, 'other call')} had not finished either" if others else ""
        evidence.append(cite(trace, "launched", row, evidence_text.work_text(run, row) + beside))
    elif row != failure.row:
        evidence.append(cite(trace, "last call", row, evidence_text.result_text(run, row)))
    if failure.row >= 0:
        echoes = np.count_nonzero(np.isin(calls["result"][failure.row + 1 :], DEVICE_FAULTS))
        detail = evidence_text.result_text(run, failure.row) + evidence_text.later_text(
            int(echoes), "call"
        )
        role = "reported" if failure.code == "device-fault" else "in flight"
        evidence.append(cite(trace, role, failure.row, detail))
    evidence += cite_predicted_crash(run, row)
    evidence += _suspects(run, failure, row)
    advice = _ADVICE[failure.code]
    if failure.code == "crash" and len(evidence) == 1 and failure.row < 0:
        advice = "no recorded call was in flight: a native debugger will show the host's stack"
    yield finding(failure.code, _message(run, failure, row), evidence, advice)
