"""What `record --timing` measured: one entry for each node that ran in a sampled launch."""

import numpy as np

from graphreel.format.array_types import Array, CallNumbers
from graphreel.format.trace import Trace

GPU_TIMES_BLOB = "gpu_times"
GPU_TIME = np.dtype(
    [("call", "<i8"), ("start", "<i8"), ("duration", "<i8"), ("node", "<u8"), ("grid_x", "<u4")]
)
"""The launch's call number; nanoseconds, with `start` counted like a call's; CUPTI's id of the node
in the executable graph; and a kernel's grid size in x, which is 0 for a copy or fill."""


def read_gpu_times(trace: Trace) -> Array:
    content = trace.blobs.get(GPU_TIMES_BLOB, b"")
    return np.frombuffer(content, GPU_TIME, len(content) // GPU_TIME.itemsize)


def gpu_times_blobs(trace: Trace, kept_calls: CallNumbers) -> dict[str, bytes]:
    """For a trace that keeps only these calls."""
    if not len(times := read_gpu_times(trace)):
        return {}
    return {GPU_TIMES_BLOB: times[np.isin(times["call"], kept_calls)].tobytes()}
