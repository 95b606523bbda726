"""Runs the recent launches of a --keep recording from their baselines.

The recorded uploads go in where the program made them, and its downloads are compared.
"""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.calls import Calls
from graphreel.format.replayed import MemoryComparison
from graphreel.format.small_copies import SmallCopy, small_copies
from graphreel.replay.backends.base import RuntimeCallError
from graphreel.replay.protocol import Label, Message
from graphreel.replay.worker.caller import CallStep, Skip
from graphreel.replay.worker.context import ReplayContext
from graphreel.spec.enums import MEMORY_TYPE
from graphreel.text import counted

_OTHER_WORK = "launch_host", "memcpy_batch", "memcpy_other", "memset_volume"


class RecentLaunchReplayer:
    def __init__(self, wiring: ReplayContext, send: Callable[[Message], None]) -> None:
        self._wiring, self._restoring, self._send = wiring, wiring.restorer, send
        self._calls: Calls = wiring.trace.calls
        self.copies: dict[int, list[SmallCopy]] = defaultdict(list)
        """By row."""
        self._first = self._calls.after_last_gap()
        for copy in small_copies(self._calls) if self._restoring.launches else ():
            if copy.row >= self._first:
                self.copies[copy.row].append(copy)
        # The gap may have cut a request off from its uploads. The first download ends that one.
        downloads = (row for row, own in self.copies.items() if any(e.is_download for e in own))
        self._whole_after = min(downloads, default=0) if self._first else -1
        reruns = [each.rows for each in self._restoring.reruns]
        self.rows = np.concatenate([np.zeros(0, np.int64), *reruns])
        self._launches = np.union1d(self.rows, [*self._restoring.launches]).astype(np.int64)
        self._missing = self._find_missing() if len(self.rows) or self.copies else {}
        self._missing_rows = np.array(sorted(self._missing), np.int64)

    def _lacks_its_bytes(self, row: int) -> bool:
        homes, calls = self._restoring.memory.restore_regions, self._calls
        source, destination = (homes.find(calls.value(n, row)) for n in ("source", "destination"))
        is_from_host = calls.value("source_type", row) == MEMORY_TYPE["HOST"]
        is_from_a_home = source and source.kind != "pinned" and not is_from_host
        return bool(destination and row not in self.copies and not is_from_a_home)

    def _find_missing(self) -> dict[int, str]:
        """The recent calls that may have changed memory in a way that the replay does not."""
        calls = self._calls
        is_recent = (calls["capture"] == 0) & (calls["result"] == 0)
        is_recent[: self._first] = is_recent[self._launches] = False

        def recent(*operations: str) -> Array:
            return np.flatnonzero(is_recent & calls.mask(*operations))

        kinds = {
            "kernel outside a graph": recent("launch_kernel").tolist(),
            "skipped launch": recent("launch_graph").tolist(),
            "large or unusual copy": [*filter(self._lacks_its_bytes, recent("memcpy").tolist())],
            "host function or batch": recent(*_OTHER_WORK).tolist(),
        }
        return {row: kind for kind, rows in kinds.items() for row in rows}

    def say_what_is_restored(self) -> None:
        if not len(self.rows):
            return
        uploads = sum(not each.is_download for own in self.copies.values() for each in own)
        launches = counted(len(self.rows), "recent launch")
        self._send(Label(f"{launches} ran from a baseline, with {counted(uploads, 'upload')}"))
        if self._first:
            number = self._calls.value("number", self._first)
            self._send(Label(f"not restored: what the dropped calls before call {number:,} wrote"))
        for kind, count in Counter(self._missing.values()).items():
            first = self._calls.value(
                "number", min(r for r, k in self._missing.items() if k == kind)
            )
            text = f"the work of each {kind}: {counted(count, 'call')}, from call {first:,} on"
            self._send(Label(f"not restored: {text}"))

    def launch(self, plain: CallStep) -> CallStep:
        def step(row: int) -> int:
            if self._calls.value("executable", row) not in self._restoring.restored:
                raise Skip("skipped", "the memory of its baseline was not restored")
            return plain(row)

        return step

    def with_copies(self, plain: CallStep) -> CallStep:
        """A node's upload is a pinned buffer that the launch will read. Any other takes the place
        of what the replay's own copy wrote."""

        def step(row: int) -> int:
            # Waiting for the device would break an open capture.
            if self._wiring.captures.open:
                self._send(Label("not restored: uploads while another stream was capturing"))
                return plain(row)
            is_launch = self._calls.operation(row).name == "launch_graph"
            try:
                if is_launch:
                    self._upload(row)
                if result := plain(row):
                    return result
                if not is_launch:
                    self._upload(row)
                self._compare(row)
            except RuntimeCallError as error:
                return error.result
            return 0

        return step

    def _upload(self, row: int) -> None:
        for copy in (each for each in self.copies[row] if not each.is_download):
            self._wiring.backend.synchronize()
            self._restoring.memory.overwrite(copy.address, copy.content)
            self._wiring.backend.synchronize()

    def _compare(self, row: int) -> None:
        if not (downloads := [each for each in self.copies[row] if each.is_download]):
            return
        launched = self._launches[: np.searchsorted(self._launches, row, "right")]
        missing = self._missing_rows[: np.searchsorted(self._missing_rows, row)]
        if not len(launched) or launched[-1] <= self._whole_after:
            return
        if len(missing) and missing[-1] > launched[-1]:
            self._send(Label("downloads after work that is not restored were not compared"))
            return
        self._wiring.backend.synchronize()
        caveat = "the replay starts from a baseline"
        if len(missing):
            caveat += (
                f", and does not restore the work of call {self._calls['number'][missing[-1]]:,}"
            )
        memory, number = self._restoring.memory, self._calls.value("number", row)
        known = [each for each in downloads if memory.holds(each.address, len(each.content))]
        found = [one for each in known if (one := memory.compare_at(each.address, each.content))]
        if known:
            size = sum(len(each.content) for each in known)
            self._send(MemoryComparison(number, size, found, caveat * bool(found)))
