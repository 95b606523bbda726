"""Ties the activity records of `tracer/csrc/timing_cupti.c` to the launches that they belong to."""

from collections import defaultdict

import numpy as np

from graphreel.format.array_types import Array, CallRows, Indices
from graphreel.format.calls import Calls
from graphreel.format.gpu_times import GPU_TIME, GPU_TIMES_BLOB
from graphreel.format.journal.definitions import Definition, JournalDefinitions
from graphreel.format.journal.slots import Slots
from graphreel.format.journal.timestamps import attach_twin_times
from graphreel.format.lazy import LazyBlobs, zero_copy_reader
from graphreel.format.records import Natural
from graphreel.format.trace import Trace

_ACTIVITIES_BLOB = "cupti"
_UNKNOWN_LAUNCH = "GPU times of some nodes in conditional bodies, whose launch is unknown"
_ACTIVITY = np.dtype(
    {
        "names": ["start", "end", "node", "exec_id", "correlation", "grid_x"],
        "formats": ["<i8", "<i8", "<u8", "<u4", "<u4", "<u8"],
    }
)


class TimedLaunchDefinition(Definition, tag="timed_launch"):
    slot: Natural
    exec_id: Natural
    """CUPTI's id of the executable graph."""
    is_guard: Natural


def _launch_indices(activities: Array, launches: int) -> Indices:
    """For the records of one executable graph, which of the launches that CUPTI saw made each.

    The records of a launch share a correlation id, and those ids rise from call to call. A node in
    the body of a conditional has no such id, but its records are in order. They are used if each
    launch can have made the same number of them.
    """
    has_id, indices = activities["correlation"] != 0, np.full(len(activities), -1)
    indices[has_id] = np.unique(activities["correlation"][has_id], return_inverse=True)[1]
    for node in np.unique(activities["node"][~has_id]):
        own = np.flatnonzero(~has_id & (activities["node"] == node))
        if len(own) % launches == 0:
            indices[own] = np.arange(len(own)) // (len(own) // launches)
    return np.where(indices < launches, indices, -1)


def _unguarded(calls: Calls, seen: CallRows) -> CallRows:
    """Those after which the executable graph had a launch that CUPTI did not see."""
    rows = calls.rows("launch_graph")
    exec_ids = calls.at("executable", rows)
    order = np.argsort(exec_ids, kind="stable")
    rows, exec_ids = rows[order], exec_ids[order]
    return np.compress((exec_ids[1:] == exec_ids[:-1]) & ~np.isin(rows[1:], seen), rows[:-1])


def _sampled_rows(
    trace: Trace, activities: Array, defined: JournalDefinitions, slots: Slots
) -> CallRows:
    """The launch of each record, or -1 if the record is not to be trusted."""
    launches = defined[TimedLaunchDefinition]
    rows = slots.rows_at([each.slot for each in launches])
    is_sample = np.array([not each.is_guard for each in launches], bool)
    is_sample &= ~np.isin(rows, _unguarded(trace.calls, rows))
    of_executables = defaultdict(list)
    for index, (launch, row) in enumerate(zip(launches, rows.tolist(), strict=True)):
        if row < 0 or not trace.calls["result"][row]:
            of_executables[launch.exec_id].append(index)
    order = np.argsort(activities["exec_id"], kind="stable")
    ordered, found = activities["exec_id"][order], np.full(len(activities), -1)
    for exec_id, indices in of_executables.items():
        own = order[slice(*np.searchsorted(ordered, [exec_id, exec_id + 1]))]
        launch_indices = _launch_indices(activities[own], len(indices))
        found[own] = np.append(np.where(is_sample[indices], rows[indices], -1), -1)[launch_indices]
        if np.any(launch_indices < 0) and _UNKNOWN_LAUNCH not in trace.header.notes:
            trace.header.notes.append(_UNKNOWN_LAUNCH)
    return found


def attach_gpu_times(
    trace: Trace, defined: JournalDefinitions, slots: Slots, data: memoryview
) -> None:
    attach_twin_times(trace, defined, slots)
    if _ACTIVITIES_BLOB not in trace.blobs or not len(trace.calls):
        return
    content = trace.blobs[_ACTIVITIES_BLOB]
    activities = np.frombuffer(content, _ACTIVITY, len(content) // _ACTIVITY.itemsize)
    rows = _sampled_rows(trace, activities, defined, slots)
    # A record without times is of work that had not run when the process ended.
    rows[(activities["start"] <= 0) | (activities["end"] < activities["start"])] = -1
    activities, times = activities[rows >= 0], np.zeros(np.count_nonzero(rows >= 0), GPU_TIME)
    times["call"] = trace.calls["number"][rows[rows >= 0]]
    times["node"], times["grid_x"] = activities["node"], activities["grid_x"]
    times["start"] = activities["start"] - trace.header.started
    times["duration"] = activities["end"] - activities["start"]
    read = zero_copy_reader(trace.blobs)
    trace.blobs = LazyBlobs(
        [*(label for label in trace.blobs if label != _ACTIVITIES_BLOB), GPU_TIMES_BLOB],
        lambda label: times.tobytes() if label == GPU_TIMES_BLOB else read(label),
    )
