"""The edges that a capture's calls make, which change when a call is taken out."""

from dataclasses import dataclass, field

from graphreel.format.calls import Calls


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
        name = "" if node else calls.operation(row).name
        return cls(
            row, stream, node, event * (name == "record_event"), event * (name == "wait_event")
        )


@dataclass
class CaptureEdges:
    dependencies: dict[int, list[int]] = field(default_factory=dict)
    """By the row that makes a node."""
    outside: list[int] = field(default_factory=list)
    """Rows that are no longer part of the capture, since their stream or event is not."""
    joined: bool = True


def capture_edges(origin: int, steps: list[CapturedCall]) -> CaptureEdges:
    course = CaptureEdges()
    # For each stream and event: the nodes to follow, and the last step of each stream before it.
    streams: dict[int, tuple[list[int], dict[int, int]]] = {origin: ([], {})}
    events: dict[int, tuple[list[int], dict[int, int]]] = {}
    for step in steps:
        if step.waits not in events if step.waits else step.stream not in streams:
            course.outside.append(step.row)
            events.pop(step.records, None)
            continue
        nodes, seen = streams.get(step.stream, ([], {}))
        if step.waits:
            more, others = events[step.waits]
            nodes = [*dict.fromkeys(nodes + more)]
            seen = {each: max(seen.get(each, 0), others.get(each, 0)) for each in seen | others}
        elif step.node:
            course.dependencies[step.row], nodes = nodes, [step.node]
        elif step.records:
            events[step.records] = nodes, seen
        if step.waits or step.node:
            streams[step.stream] = nodes, seen | {step.stream: step.row}
    known = streams[origin][1]
    course.joined = all(known.get(each) == seen.get(each) for each, (_, seen) in streams.items())
    return course
