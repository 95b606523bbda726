"""The calls that no replay makes, whatever the runtime."""

from collections.abc import Iterator

import numpy as np

from graphreel.format.array_types import Mask
from graphreel.format.trace import Trace
from graphreel.spec import OPERATIONS
from graphreel.spec.enums import (
    ARGUMENT_ERRORS,
    DEVICE_FAULTS,
    KERNEL_CODE_ERRORS,
    MEMORY_TYPE,
    PROCESS_ERRORS,
    RESULT,
)

BAD_ARGUMENT = "the recorded call failed for a null or bad argument that a replay does not pass"


def _had_bad_argument(trace: Trace) -> Mask:
    """A replay passes its own pointers, device and direction, which would all be good."""
    calls, kernels = trace.calls, trace.definitions.kernels
    rows = np.flatnonzero(np.isin(calls["result"], ARGUMENT_ERRORS))
    devices, takes_device = calls.at("device", rows), calls.where(lambda op: "device" in op.inputs)
    device_count = max(len(trace.header.devices), 1)
    has_parameters = np.array([bool(each.parameters) for each in kernels])[calls.at("kernel", rows)]
    takes_arguments = calls.where(lambda op: "arguments" in op.fields)[rows]
    is_bad = calls.at("bad_argument", rows) != 0
    is_bad |= takes_device[rows] & ((devices < 0) | (devices >= device_count))
    is_bad |= takes_arguments & has_parameters & (calls.lengths_at("arguments", rows) == 0)
    is_bad |= calls.at("result", rows) == RESULT["INVALID_MEMCPY_DIRECTION"]
    mask = np.zeros(len(calls), bool)
    mask[rows[is_bad]] = True
    return mask


def calls_never_made(trace: Trace) -> Iterator[tuple[str, Mask]]:
    """Each reason, with a mask of the calls that it holds for."""
    calls, results = trace.calls, trace.calls["result"]
    by_result = {
        "the recorded GPU had already faulted": DEVICE_FAULTS,
        "the recorded call failed with out-of-memory or an invalid context": PROCESS_ERRORS,
        "the recorded call failed because of its kernel's own code": KERNEL_CODE_ERRORS,
    }
    for why, codes in by_result.items():
        yield why, np.isin(results, codes)
    is_unshareable = (results > 0) & (calls["handle_types"] != 0)
    yield "it failed to make shareable memory, and a replay shares none", is_unshareable
    for why in sorted({each.why_skipped for each in OPERATIONS if each.replay == "skip"}):
        yield why, np.array([each.why_skipped == why for each in OPERATIONS])[calls["operation"]]
    arrays = [calls[name] == MEMORY_TYPE["ARRAY"] for name in ("source_type", "destination_type")]
    yield "it copies to or from a CUDA array, which a replay does not create", arrays[0] | arrays[1]
    yield BAD_ARGUMENT, _had_bad_argument(trace)
