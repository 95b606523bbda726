"""The counts that `info` shows without reading a call."""

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.calls import IN_FLIGHT
from graphreel.format.records import Totals
from graphreel.format.trace import Trace
from graphreel.spec import Operation
from graphreel.spec.enums import RESULT


def is_update(operation: Operation) -> bool:
    """Whether the operation changes an executable graph."""
    return operation.verb == "update" or operation.name in ("update_graph", "enable_node")


def has_failed(results: Array) -> Array:
    """A query's "not ready" is an answer, and a runtime tidies up after the driver has gone."""
    failed: Array = (results > 0) & (results != RESULT["NOT_READY"])
    failed &= results != RESULT["DEINITIALIZED"]
    return failed


def count_totals(trace: Trace) -> Totals:
    calls = trace.calls
    results = calls["result"]
    failed, updates = has_failed(results), calls.where(is_update)

    def succeeded(*operations: str) -> int:
        return int(np.count_nonzero(calls.mask(*operations) & (results == 0)))

    return Totals(
        calls=len(calls),
        failed=int(failed.sum()),
        in_flight=int(np.count_nonzero(results == IN_FLIGHT)),
        threads=int(np.count_nonzero(np.bincount(calls["thread"]))),
        graphs=succeeded("create_graph", "clone_graph", "begin_capture"),
        executables=succeeded("instantiate"),
        launches=len(calls.rows("launch_graph")),
        updates=int(updates.sum()),
        refused_updates=int(np.count_nonzero(updates & failed)),
        snapshots=len(trace.definitions.snapshots),
        duration=int((calls["start"] + calls["duration"]).max(initial=0)),
    )
