"""Runs the recent launches of a --keep recording from their starting snapshots.

The recorded uploads go in where the program made them, and its downloads are compared.
"""

from collections import Counter, defaultdict
from collections.abc import Callable

import numpy as np

from graphreel.format.array_types import CallRows, Mask
from graphreel.format.replayed import MemoryComparison
from graphreel.format.small_copies import SmallCopy, small_copies
from graphreel.replay.backends.base import RuntimeCallError
from graphreel.replay.protocol import Label, Message
from graphreel.replay.worker.caller import CallStep, Skip
from graphreel.replay.worker.context import ReplayContext
from graphreel.replay.worker.restored_launch import not_compared
from graphreel.spec import Operation
from graphreel.spec.enums import MEMORY_TYPE
from graphreel.text import counted


def _writes_unknown_bytes(operation: Operation) -> bool:
    is_skipped_transfer = operation.kind in ("memcpy_batch", "memset") and operation.why_skipped
    return operation.verb == "run" and bool(operation.kind == "host" or is_skipped_transfer)


class RecentLaunchReplayer:
    def __init__(self, context: ReplayContext, send: Callable[[Message], None]) -> None:
        self._context, self._restorer, self._send = context, context.restorer, send
        self._calls = context.trace.calls
        self._first_recent = self._calls.after_last_gap()
        self.copies: dict[int, list[SmallCopy]] = defaultdict(list)
        """By row."""
        if self._restorer.launches:
            for copy in small_copies(self._calls):
                if copy.row >= self._first_recent:
                    self.copies[copy.row].append(copy)
        # The gap may have cut a request off from its uploads. The first download ends that one.
        downloads = (row for row, own in self.copies.items() if any(e.is_download for e in own))
        self._whole_after = min(downloads, default=0) if self._first_recent else -1
        self._by_exec = {
            self._calls.value("executable", each.starting_row): each
            for each in self._restorer.recent
        }
        self.rows = np.concatenate(
            [np.zeros(0, np.int64), *(e.rows for e in self._restorer.recent)]
        )
        self._launches = np.union1d(self.rows, [*self._restorer.launches]).astype(np.int64)
        self._unrestored = self._find_unrestored_work() if len(self.rows) or self.copies else {}
        self._unrestored_rows = np.array(sorted(self._unrestored), np.int64)

    def _lacks_its_bytes(self, row: int) -> bool:
        regions, calls = self._restorer.memory.restore_regions, self._calls
        source, destination = (regions.find(calls.value(n, row)) for n in ("source", "destination"))
        is_from_host = calls.value("source_type", row) == MEMORY_TYPE["HOST"]
        is_from_restored = source and source.kind != "pinned" and not is_from_host
        return bool(destination and row not in self.copies and not is_from_restored)

    def _launches_without_uploads(self) -> list[int]:
        def uploaded(row: int) -> set[int]:
            return {each.address for each in self.copies.get(row, ()) if not each.is_download}

        return [
            row
            for recent in self._restorer.recent
            if recent.host_sources
            for row in recent.rows.tolist()
            if recent.host_sources - uploaded(row)
        ]

    def _find_unrestored_work(self) -> dict[int, str]:
        """The recent calls that may have changed memory in a way that the replay does not."""
        calls = self._calls
        is_recent = (calls["capture"] == 0) & (calls["result"] == 0)
        is_recent[: self._first_recent] = is_recent[self._launches] = False

        def recent(mask: Mask) -> CallRows:
            return np.flatnonzero(is_recent & mask)

        copies = recent(calls.mask("memcpy")).tolist()
        kinds = {
            "kernel outside a graph": recent(calls.mask("launch_kernel")).tolist(),
            "skipped launch": recent(calls.mask("launch_graph")).tolist(),
            "large or unusual copy": [*filter(self._lacks_its_bytes, copies)],
            "copy node with a large host source": self._launches_without_uploads(),
            "host function or batch": recent(calls.where(_writes_unknown_bytes)).tolist(),
        }
        return {row: kind for kind, rows in kinds.items() for row in rows}

    def _number(self, row: int) -> str:
        return f"{self._calls.value('number', row):,}"

    def say_what_is_restored(self) -> None:
        if not len(self.rows):
            return
        uploads = sum(not each.is_download for own in self.copies.values() for each in own)
        launches = counted(len(self.rows), "recent launch")
        self._send(
            Label(f"{launches} ran from a starting snapshot, with {counted(uploads, 'upload')}")
        )
        if self._first_recent:
            first = self._number(self._first_recent)
            self._send(Label(f"not restored: what the dropped calls before call {first} wrote"))
        for kind, count in Counter(self._unrestored.values()).items():
            first = self._number(min(row for row, own in self._unrestored.items() if own == kind))
            text = f"the work of each {kind}: {counted(count, 'call')}, from call {first} on"
            self._send(Label(f"not restored: {text}"))

    def launch(self, plain_launch: CallStep) -> CallStep:
        def step(row: int) -> int:
            if (
                exec_id := self._calls.value("executable", row)
            ) not in self._restorer.restored_execs:
                raise Skip("skipped", "its starting snapshot was not restored")
            result, unfreed = plain_launch(row), self._by_exec[exec_id].needs.unfreed_allocations
            if not result:
                self._context.allocator.free_graph_memory(unfreed)
            return result

        return step

    def with_copies(self, plain_call: CallStep) -> CallStep:
        """A launch's upload fills a host buffer that its copy node reads, and so comes first.

        Any other upload replaces what the replay's own copy wrote.
        """

        def step(row: int) -> int:
            # Waiting for the device would break an open capture.
            if self._context.captures.open:
                self._send(Label("not restored: uploads while another stream was capturing"))
                self._unrestored_rows = np.union1d(self._unrestored_rows, [row])
                return plain_call(row)
            is_launch = self._calls.operation(row).name == "launch_graph"
            try:
                if is_launch:
                    self._upload(row)
                if result := plain_call(row):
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
            self._context.backend.synchronize()
            self._restorer.comparer.overwrite(copy.address, copy.content)
            self._context.backend.synchronize()

    def _doubt(self, unrestored: CallRows) -> str:
        if len(unrestored):
            return f"it does not restore the work of call {self._number(unrestored[-1])}"
        if self._first_recent:
            return "it does not restore what the dropped calls wrote"
        needs = [*self._restorer.launches.values(), *(e.needs for e in self._restorer.recent)]
        return next((each.doubt for each in needs if each.doubt), "")

    def _compare(self, row: int) -> None:
        if not (downloads := [each for each in self.copies[row] if each.is_download]):
            return
        launched = self._launches[: np.searchsorted(self._launches, row, "right")]
        unrestored = self._unrestored_rows[: np.searchsorted(self._unrestored_rows, row, "right")]
        if not len(launched) or launched[-1] <= self._whole_after:
            return
        if len(unrestored) and unrestored[-1] > launched[-1]:
            self._send(Label("downloads after work that is not restored were not compared"))
            return
        self._context.backend.synchronize()
        comparer, number = self._restorer.comparer, self._calls.value("number", row)
        known = [each for each in downloads if comparer.holds(each.address, len(each.content))]
        found = [one for each in known if (one := comparer.compare_at(each.address, each.content))]
        if found and (doubt := self._doubt(unrestored)):
            self._send(not_compared(number, doubt))
        elif known:
            size = sum(len(each.content) for each in known)
            caveat = "the replay continued from a starting snapshot" if found else ""
            self._send(MemoryComparison(number, size, found, caveat))
