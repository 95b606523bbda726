"""What orders the work on one stream against other streams, and against the host.

The host counts as one thread, since a trace does not show the locks between its threads.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.calls import IN_FLIGHT
from graphreel.model.address_ranges import as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, NONE, Timeline, take_or
from graphreel.model.dropped_calls import rows_before_gaps
from graphreel.model.happens_before import HappensBefore, OrderLinks
from graphreel.model.nodes import successful_rows
from graphreel.model.run import Run
from graphreel.spec.enums import MEMORY_TYPE, NODE_KIND, STREAM_FLAGS
from graphreel.spec.fields import DEFAULT_STREAM

_WAIT_FOR_ALL = (
    *("synchronize_device", "reset_device", "destroy_context"),
    *("free", "free_pinned", "unregister_host"),
)
# These order work by means that a trace cannot follow.
_OPAQUE = ("wait_value", "memory_ops", "wait_semaphore", "record_device_event", "wait_device_event")
# Through these the host can learn how far a stream has come.
_TELLING = ("launch_host", "write_value")


def eager_mask(run: Run) -> Array:
    """The calls that put something on a stream there and then, and not into a graph."""
    calls = run.calls
    mask: Array = calls.where(lambda op: op.verb == "run")
    mask &= (calls["result"] == 0) | (calls["result"] == IN_FLIGHT)
    rows = np.flatnonzero(mask)
    mask[rows] = (calls.at("capture", rows) == 0) & (calls.at("graph", rows) == 0)
    return mask


def eager_work(run: Run) -> Array:
    """The rows of those that do work: launches of graphs and kernels, copies, fills and so on."""
    events = run.calls.mask("record_event", "wait_event")
    return np.flatnonzero(run.derived(eager_mask) & ~events).astype(np.int32)


def event_links(run: Run, records: Array, waits: Array) -> OrderLinks:
    """From the last of the `records` of each event to each of the calls that wait for it."""
    at = run.calls.at
    found = Timeline(at("event", records), records).latest(at("event", waits), waits)
    records, waits = records[found[found >= 0]], waits[found >= 0]
    return OrderLinks(at("stream", records), records, at("stream", waits), waits)


class StreamOrder:
    def __init__(self, run: Run) -> None:
        self._run, self._calls = run, run.calls
        self._streams, self._eager = run.calls["stream"], run.derived(eager_mask)
        self._host = len(run.trace.handles["stream"])
        self._callbacks = self._host + 1
        parts = [*self._by_events(), *self._by_default_stream(), *self._to_host(), self._by_graph()]
        links = OrderLinks(
            *(np.concatenate(each, dtype=np.int64) for each in zip(*parts, strict=True))
        )
        crossing = links.from_lane != links.to_lane
        self.happens_before = HappensBefore(OrderLinks(*(column[crossing] for column in links)))
        """Its lanes are the streams' names."""
        self.hidden_syncs = successful_rows(self._calls, *_OPAQUE, *_TELLING)
        self.hidden_syncs = self.hidden_syncs[self._calls.at("graph", self.hidden_syncs) == 0]
        """Calls that may order work in ways that the trace does not show."""

    def _link(self, earlier: Array, later: Array) -> OrderLinks:
        return OrderLinks(self._streams[earlier], earlier, self._streams[later], later)

    def _into(self, lane: int, earlier: Array, later: Array) -> OrderLinks:
        return OrderLinks(self._streams[earlier], earlier, np.full(len(later), lane), later)

    def _event_calls(self, kind: str) -> tuple[Array, Array]:
        """The rows and events of the records, or the waits. A launch does those of its nodes."""
        run, rows = self._run, np.flatnonzero(self._eager & self._calls.mask(kind))
        events = self._calls.at("event", rows)
        if not np.any(run.nodes.kind[run.nodes.graph != 0] == NODE_KIND[kind]):
            return rows, events
        contents = run.exec_nodes
        own = np.flatnonzero(run.nodes.kind[contents.node] == NODE_KIND[kind])
        launched = run.launches.timeline.between(
            contents.executable[own], contents.start[own], contents.stop[own]
        )
        node_events = self._calls.at("event", contents.param_row[own])[launched.owners]
        return np.append(rows, run.launches.row[launched.items]), np.append(events, node_events)

    def _by_events(self) -> Iterator[OrderLinks]:
        records, events = self._event_calls("record_event")
        timeline = Timeline(events, records)
        waits, events = self._event_calls("wait_event")
        found = timeline.latest(events, waits - 1)
        yield self._link(records[found[found >= 0]], waits[found >= 0])
        waits = successful_rows(self._calls, "synchronize_event", "query_event")
        found = timeline.latest(self._calls.at("event", waits), waits)
        yield self._into(self._host, records[found[found >= 0]], waits[found >= 0])

    def _by_default_stream(self) -> Iterator[OrderLinks]:
        """The legacy default stream waits for every blocking stream, and they wait for it."""
        calls, is_default = self._calls, self._run.trace.handles["stream"] == DEFAULT_STREAM
        is_blocking, made = ~is_default, successful_rows(calls, "create_stream")
        apart = made[calls.at("stream_flags", made) & STREAM_FLAGS["NON_BLOCKING"] != 0]
        is_blocking[self._streams[apart]] = False
        rows = np.flatnonzero(self._eager | calls.mask("synchronize_stream", "query_stream"))
        streams = self._streams[rows]
        default, blocking = rows[is_default[streams]], rows[is_blocking[streams]]
        if len(default) and len(blocking):
            following = np.searchsorted(default, blocking)
            has_earlier, has_later = following > 0, following < len(default)
            yield self._link(default[following[has_earlier] - 1], blocking[has_earlier])
            yield self._link(blocking[has_later], default[following[has_later]])

    def _by_graph(self) -> OrderLinks:
        """An executable graph runs one launch at a time, whatever the streams."""
        launches = self._run.launches
        order = launches.timeline.order
        same = launches.executable[order[1:]] == launches.executable[order[:-1]]
        return self._link(launches.row[order[:-1][same]], launches.row[order[1:][same]])

    def _to_host(self) -> Iterator[OrderLinks]:
        rows = np.append(
            successful_rows(self._calls, "synchronize_stream", "query_stream"), self._copies()
        )
        yield self._into(self._host, rows, rows)
        rows = np.flatnonzero(self._eager & self._calls.mask(*_TELLING))
        yield self._into(self._callbacks, rows, rows)

    def _copies(self) -> Array:
        """The host waits for blocking ones to or from itself, and for any to pageable memory."""
        calls, allocations = self._calls, self._run.derived(Allocations)
        rows = np.flatnonzero(self._eager & calls.mask("memcpy") & (calls["result"] == 0))

        def sides(side: str, rows: Array) -> tuple[Array, Array]:
            found = allocations.segment_at(as_addresses(calls.at(side, rows)), rows)
            on_host = np.isin(
                calls.at(f"{side}_type", rows), [MEMORY_TYPE["HOST"], MEMORY_TYPE["UNIFIED"]]
            )
            return on_host & (found < 0), take_or(allocations.on_host, found, False)

        blocking = calls.at("blocking", rows) != 0
        to_pageable, to_pinned = sides("destination", rows)
        from_host = np.zeros(len(rows), bool)
        from_host[blocking] = np.logical_or(*sides("source", rows[blocking]))
        waiting: Array = rows[to_pageable | (blocking & to_pinned) | from_host]
        return waiting

    @cached_property
    def _barriers(self) -> Array:
        waits = successful_rows(self._calls, *_WAIT_FOR_ALL)
        return np.sort(np.append(waits, self._run.derived(rows_before_gaps)))

    def known_finished(self, rows: Array) -> Array:
        """The first call after which the host knew that the work at each row was done, or NEVER."""
        waited = self.happens_before.first_after(self._host, self._streams[rows], rows)
        return np.minimum(waited, _next(self._barriers, rows))

    def assumed_finished(self, rows: Array) -> Array:
        """The same, if callbacks and waits for values are trusted to order all that they could."""
        finished = self.known_finished(rows)
        if len(self.hidden_syncs):
            called = self.happens_before.first_after(self._callbacks, self._streams[rows], rows)
            barriers = self.hidden_syncs[~self._calls.mask(*_TELLING)[self.hidden_syncs]]
            finished = np.minimum(np.minimum(finished, called), _next(barriers, rows))
        return finished

    def unfinished(self, row: int) -> Array:
        """The rows of the work that may still have been running when the call at `row` was made."""
        rows = self._run.derived(eager_work)
        since = self._barriers[self._barriers < row].max(initial=NONE)
        rows = rows[(rows > since) & (rows <= row)]
        return np.compress(self.known_finished(rows) >= row, rows)


def _next(ordered: Array, rows: Array) -> Array:
    following: Array = np.append(ordered, NEVER)[np.searchsorted(ordered, rows)]
    return following
