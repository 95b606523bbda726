"""A replay's own trace, made from the original's columns and what the workers reported."""

import time
from collections import defaultdict
from importlib.metadata import version

import numpy as np
from msgspec.structs import replace

from graphreel.analysis.diff.dispatches import count_agreements
from graphreel.format.array_types import CallRows, Nanoseconds
from graphreel.format.calls import NOT_REPLAYED, Column
from graphreel.format.records import Ending, ReplayOrigin
from graphreel.format.replayed import RemarkKind, SkipRemark
from graphreel.format.totals import count_totals
from graphreel.format.trace import Trace
from graphreel.model.run import Run
from graphreel.replay.protocol import UNKNOWN_NODE
from graphreel.replay.supervisor import WorkerReports
from graphreel.replay.worker.function_choice import symbols_of
from graphreel.spec.fields import DIAGNOSTICS


def _remarks(reports: WorkerReports) -> dict[tuple[RemarkKind, str], CallRows]:
    parts = defaultdict(list)
    for reason in reports.reasons:
        if len(reason.rows):
            parts[reason.kind, reason.text].append(reason.rows)
    merged = {key: np.unique(np.concatenate(rows)) for key, rows in parts.items()}
    return dict(sorted(merged.items(), key=lambda item: item[1][0]))


def _times(ended: Nanoseconds) -> dict[str, Nanoseconds]:
    """The worker reads the clock once a call, so each starts where the one before ended."""
    first = ended[ended > 0].min(initial=ended.max(initial=0))
    ends = np.maximum.accumulate(np.maximum(ended - first, 0))
    durations = np.diff(ends, prepend=0)
    return {"start": ends - durations, "duration": durations}


def replay_as_trace(run: Run, reports: WorkerReports) -> Trace:
    assert reports.started
    original = run.trace
    calls, runtime = original.calls, reports.started.runtime
    reported = {name: column.copy() for name, column in reports.columns.items()}
    results, remarks = reported["result"], _remarks(reports)
    for (kind, _), rows in remarks.items():
        if kind != "dropped":
            results[rows] = NOT_REPLAYED
    unknown_node = len(original.handles["node"])
    for name in "error_node", "error_from_node":
        reported[name][reported[name] == UNKNOWN_NODE] = unknown_node
    # A call that was not made keeps the recorded function's name.
    symbols = original.definitions.symbols
    chosen = reported["symbol"].astype(np.int64)
    columns: dict[str, Column] = {
        "result": results,
        "symbol": np.where(chosen > 0, chosen - 1 + len(symbols), calls["symbol"]),
        **{name: reported[name] for name in DIAGNOSTICS},
        **_times(reported["ended"]),
    }
    record = replace(
        reports.replayed,
        remarks=[
            SkipRemark(kind, text, calls["number"][rows].astype("<i8").tobytes())
            for (kind, text), rows in remarks.items()
        ],
    )
    calls = calls.replace(**columns)
    record = count_agreements(run, calls, record)
    origin = original.header.origin or ReplayOrigin(vendor=original.header.vendor)
    header = replace(
        original.header,
        vendor=runtime.vendor,
        recorder=version("graphreel"),
        started=time.time_ns(),
        environment={},
        runtimes=[runtime],
        devices=[reports.started.device],
        ending=Ending("exit", 0),
        origin=ReplayOrigin(
            original.path.name if original.path else "", origin.vendor, [*reports.labels]
        ),
    )
    trace = Trace(
        header,
        calls,
        replace(original.definitions, symbols=symbols + symbols_of(runtime.vendor), snapshots=[]),
        original.handles | {"node": np.append(original.handles["node"], np.uint64(0))},
        record.as_blobs(),
    )
    header.totals = count_totals(trace)
    return trace
