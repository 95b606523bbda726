"""What orders the work on one stream against other streams, and against the host.

The host counts as one thread, since a trace does not show the locks between its threads.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from graphreel.format.array_types import Array, CallRows, HandleIds, Indices, Mask
from graphreel.format.calls import IN_FLIGHT
from graphreel.model.address_ranges import as_addresses
from graphreel.model.allocations import MEMORY_KINDS, Allocations
from graphreel.model.arrays import NONE, Timeline, next_in, next_rows, take_or
from graphreel.model.devices import CurrentDevices
from graphreel.model.dropped_calls import rows_before_gaps
from graphreel.model.happens_before import HappensBefore, OrderLinks
from graphreel.model.nodes import successful_rows
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS
from graphreel.spec.effects import Effect
from graphreel.spec.enums import MEMORY_TYPE, NODE_KIND, STREAM_FLAGS
from graphreel.spec.fields import DEFAULT_STREAM


def eager_mask(run: Run) -> Mask:
    """The calls that put something on a stream at once, and not into a graph."""
    calls = run.calls
    mask: Mask = calls.where(lambda op: op.verb == "run")
    mask &= (calls["result"] == 0) | (calls["result"] == IN_FLIGHT)
    rows = np.flatnonzero(mask)
    mask[rows] = (calls.at("capture", rows) == 0) & (calls.at("graph", rows) == 0)
    return mask


def eager_work(run: Run) -> CallRows:
    """The rows of those that do work: launches of graphs and kernels, copies, fills and so on."""
    events = run.calls.mask(Effect.STREAM_EVENTS)
    return np.flatnonzero(run.derived(eager_mask) & ~events).astype(np.int32)


def event_links(run: Run, records: CallRows, waits: CallRows) -> OrderLinks:
    """From the last of the `records` of each event to each of the calls that wait for it."""
    at = run.calls.at
    found = Timeline(at("event", records), records).latest(at("event", waits), waits)
    records, waits = records[found[found >= 0]], waits[found >= 0]
    return OrderLinks(at("stream", records), records, at("stream", waits), waits)


def frees_without_wait(run: Run) -> tuple[CallRows, Indices]:
    """The frees that would wait for the device if their memory were of another kind."""
    calls, allocations = run.calls, run.derived(Allocations)
    found: list[tuple[CallRows, Indices]] = [(np.zeros(0, np.int64),) * 2]
    for operation in (each for each in OPERATIONS if each.no_wait_for):
        rows = successful_rows(calls, operation.name)
        freed = allocations.segment_at(as_addresses(calls.at("address", rows)), rows - 1)
        kinds = [MEMORY_KINDS.index(kind) for kind in operation.no_wait_for]
        skips = np.isin(take_or(allocations.kind, freed), kinds)
        # hipFree waits for every stream, whatever the memory.
        skips &= run.vendor == "cuda"
        found.append((rows[skips], freed[skips]))
    rows, freed = map(np.concatenate, zip(*found, strict=True))
    return rows, freed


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
        """Its lanes are the streams' ids."""
        self.hidden_syncs = successful_rows(self._calls, Effect.HIDDEN_ORDER | Effect.SIGNALS_HOST)
        self.hidden_syncs = self.hidden_syncs[self._calls.at("graph", self.hidden_syncs) == 0]
        """Calls that may order work in ways that the trace does not show."""

    def _link(self, earlier: CallRows, later: CallRows) -> OrderLinks:
        return OrderLinks(self._streams[earlier], earlier, self._streams[later], later)

    def _into(self, lane: int, earlier: CallRows, later: CallRows) -> OrderLinks:
        return OrderLinks(self._streams[earlier], earlier, np.full(len(later), lane), later)

    def _event_calls(self, kind: str) -> tuple[CallRows, HandleIds]:
        """The rows and events of all records, or all waits. A launch stands for its nodes."""
        run, rows = self._run, np.flatnonzero(self._eager & self._calls.mask(kind))
        events = self._calls.at("event", rows)
        if not np.any(run.nodes.kind[run.nodes.graph != 0] == NODE_KIND[kind]):
            return rows, events
        history = run.exec_nodes
        own = np.flatnonzero(run.nodes.kind[history.node] == NODE_KIND[kind])
        launched = run.launches.timeline.between(
            history.executable[own], history.start[own], history.stop[own]
        )
        node_events = self._calls.at("event", history.param_row[own])[launched.owners]
        return np.append(rows, run.launches.row[launched.items]), np.append(events, node_events)

    def _by_events(self) -> Iterator[OrderLinks]:
        records, events = self._event_calls("record_event")
        timeline = Timeline(events, records)
        waits, events = self._event_calls("wait_event")
        found = timeline.latest(events, waits - 1)
        yield self._link(records[found[found >= 0]], waits[found >= 0])
        waits = successful_rows(self._calls, Effect.WAITS_FOR_EVENT)
        found = timeline.latest(self._calls.at("event", waits), waits)
        yield self._into(self._host, records[found[found >= 0]], waits[found >= 0])

    def _by_default_stream(self) -> Iterator[OrderLinks]:
        """The legacy default stream waits for every blocking stream, and they wait for it."""
        calls, is_default = self._calls, self._run.trace.handles["stream"] == DEFAULT_STREAM
        is_blocking, created = ~is_default, successful_rows(calls, "create_stream")
        non_blocking = created[
            calls.at("stream_flags", created) & STREAM_FLAGS["NON_BLOCKING"] != 0
        ]
        is_blocking[self._streams[non_blocking]] = False
        rows = np.flatnonzero(self._eager | calls.mask(Effect.WAITS_FOR_STREAM))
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
            successful_rows(self._calls, Effect.WAITS_FOR_STREAM), self._waiting_copies()
        )
        yield self._into(self._host, rows, rows)
        rows = np.flatnonzero(self._eager & self._calls.mask(Effect.SIGNALS_HOST))
        yield self._into(self._callbacks, rows, rows)

    def _waiting_copies(self) -> CallRows:
        """The host waits for blocking copies to or from itself, and any to pageable memory."""
        calls, allocations = self._calls, self._run.derived(Allocations)
        rows = np.flatnonzero(self._eager & calls.mask("memcpy") & (calls["result"] == 0))

        def sides(side: str, rows: CallRows) -> tuple[Array, Array]:
            found = allocations.segment_at(as_addresses(calls.at(side, rows)), rows)
            on_host = np.isin(
                calls.at(f"{side}_type", rows), [MEMORY_TYPE["HOST"], MEMORY_TYPE["UNIFIED"]]
            )
            return on_host & (found < 0), take_or(allocations.on_host, found, False)

        blocking = calls.at("blocking", rows) != 0
        to_pageable, to_pinned = sides("destination", rows)
        from_host = np.zeros(len(rows), bool)
        from_host[blocking] = np.logical_or(*sides("source", rows[blocking]))
        waiting: CallRows = rows[to_pageable | (blocking & to_pinned) | from_host]
        return waiting

    @cached_property
    def _device_waits(self) -> tuple[CallRows, CallRows]:
        """The calls that wait for all devices, and those that wait for the current one only."""
        calls, devices = self._calls, self._run.derived(CurrentDevices)
        rows = successful_rows(calls, Effect.WAITS_FOR_DEVICE)
        frees_null = calls.where(lambda op: op.frees)[rows] & (calls.at("address", rows) == 0)
        rows = rows[~frees_null & ~np.isin(rows, self._run.derived(frees_without_wait)[0])]
        is_local = np.zeros(len(rows), bool)
        if devices.has_several:
            is_local = calls.mask(Effect.SYNCHRONIZES)[rows] & (devices.current(rows) != NONE)
        # Any wait may have been among the calls that were dropped.
        gaps = self._run.derived(rows_before_gaps)
        return np.sort(np.append(rows[~is_local], gaps)), rows[is_local]

    def known_finished(self, rows: CallRows) -> CallRows:
        """The first call after which the host knew that the work at each row was done, or NEVER."""
        waited = self.happens_before.first_after(self._host, self._streams[rows], rows)
        for_all, for_one = self._device_waits
        if len(for_one):
            devices = self._run.derived(CurrentDevices)
            own = devices.of_work(rows)
            waits = next_rows(devices.current(for_one), for_one, own, rows)
            waited = np.minimum(waited, np.where(own == NONE, next_in(for_one, rows), waits))
        return np.minimum(waited, next_in(for_all, rows))

    def assumed_finished(self, rows: CallRows) -> CallRows:
        """The same, if callbacks and waits for values are trusted to order all that they could."""
        finished = self.known_finished(rows)
        if len(self.hidden_syncs):
            called = self.happens_before.first_after(self._callbacks, self._streams[rows], rows)
            barriers = self.hidden_syncs[self._calls.mask(Effect.HIDDEN_ORDER)[self.hidden_syncs]]
            finished = np.minimum(np.minimum(finished, called), next_in(barriers, rows))
        return finished

    def unfinished(self, row: int) -> CallRows:
        """The rows of the work that may still have been running when the call at `row` was made."""
        rows, (barriers, _) = self._run.derived(eager_work), self._device_waits
        since = barriers[barriers < row].max(initial=NONE)
        rows = rows[(rows > since) & (rows <= row)]
        return np.compress(self.known_finished(rows) >= row, rows)
