"""The calls that no replay makes, whatever the runtime."""

from collections.abc import Iterator

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.calls import Calls
from graphreel.spec import OPERATIONS
from graphreel.spec.enums import MEMORY_TYPE, RESULT


def _codes(names: str) -> list[int]:
    return [RESULT[name] for name in names.split()]


DEVICE_FAULTS = _codes(
    """ILLEGAL_ADDRESS LAUNCH_TIMEOUT ASSERT HARDWARE_STACK_ERROR ILLEGAL_INSTRUCTION
    MISALIGNED_ADDRESS INVALID_ADDRESS_SPACE INVALID_PC LAUNCH_FAILED TENSOR_MEMORY_LEAK
    ECC_UNCORRECTABLE NVLINK_UNCORRECTABLE CONTAINED"""
)
_OF_THE_PROCESS = _codes("OUT_OF_MEMORY NOT_INITIALIZED INVALID_CONTEXT CONTEXT_IS_DESTROYED")
_OF_THE_CODE = _codes(
    """LAUNCH_OUT_OF_RESOURCES COOPERATIVE_LAUNCH_TOO_LARGE NO_BINARY_FOR_GPU INVALID_IMAGE
    INVALID_DEVICE_FUNCTION FUNCTION_NOT_LOADED"""
)


def exclusions(calls: Calls) -> Iterator[tuple[str, Array]]:
    """Each reason, with a mask of the calls that it holds for."""
    results = calls["result"]
    yield "the recorded GPU had faulted, which stand-ins do not", np.isin(results, DEVICE_FAULTS)
    yield "it failed for want of memory or of a context", np.isin(results, _OF_THE_PROCESS)
    yield "it failed because of its kernel's own code", np.isin(results, _OF_THE_CODE)
    is_unshareable = (results > 0) & (calls["handle_types"] != 0)
    yield "it failed to make shareable memory, and a replay shares none", is_unshareable
    for why in sorted({each.why_skipped for each in OPERATIONS if each.replay == "skip"}):
        yield why, np.array([each.why_skipped == why for each in OPERATIONS])[calls["operation"]]
    arrays = [calls[name] == MEMORY_TYPE["ARRAY"] for name in ("source_type", "destination_type")]
    yield "it copies to or from an array, which is not recorded", arrays[0] | arrays[1]
