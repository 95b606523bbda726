"""What frameworks say about their captures: the memory pool, and why they capture again or not."""

from functools import cached_property

import numpy as np

from graphreel.format.array_types import CallRows, Mask, Words
from graphreel.model.arrays import NONE, Timeline
from graphreel.model.run import Run

# torch.compile's CUDA graph trees. The stack shows this in traces of every release.
_GRAPH_MANAGER_FILE = "cudagraph_trees.py"
_POOL_FUNCTIONS = "run_eager", "_allocate_and_copy_recording_inputs", "_record"


def made_by_graph_manager(run: Run, rows: CallRows) -> Mask:
    """Which calls come from a part of a framework that captures and launches graphs by itself.

    Such a manager allocates from its graphs' pool outside captures too. Before each launch, it
    checks that the graph's inputs still have their addresses.
    """
    return _made_in(run, rows, ("",))


def made_in_managed_pool(run: Run, rows: CallRows) -> Mask:
    """Which calls a graph manager makes while it directs allocations to its graphs' pool."""
    return _made_in(run, rows, _POOL_FUNCTIONS)


def _made_in(run: Run, rows: CallRows, functions: tuple[str, ...]) -> Mask:
    definitions = run.trace.definitions
    frames = {
        index
        for index, frame in enumerate(definitions.frames)
        if frame.file.endswith(_GRAPH_MANAGER_FILE) and frame.function.endswith(functions)
    }
    if not frames:
        return np.zeros(len(rows), bool)
    stacks = np.array([not frames.isdisjoint(stack) for stack in definitions.stacks])
    mask: Mask = stacks[run.calls.at("stack", rows)]
    return mask


class FrameworkCaptures:
    """The arrays and lists are indexed like `run.captures`."""

    def __init__(self, run: Run) -> None:
        self._run, calls, captures = run, run.calls, run.captures
        rows = calls.rows("describe_capture")
        owners = Timeline(captures.thread, captures.begin).latest(calls.at("thread", rows), rows)
        self.rows, self.owners = rows[owners != NONE], owners[owners != NONE]
        """The calls that describe a capture, and that capture."""

    def _texts(self, rows: CallRows) -> list[str]:
        return [text.decode(errors="replace") for text in self._run.calls.values("text", rows)]

    @cached_property
    def pool(self) -> Words:
        """Equal for captures that share a memory pool, and 0 if it is not known."""
        pools = np.zeros(len(self._run.captures), np.uint64)
        pools[self.owners] = self._run.calls.at("value", self.rows)
        return pools

    @cached_property
    def reasons(self) -> list[str]:
        """Why the framework captured the same code again, in its own words, or nothing."""
        given = dict(zip(self.owners.tolist(), self._texts(self.rows), strict=True))
        return [given.get(capture, "") for capture in range(len(self._run.captures))]

    @cached_property
    def skips(self) -> list[tuple[int, str]]:
        """The row and the reason for each time that a framework chose to use no graph."""
        rows = self._run.calls.rows("skip_capture")
        return list(zip(rows.tolist(), self._texts(rows), strict=True))
