"""A replay's own trace, made from the original's columns and what the workers reported."""

import time
from collections import defaultdict
from importlib.metadata import version

import numpy as np
from msgspec.structs import replace

from graphreel.analysis.diff.dispatches import count_agreements
from graphreel.format.array_types import Array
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


def _remarks(outcome: WorkerReports) -> dict[tuple[RemarkKind, str], Array]:
    parts = defaultdict(list)
    for reason in outcome.reasons:
        if len(reason.rows):
            parts[reason.kind, reason.text].append(reason.rows)
    merged = {key: np.unique(np.concatenate(rows)) for key, rows in parts.items()}
    return dict(sorted(merged.items(), key=lambda item: item[1][0]))


def _times(ended: Array) -> dict[str, Array]:
    """The worker reads the clock once a call, so each starts where the one before ended."""
    first = ended[ended > 0].min(initial=ended.max(initial=0))
    ends = np.maximum.accumulate(np.maximum(ended - first, 0))
    durations = np.diff(ends, prepend=0)
    return {"start": ends - durations, "duration": durations}


def replay_as_trace(run: Run, outcome: WorkerReports) -> Trace:
    assert outcome.started
    original = run.trace
    calls, runtime = original.calls, outcome.started.runtime
    board = {name: column.copy() for name, column in outcome.columns.items()}
    results, remarks = board["result"], _remarks(outcome)
    for (kind, _), rows in remarks.items():
        if kind != "dropped":
            results[rows] = NOT_REPLAYED
    unnamed = len(original.handles["node"])
    for name in "error_node", "error_from_node":
        board[name][board[name] == UNKNOWN_NODE] = unnamed
    # A call that was not made keeps the recorded function's name.
    symbols = original.definitions.symbols
    chosen = board["symbol"].astype(np.int64)
    columns: dict[str, Column] = {
        "result": results,
        "symbol": np.where(chosen > 0, chosen - 1 + len(symbols), calls["symbol"]),
        **{name: board[name] for name in DIAGNOSTICS},
        **_times(board["ended"]),
    }
    account = replace(
        outcome.replayed,
        remarks=[
            SkipRemark(kind, text, calls["number"][rows].astype("<i8").tobytes())
            for (kind, text), rows in remarks.items()
        ],
    )
    calls = calls.replace(**columns)
    account = count_agreements(run, calls, account)
    origin = original.header.origin or ReplayOrigin(vendor=original.header.vendor)
    header = replace(
        original.header,
        vendor=runtime.vendor,
        recorder=version("graphreel"),
        started=time.time_ns(),
        environment={},
        runtimes=[runtime],
        devices=[outcome.started.device],
        ending=Ending("exit", 0),
        origin=ReplayOrigin(
            original.path.name if original.path else "", origin.vendor, [*outcome.labels]
        ),
    )
    trace = Trace(
        header,
        calls,
        replace(original.definitions, symbols=symbols + symbols_of(runtime.vendor), snapshots=[]),
        original.handles | {"node": np.append(original.handles["node"], np.uint64(0))},
        account.as_blobs(),
    )
    header.totals = count_totals(trace)
    return trace
