"""Stream captures, from their begin to their end."""

from functools import cached_property

import numpy as np

from graphreel.format.array_types import CallRows, Indices
from graphreel.format.calls import IN_FLIGHT, Calls
from graphreel.format.ragged import Ragged
from graphreel.model.arrays import NEVER, NONE, Timeline, factorize, pack_pair, take_or
from graphreel.model.nodes import successful_rows
from graphreel.spec.effects import Effect
from graphreel.spec.enums import RESULT

# These results mean that the stream had no capture of its own to end.
_NOT_ENDING = [RESULT["STREAM_CAPTURE_UNMATCHED"], RESULT["ILLEGAL_STATE"]]


class Captures:
    """In the order in which they began."""

    def __init__(self, calls: Calls) -> None:
        self._calls = calls
        self.begin = successful_rows(calls, Effect.BEGINS_CAPTURE)
        self.graph, self.stream = calls.at("graph", self.begin), calls.at("stream", self.begin)
        self.thread, self.mode = (
            calls.at("thread", self.begin),
            calls.at("capture_mode", self.begin),
        )
        self._by_graph = Timeline(self.graph, self.begin)
        rows = calls.rows(Effect.ENDS_CAPTURE)
        rows = rows[~np.isin(calls["result"][rows], _NOT_ENDING)]
        captures = Timeline(self.stream, self.begin).latest(calls.at("stream", rows), rows)
        rows, captures = rows[captures >= 0], captures[captures >= 0]
        # An end on the wrong thread counts only if the right thread does not end it afterwards.
        order = np.lexsort((rows, calls["result"][rows] == RESULT["STREAM_CAPTURE_WRONG_THREAD"]))
        self.end = np.full(len(self), NEVER)
        self.end[captures[order[::-1]]] = rows[order[::-1]]
        ended = np.where(self.end == NEVER, NONE, self.end)
        self.result = take_or(calls["result"], ended, IN_FLIGHT)
        """What its end returned, or IN_FLIGHT."""

    def __len__(self) -> int:
        return len(self.begin)

    def of_rows(self, rows: CallRows) -> Indices:
        """The capture into whose graph each call went, or NONE."""
        graphs = self._calls.at("graph", rows)
        found = self._by_graph.latest(graphs, rows)
        return np.where((graphs != 0) & (rows <= take_or(self.end, found)), found, NONE)

    @cached_property
    def joins(self) -> Ragged:
        """For each capture, the row at which each other stream first took part in it."""
        rows = successful_rows(self._calls, Effect.STREAM_WAITS_FOR_EVENT)
        captures, streams = self.of_rows(rows), self._calls.at("stream", rows)
        other = (captures >= 0) & (streams != take_or(self.stream, captures))
        rows, captures = rows[other], captures[other]
        first, _ = factorize(pack_pair(captures, streams[other]))
        first = first[np.lexsort((first, captures[first]))]
        return Ragged.from_lengths(np.bincount(captures[first], minlength=len(self)), rows[first])

    def streams(self, capture: int) -> list[int]:
        """The stream that began it, then those that forked from it."""
        return [int(self.stream[capture]), *self._calls.at("stream", self.joins[capture]).tolist()]
