"""The edges that a capture's calls make, which change when a call is taken out."""

from dataclasses import dataclass, field

from graphreel.format.calls import Calls
from graphreel.spec import Effect


@dataclass(frozen=True)
class CapturedCall:
    row: int
    stream: int
    node: int
    records: int
    waits: int
    """The event that it records or waits for, if that makes no node."""

    @classmethod
    def at(cls, calls: Calls, row: int) -> "CapturedCall":
        stream, node, event = (calls.value(name, row) for name in ("stream", "node", "event"))
        operation = calls.operation(row)
        records = event if operation.has(Effect.RECORDS_EVENT) and not node else 0
        waits = event if operation.has(Effect.STREAM_WAITS_FOR_EVENT) and not node else 0
        return cls(row, stream, node, records, waits)


@dataclass
class CaptureEdges:
    dependencies: dict[int, list[int]] = field(default_factory=dict)
    """By the row that makes a node."""
    outside: list[int] = field(default_factory=list)
    """Rows that are no longer part of the capture, since their stream or event is not."""
    joined: bool = True


def capture_edges(origin: int, calls: list[CapturedCall]) -> CaptureEdges:
    edges = CaptureEdges()
    # For each stream and event: the nodes to follow, and the last call of each stream before it.
    streams: dict[int, tuple[list[int], dict[int, int]]] = {origin: ([], {})}
    events: dict[int, tuple[list[int], dict[int, int]]] = {}
    for call in calls:
        if call.waits not in events if call.waits else call.stream not in streams:
            edges.outside.append(call.row)
            events.pop(call.records, None)
            continue
        nodes, seen = streams.get(call.stream, ([], {}))
        if call.waits:
            more, others = events[call.waits]
            nodes = [*dict.fromkeys(nodes + more)]
            seen = {each: max(seen.get(each, 0), others.get(each, 0)) for each in seen | others}
        elif call.node:
            edges.dependencies[call.row], nodes = nodes, [call.node]
        elif call.records:
            events[call.records] = nodes, seen
        if call.waits or call.node:
            streams[call.stream] = nodes, seen | {call.stream: call.row}
    known = streams[origin][1]
    edges.joined = all(known.get(each) == seen.get(each) for each, (_, seen) in streams.items())
    return edges
