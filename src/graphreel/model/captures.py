"""Stream captures, from their begin to their end."""

from functools import cached_property

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.calls import IN_FLIGHT, Calls
from graphreel.format.ragged import Ragged
from graphreel.model.arrays import NEVER, NONE, Timeline, factorize, pack_pair, take_or
from graphreel.model.nodes import successful_rows
from graphreel.spec.enums import RESULT

# These answers mean that the stream had no capture of its own to end.
_NOT_ENDING = [RESULT["STREAM_CAPTURE_UNMATCHED"], RESULT["ILLEGAL_STATE"]]


class Captures:
    """In the order of their begins."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self.begin = successful_rows(
            calls, "begin_capture", "begin_capture_to_graph", "begin_recapture"
        )
        self.graph, self.stream = calls.at("graph", self.begin), calls.at("stream", self.begin)
        self.thread, self.mode = (
            calls.at("thread", self.begin),
            calls.at("capture_mode", self.begin),
        )
        self._by_graph = Timeline(self.graph, self.begin)
        rows = calls.rows("end_capture")
        rows = rows[~np.isin(calls["result"][rows], _NOT_ENDING)]
        owners = Timeline(self.stream, self.begin).latest(calls.at("stream", rows), rows)
        rows, owners = rows[owners >= 0], owners[owners >= 0]
        # An end on the wrong thread counts only if the right thread does not end it afterwards.
        order = np.lexsort((rows, calls["result"][rows] == RESULT["STREAM_CAPTURE_WRONG_THREAD"]))
        self.end = np.full(len(self), NEVER)
        self.end[owners[order[::-1]]] = rows[order[::-1]]
        ended = np.where(self.end == NEVER, NONE, self.end)
        self.result = take_or(calls["result"], ended, IN_FLIGHT)
        """What its end returned, or IN_FLIGHT."""

    def __len__(self) -> int:
        return len(self.begin)

    def of_rows(self, rows: Array) -> Array:
        """The capture into whose graph each call went, or NONE."""
        graphs = self._calls.at("graph", rows)
        found = self._by_graph.latest(graphs, rows)
        return np.where((graphs != 0) & (rows <= take_or(self.end, found)), found, NONE)

    @cached_property
    def joins(self) -> Ragged:
        """For each capture, the row at which each other stream first took part in it."""
        rows = successful_rows(self._calls, "wait_event")
        owners, streams = self.of_rows(rows), self._calls.at("stream", rows)
        other = (owners >= 0) & (streams != take_or(self.stream, owners))
        rows, owners = rows[other], owners[other]
        first, _ = factorize(pack_pair(owners, streams[other]))
        first = first[np.lexsort((first, owners[first]))]
        return Ragged.from_lengths(np.bincount(owners[first], minlength=len(self)), rows[first])

    def streams(self, capture: int) -> list[int]:
        """The stream that began it, then those that forked from it."""
        return [int(self.stream[capture]), *self._calls.at("stream", self.joins[capture]).tolist()]
