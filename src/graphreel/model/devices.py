"""Which device each call was made for, in a process that uses several."""

from collections.abc import Iterator

import numpy as np

from graphreel.format.array_types import Array, CallRows
from graphreel.model.arrays import NONE, Timeline, distinct, take_or
from graphreel.model.nodes import successful_rows
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS

_SWITCHES = "set_device", "set_context", "create_context", "push_context", "pop_context"


class CurrentDevices:
    def __init__(self, run: Run) -> None:
        self._calls = calls = run.calls
        rows = successful_rows(calls, "retain_context", "create_context", "set_device")
        self.has_several = len(distinct(calls.at("device", rows))) > 1
        if not self.has_several:
            return
        contexts, devices = (calls.at(field, rows).tolist() for field in ("context", "device"))
        self._device_of_context = dict(zip(contexts, devices, strict=True)) | {0: NONE}
        rows = successful_rows(calls, *_SWITCHES)
        self._switches = Timeline(calls.at("thread", rows), rows)
        self._device = np.array(list(self._devices_after(rows)), np.int64)
        rows = successful_rows(calls, "create_stream")
        self._of_stream = np.full(len(run.trace.handles["stream"]), NONE)
        self._of_stream[calls.at("stream", rows)] = self.current(rows)

    def _devices_after(self, rows: CallRows) -> Iterator[int]:
        """Each thread has a stack of contexts."""
        stacks: dict[int, list[int]] = {}
        fields = "operation", "thread", "context", "device"
        for code, thread, context, device in zip(
            *(self._calls.at(field, rows).tolist() for field in fields), strict=True
        ):
            stack, name = stacks.setdefault(thread, []), OPERATIONS[code].name
            if name not in ("create_context", "push_context"):
                del stack[-1:]
            if name == "set_device":
                stack.append(device)
            elif name != "pop_context":
                stack.append(self._device_of_context.get(context, NONE))
            yield stack[-1] if stack else NONE

    def current(self, rows: CallRows) -> Array:
        """The calling thread's device, or NONE if it is not known."""
        return take_or(self._device, self._switches.latest(self._calls.at("thread", rows), rows))

    def of_work(self, rows: CallRows) -> Array:
        """The device of each call's stream, or NONE if it is not known."""
        devices = self._of_stream[self._calls.at("stream", rows)]
        return np.where(devices == NONE, self.current(rows), devices)
