"""Traces with memory, and short forms for what tests ask of a replay."""

import struct

import numpy as np

from graphreel.format.reader import read_trace
from graphreel.format.records import PAGE_SIZE, PAGES_PER_BLOB, Region, Snapshot
from graphreel.replay.replaying import replay_trace
from support.graphs import Program
from support.running import TESTS, TRACES


def sample(name):
    """A committed recording: `update-cases`, or `faults/update_churn`."""
    (path,) = [*TRACES.glob(f"{name}.reel"), *(TESTS / "recorded").rglob(f"{name}.reel")]
    return read_trace(path)


def on_soft(trace, **options):
    return replay_trace(
        trace.build() if isinstance(trace, Program) else trace, device="soft", **options
    )


def kinds(diff):
    return [each.kind for each in diff.divergences]


def floats(*values):
    return struct.pack(f"<{len(values)}f", *values)


class ProgramWithMemory(Program):
    def __init__(self, vendor="cuda"):
        super().__init__(vendor)
        self.blobs["image/1"] = b"code"
        self._pages = []

    def kernel_node(self, graph, name, pointer, value=0.0):
        after = self.nodes[graph][-1:]
        return self.add(graph, name, after, arguments=struct.pack("<Qf", pointer, value))

    def _paged(self, content):
        first = len(self._pages) + 1
        starts = range(0, len(content), PAGE_SIZE)
        self._pages += [content[at : at + PAGE_SIZE].ljust(PAGE_SIZE, b"\0") for at in starts]
        for group, at in enumerate(range(0, len(self._pages), PAGES_PER_BLOB)):
            self.blobs[f"pages/{group}"] = b"".join(self._pages[at : at + PAGES_PER_BLOB])
        return np.arange(first, len(self._pages) + 1, dtype="<u4").tobytes()

    def region(self, address, before, after=None, **more):
        after = before if after is None else after
        return Region(address, len(before), self._paged(before), self._paged(after), **more)

    def launch_with(self, executable, *regions):
        """Returns the launch's call number."""
        number = self.launch(executable) + 1
        self.definitions.snapshots.append(Snapshot(number, list(regions)))
        return number
