"""The counts that `info` shows without reading a call."""

import numpy as np

from graphreel.format.array_types import Array, Mask
from graphreel.format.calls import IN_FLIGHT
from graphreel.format.records import Totals
from graphreel.format.trace import Trace
from graphreel.spec import Effect, Operation
from graphreel.spec.enums import NOT_FAILURES


def is_update(operation: Operation) -> bool:
    return operation.has(Effect.UPDATES_EXECUTABLE)


def has_failed(results: Array) -> Mask:
    failed: Mask = results > 0
    for result in NOT_FAILURES:
        failed &= results != result
    return failed


def count_totals(trace: Trace) -> Totals:
    calls = trace.calls
    results = calls["result"]
    failed, updates = has_failed(results), calls.mask(Effect.UPDATES_EXECUTABLE)

    def succeeded(operation: str | Effect) -> int:
        return int(np.count_nonzero(calls.mask(operation) & (results == 0)))

    return Totals(
        calls=len(calls),
        failed=int(failed.sum()),
        in_flight=int(np.count_nonzero(results == IN_FLIGHT)),
        threads=int(np.count_nonzero(np.bincount(calls["thread"]))),
        graphs=succeeded(Effect.CREATES_GRAPH),
        executables=succeeded("instantiate"),
        launches=len(calls.rows("launch_graph")),
        updates=int(updates.sum()),
        refused_updates=int(np.count_nonzero(updates & failed)),
        snapshots=len(trace.definitions.snapshots),
        duration=int((calls["start"] + calls["duration"]).max(initial=0)),
    )
