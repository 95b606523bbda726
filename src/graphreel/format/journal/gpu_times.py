"""Ties the activity records of `tracer/csrc/timing.c` to the launches that they belong to."""

from collections import defaultdict, deque

import numpy as np

from graphreel.format.gpu_times import GPU_TIME, GPU_TIMES_BLOB
from graphreel.format.journal.definitions import Definition, JournalDefinitions
from graphreel.format.journal.slots import Slots
from graphreel.format.lazy import LazyBlobs, zero_copy_reader
from graphreel.format.records import Natural
from graphreel.format.trace import Trace

_ACTIVITIES_BLOB = "cupti"
_ACTIVITY = np.dtype(
    [
        ("start", "<i8"),
        ("end", "<i8"),
        ("node", "<u8"),
        ("graph", "<u4"),
        ("correlation", "<u4"),
        ("grid_x", "<u8"),
    ]
)


class TimedLaunchDefinition(Definition, tag="timed_launch"):
    slot: Natural
    exec_id: Natural
    """CUPTI's id of the executable graph."""


def attach_gpu_times(
    trace: Trace, defined: JournalDefinitions, slots: Slots, data: memoryview
) -> None:
    """The records of one launch share a correlation id, and those ids rise from call to call."""
    if _ACTIVITIES_BLOB not in trace.blobs:
        return
    content, samples = trace.blobs[_ACTIVITIES_BLOB], defined[TimedLaunchDefinition]
    activities = np.frombuffer(content, _ACTIVITY, len(content) // _ACTIVITY.itemsize)
    waiting: dict[int, deque[int]] = defaultdict(deque)
    for sample, row in zip(samples, slots.rows_at([each.slot for each in samples]), strict=True):
        if row < 0 or not trace.calls["result"][row]:
            waiting[sample.exec_id].append(int(trace.calls["number"][row]) if row >= 0 else 0)
    _, first, launch_of = np.unique(
        activities["correlation"], return_index=True, return_inverse=True
    )
    queues = (waiting[graph] for graph in activities["graph"][first].tolist())
    numbers = np.array([queue.popleft() if queue else 0 for queue in queues], np.int64)[launch_of]
    # A record without times is of work that had not run when the process ended.
    kept = (numbers > 0) & (activities["start"] > 0) & (activities["end"] >= activities["start"])
    activities, times = activities[kept], np.zeros(np.count_nonzero(kept), GPU_TIME)
    times["call"], times["node"] = numbers[kept], activities["node"]
    times["grid_x"] = activities["grid_x"]
    times["start"] = activities["start"] - trace.header.started
    times["duration"] = activities["end"] - activities["start"]
    read = zero_copy_reader(trace.blobs)
    trace.blobs = LazyBlobs(
        [*(label for label in trace.blobs if label != _ACTIVITIES_BLOB), GPU_TIMES_BLOB],
        lambda label: times.tobytes() if label == GPU_TIMES_BLOB else read(label),
    )
