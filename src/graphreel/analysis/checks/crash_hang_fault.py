"""Runs that ended in a fault on the GPU, a crash or a hang."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    function_name,
    later_text,
    launched_text,
    pointer_text,
    result_text,
    work_text,
)
from graphreel.analysis.faults.run_failure import RunFailure, blamed_row, find_failure
from graphreel.analysis.findings import Evidence, Finding, cite, finding
from graphreel.analysis.updates.evidence import cite_predicted_crash
from graphreel.format.array_types import CallRows
from graphreel.format.endings import signal_name
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NONE
from graphreel.model.guesses import is_collective
from graphreel.model.kernels import split_arguments
from graphreel.model.labels import node_label, work_label
from graphreel.model.nodes import KIND_OF_OPERATION
from graphreel.model.pointers import find_pointers, is_whole_argument
from graphreel.model.run import Run
from graphreel.spec.enums import DEVICE_FAULTS, MEMORY_TYPE, NODE_KIND, RESULT
from graphreel.text import counted, duration_text

_SUSPECTS_SHOWN = 4
_MOST_EAGER_SUSPECTS = 20_000
_WAITS = {
    "host": "a callback, which blocks its stream until it returns",
    "memory_ops": "can wait for a value",
    "wait_event": "waits for an event from outside the graph",
    "wait_semaphore": "waits for another program",
    "conditional": "can loop forever",
}
_ADVICE = {
    "device-fault": "record with --trigger fault, and `graphreel bisect` will name the node",
    "crash": "check the arguments of the call in flight, and the host memory that nodes touch",
    "hang": "look for a flag, an event or a peer that this work waits for and that never comes",
}

_Reasons = Iterator[tuple[int, str]]


def _of_kind(run: Run, rows: CallRows, kind: str) -> list[int]:
    indices: list[int] = np.flatnonzero(
        KIND_OF_OPERATION[run.calls["operation"][rows]] == NODE_KIND[kind]
    ).tolist()
    return indices


def _bad_pointers(run: Run, rows: CallRows) -> _Reasons:
    calls, allocations = run.calls, run.derived(Allocations)
    found = find_pointers(run, rows, dead=True)
    for index in np.flatnonzero(
        (found.allocation == NONE) & is_whole_argument(run, found)
    ).tolist():
        reason = f"{pointer_text(run, found, index)} points to memory that was not allocated then"
        yield int(found.call_index[index]), reason
    for index in _of_kind(run, rows, "kernel"):
        kernel = run.trace.definitions.kernels[calls.at("kernel", rows[index])]
        for argument in split_arguments(kernel, calls.value("arguments", rows[index])):
            if not argument.type.endswith("*"):
                continue
            address = np.array([int.from_bytes(argument.content[:8], "little", signed=True)])
            if not address[0]:
                yield index, f"argument {argument.number} is null"
            elif not allocations.all_addresses.overlaps(address, address + 1)[0]:
                yield (
                    index,
                    f"argument {argument.number}, {argument.text}, is in no known allocation",
                )


def _host_work(run: Run, rows: CallRows) -> _Reasons:
    for index in _of_kind(run, rows, "host"):
        yield index, "runs the program's own code on the host"
    known = run.derived(Allocations).all_addresses
    for index, side in product(_of_kind(run, rows, "memcpy"), ("source", "destination")):
        address = run.calls.at(side, rows[index : index + 1]).astype(np.int64)
        is_device = run.calls.at(f"{side}_type", rows[index]) == MEMORY_TYPE["DEVICE"]
        if address[0] and not is_device and not known.overlaps(address, address + 1)[0]:
            yield index, f"its {side} is pageable host memory, which must live as long as the copy"


def _waiters(run: Run, rows: CallRows) -> _Reasons:
    for kind, reason in _WAITS.items():
        yield from ((index, reason) for index in _of_kind(run, rows, kind))
    found = find_pointers(run, rows)
    on_host = run.derived(Allocations).on_host[found.allocation] & (found.arg_offset >= 0)
    for index in np.flatnonzero(on_host).tolist():
        reason = f"{pointer_text(run, found, index)} is host memory, which it may be polling"
        yield int(found.call_index[index]), reason
    for index in _of_kind(run, rows, "kernel"):
        if is_collective(run.trace.definitions.kernels[run.calls.at("kernel", rows[index])]):
            yield index, "a collective, which waits for its peers"


def _suspects(run: Run, failure: RunFailure, row: int) -> Iterator[Evidence]:
    """The nodes of the launch at `row`, and the unfinished eager work, that could have done it."""
    calls, history, executable = run.calls, run.exec_nodes, int(run.calls.at("executable", row))
    eager = failure.unfinished[calls.at("executable", failure.unfinished) == 0]
    if len(eager) > _MOST_EAGER_SUSPECTS:
        run.limits.report("suspects among the unfinished eager calls", _MOST_EAGER_SUSPECTS)
        eager = eager[-_MOST_EAGER_SUSPECTS:]
    entries = np.zeros(0, np.int64)
    if calls.operation(row).verb == "run" and run.exec_versions.current(executable, row) >= 0:
        entries = history.at(executable, row)
        entries = entries[history.enabled[entries]]
    rows = np.append(history.param_row[entries], eager)
    nodes = np.append(history.node[entries], np.zeros_like(eager))
    reasons = dict(_host_work(run, rows)) if failure.code == "crash" else {}
    for index, reason in (_waiters if failure.code == "hang" else _bad_pointers)(run, rows):
        reasons.setdefault(index, reason)
    kernels = _of_kind(run, rows, "kernel")
    if not reasons and failure.code != "crash":
        reasons = dict.fromkeys(kernels, f"one of {counted(len(kernels), 'unfinished kernel')}")
    elif (more := len(reasons) - _SUSPECTS_SHOWN) > 0:
        reasons[list(reasons)[_SUSPECTS_SHOWN - 1]] += f"; and {counted(more, 'more suspect')}"
    for index, reason in list(reasons.items())[:_SUSPECTS_SHOWN]:
        param_row, node = int(rows[index]), int(nodes[index])
        label = node_label(run, node, param_row) if node else work_text(run, param_row)
        yield cite(run.trace, "suspect", param_row, f"{label}: {reason}", node)


def _message(run: Run, failure: RunFailure, row: int) -> str:
    name = run.calls.operation(row).name
    what = launched_text(run, row) if name == "launch_graph" else work_label(run.trace, row)
    during = (
        f" while {what} was running" if row in failure.unfinished and row != failure.row else ""
    )
    if failure.code == "device-fault":
        fault = RESULT.name_of(int(run.calls["result"][failure.row]))
        return f"the GPU faulted with {fault}{during}"
    if failure.code == "hang":
        function = function_name(run, failure.row)
        return f"the program waited {duration_text(failure.waited)} in {function}{during}"
    where = f"in {function_name(run, failure.row)}" if failure.row >= 0 else "outside any GPU call"
    return f"the program died of {signal_name(run.trace.header.ending.code)} {where}{during}"


@check("device-fault", "crash", "hang")
def bad_endings(run: Run) -> Iterator[Finding]:
    if not len(run.calls) or not (failure := run.derived(find_failure)):
        return
    calls, trace, row = run.calls, run.trace, blamed_row(run, failure)
    evidence = []
    if row in failure.unfinished and row != failure.row:
        others = len(failure.unfinished) - 1
        also = f"; {counted(others, 'other call')} had not finished either" if others else ""
        evidence.append(cite(trace, "launched", row, work_text(run, row) + also))
    elif row != failure.row:
        evidence.append(cite(trace, "last call", row, result_text(run, row)))
    if failure.row >= 0:
        repeats = np.count_nonzero(np.isin(calls["result"][failure.row + 1 :], DEVICE_FAULTS))
        detail = result_text(run, failure.row) + later_text(int(repeats), "call")
        role = "reported" if failure.code == "device-fault" else "in flight"
        evidence.append(cite(trace, role, failure.row, detail))
    evidence += cite_predicted_crash(run, row)
    evidence += _suspects(run, failure, row)
    advice = _ADVICE[failure.code]
    has_memory = any(calls.row_of(each.call) == row for each in trace.definitions.snapshots)
    if failure.code == "device-fault" and has_memory:
        advice = "run `graphreel bisect` on this trace to learn which node it was"
    if failure.code == "crash" and len(evidence) == 1 and failure.row < 0:
        advice = "no recorded call was in flight: a native debugger will show the host's stack"
    yield finding(failure.code, _message(run, failure, row), evidence, advice)
