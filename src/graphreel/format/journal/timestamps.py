"""Turns the timestamps that `tracer/csrc/timing_twins.c` took between nodes into nodes' times."""

from collections import defaultdict

import numpy as np

from graphreel.format.array_types import Array, Nanoseconds
from graphreel.format.gpu_times import GPU_TIME, TWIN_TIMES_BLOB
from graphreel.format.journal.definitions import Definition, JournalDefinitions
from graphreel.format.journal.slots import Slots
from graphreel.format.lazy import LazyBlobs, zero_copy_reader
from graphreel.format.records import Natural
from graphreel.format.trace import Trace

_CALIBRATION_TIMESTAMPS = 8
_EDGE = np.dtype([("node", "<u8"), ("before", "<u4"), ("after", "<u4")])


class TimestampsDefinition(Definition, tag="timestamps"):
    slot: Natural
    edges: bytes
    timestamps: bytes


def _without_own_cost(taken: Nanoseconds, edges: Array) -> Nanoseconds:
    """When each timestamp would have been, if none of them took any time."""
    cost = int(np.median(np.diff(taken[:_CALIBRATION_TIMESTAMPS])))
    waits_for = defaultdict(list)
    for before, after in zip(edges["before"].tolist(), edges["after"].tolist(), strict=True):
        waits_for[after].append(before)
    raw, corrected = taken.tolist(), taken.tolist()
    for index, earlier in sorted(waits_for.items()):
        took = raw[index] - max(raw[each] for each in earlier) - cost
        corrected[index] = max(corrected[each] for each in earlier) + min(max(took, 0), 1 << 40)
    return np.array(corrected, np.int64)


def _node_times(sample: TimestampsDefinition, call_number: int) -> Array:
    taken = np.frombuffer(sample.timestamps, "<i8", len(sample.timestamps) // 8).clip(0, 1 << 62)
    edges = np.frombuffer(sample.edges, _EDGE, len(sample.edges) // _EDGE.itemsize)
    edges = edges[(edges["before"] < edges["after"]) & (edges["after"] < len(taken))]
    if len(taken) < _CALIBRATION_TIMESTAMPS:
        return np.zeros(0, GPU_TIME)
    corrected, edges = _without_own_cost(taken, edges), edges[edges["node"] != 0]
    times = np.zeros(len(edges), GPU_TIME)
    times["call"], times["node"] = call_number, edges["node"]
    times["start"] = corrected[edges["before"]]
    times["duration"] = corrected[edges["after"]] - times["start"]
    return times


def attach_twin_times(trace: Trace, defined: JournalDefinitions, slots: Slots) -> None:
    if not (samples := defined[TimestampsDefinition]):
        return
    parts, offsets = [], []
    rows = slots.rows_at([each.slot for each in samples]).tolist()
    for sample, row in zip(samples, rows, strict=True):
        if row >= 0 and len(times := _node_times(sample, trace.calls.at("number", row))):
            parts.append(times)
            offsets.append(trace.calls.at("start", row) - int(times["start"].min()))
    if not parts:
        return
    # The GPU has a clock of its own. The launch that waited least shows how the two differ.
    times = np.concatenate(parts)
    times["start"] += max(offsets)
    read = zero_copy_reader(trace.blobs)
    trace.blobs = LazyBlobs(
        [*trace.blobs, TWIN_TIMES_BLOB],
        lambda label: times.tobytes() if label == TWIN_TIMES_BLOB else read(label),
    )
