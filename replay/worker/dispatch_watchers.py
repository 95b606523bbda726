"""Reads back what a launch dispatched."""

import ctypes
import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any, Literal, Protocol

import numpy as np

from graphreel.format.replayed import Dispatch, Observation, UnreadLaunch
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.backends.stand_ins import ENTRY_HEAD, LOG_BYTES, LOG_START, StandIn
from graphreel.replay.protocol import Message
from graphreel.text import size_text

Order = Literal["enforced", "seen", "unknown"]


class Watcher(Protocol):
    """The device must be idle at `start`."""

    log: int
    """Where stand-ins write what they receive, or 0."""

    def start(self) -> None: ...

    def finish(self) -> tuple[list[Dispatch], Order] | None:
        """Waits for the device. None means that there was too much to keep."""


def watch_launch(
    backend: Backend,
    watcher: Watcher,
    launch: Callable[[], int],
    call_number: int,
    is_capturing: bool,
    send: Callable[[Message], None],
) -> int:
    """Makes the launch, sends what it dispatched, and returns its result."""
    # Waiting for the device would break an open capture.
    if is_capturing:
        if not (result := launch()):
            send(UnreadLaunch(call_number, "a capture was open, which a wait would invalidate"))
        return result
    backend.synchronize()
    watcher.start()
    try:
        result = launch()
    finally:
        try:
            seen = watcher.finish()
        except RuntimeCallError as error:
            seen, result = None, error.result
    if seen and not result:
        send(Observation(call_number, *seen))
    elif not result:
        send(UnreadLaunch(call_number, f"the arguments take over {size_text(LOG_BYTES)}"))
    return result


class LogWatcher:
    """On hardware, stand-ins say what they received, in the order in which they happened to run."""

    def __init__(self, backend: Backend, stand_ins: dict[int, StandIn]) -> None:
        self._backend, self._stand_ins = backend, stand_ins
        self.log = backend.allocate(LOG_BYTES)
        self._set_used_bytes(LOG_BYTES)

    def _set_used_bytes(self, size: int) -> None:
        self._backend.write(self.log, np.array([size], np.uint64))
        self._backend.synchronize()

    def start(self) -> None:
        self._set_used_bytes(LOG_START)

    def finish(self) -> tuple[list[Dispatch], Order] | None:
        self._backend.synchronize()
        used_bytes = np.zeros(1, np.uint64)
        self._backend.read(self.log, used_bytes)
        content = np.zeros(min(int(used_bytes[0]), LOG_BYTES), "u1")
        self._backend.read(self.log, content)
        self._set_used_bytes(LOG_BYTES)
        if len(content) == LOG_BYTES:
            return None
        dispatches: list[Dispatch] = []
        log, at = content.tobytes(), LOG_START
        while at < len(log):
            kernel_id, *shape = ENTRY_HEAD.unpack_from(log, at)
            kernel, start = self._stand_ins[kernel_id], at + ENTRY_HEAD.size
            before = (len(dispatches) - 1,) if dispatches else ()
            arguments = log[start : start + kernel.size]
            dispatches.append(Dispatch("kernel", kernel_id, tuple(shape), arguments, after=before))
            at += kernel.entry_size
        return dispatches, "seen"


class SoftWatcher:
    """The soft GPU lists what reaches it, and the barriers between its queues."""

    log = 0

    def __init__(
        self,
        backend: Backend,
        path: str,
        stand_ins: dict[int, StandIn],
        recorded_address: Callable[[int], int],
    ) -> None:
        self._backend, self._recorded_address = backend, recorded_address
        self._device = ctypes.CDLL(path)
        self._device.softgpu_take_trace.restype = ctypes.c_char_p
        self._named: defaultdict[str, list[StandIn]] = defaultdict(list)
        for kernel in sorted(stand_ins.values(), key=lambda kernel: -kernel.size):
            self._named[kernel.name].append(kernel)

    def start(self) -> None:
        self._device.softgpu_trace(1)
        # HIP asks for no barrier on work that is already done, so the device must seem busy.
        self._device.softgpu_hold(1)

    def _dispatch(self, line: dict[str, Any], after: tuple[int, ...]) -> Dispatch:
        if line["op"] == "kernel":
            block = line["block"]
            grid = (threads // each for threads, each in zip(line["threads"], block, strict=True))
            # HIP rounds the arguments' size up, and leaves junk in the gap.
            content = bytes.fromhex(line["args"])
            fitting = (each for each in self._named[line["name"]] if each.size <= len(content))
            kernel, shape = next(fitting), (*grid, *block, line["shared"])
            return Dispatch("kernel", kernel.kernel_id, shape, content[: kernel.size], after=after)
        return Dispatch(
            "memcpy" if line["op"] == "copy" else "memset",
            shape=tuple(line["extent"]),
            content=bytes.fromhex(line.get("pattern", "")),
            destination=self._recorded_address(line["dst"]),
            source=self._recorded_address(line.get("src", 0)),
            after=after,
        )

    def finish(self) -> tuple[list[Dispatch], Order] | None:
        self._device.softgpu_hold(0)
        self._backend.synchronize()
        self._device.softgpu_trace(0)
        lines = self._device.softgpu_take_trace().splitlines()
        dispatches: list[Dispatch] = []
        order: Order = "enforced"
        # The latest dispatches that each queue, and each signal, comes after.
        queues: dict[int, frozenset[int]] = {}
        signals: dict[int, frozenset[int]] = {}
        for line in json.loads(b"[%s]" % b",".join(lines)):
            what, queue = line["op"], line["queue"]
            latest = queues.get(queue, frozenset())
            if what == "signal":
                signals[line["signal"]] = latest
            elif what == "wait":
                queues[queue] = latest | signals.get(line["signal"], frozenset())
            elif what == "release":
                order = "unknown"
            elif what != "map":
                queues[queue] = frozenset([len(dispatches)])
                dispatches.append(self._dispatch(line, tuple(sorted(latest))))
        return dispatches, order
