"""What `record --timing` measured: one entry for each node that ran in a sampled launch."""

import numpy as np

from graphreel.format.array_types import Array, CallNumbers
from graphreel.format.trace import Trace

TWIN_TIMES_BLOB, GPU_TIMES_BLOB = GPU_TIMES_BLOBS = "twin_times", "gpu_times"
"""From the timestamps in a twin, and from CUPTI."""
GPU_TIME = np.dtype(
    [("call", "<i8"), ("start", "<i8"), ("duration", "<i8"), ("node", "<u8"), ("grid_x", "<u4")]
)
"""The launch's call number, and nanoseconds, with `start` counted like a call's.

From a twin, `node` is the node's handle in the program. From CUPTI, it is CUPTI's id of the node in
the executable graph, and `grid_x` is a kernel's grid size in x.
"""


def read_gpu_times(trace: Trace, label: str) -> Array:
    content = trace.blobs.get(label, b"")
    return np.frombuffer(content, GPU_TIME, len(content) // GPU_TIME.itemsize)


def gpu_times_blobs(trace: Trace, kept_calls: CallNumbers) -> dict[str, bytes]:
    """For a trace that keeps only these calls."""
    return {
        label: times[np.isin(times["call"], kept_calls)].tobytes()
        for label in GPU_TIMES_BLOBS
        if len(times := read_gpu_times(trace, label))
    }
