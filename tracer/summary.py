"""What `record` says when the program has ended."""

from collections.abc import Iterator

from graphreel.format.calls import IN_FLIGHT
from graphreel.format.trace import Trace
from graphreel.text import counted, size_text


def summary_lines(trace: Trace) -> Iterator[str]:
    header, totals = trace.header, trace.header.totals
    counts = [
        counted(totals.calls, "call"),
        counted(totals.graphs, "graph"),
        counted(totals.launches, "launch"),
    ]
    if totals.updates:
        counts.append(f"{counted(totals.updates, 'update')} ({totals.refused_updates:,} refused)")
    if totals.snapshots:
        counts.append(f"the memory of {counted(totals.snapshots, 'launch')}")
    size = size_text(trace.path.stat().st_size) if trace.path else ""
    yield f"wrote {trace.path} ({size}): {', '.join(counts)}"
    in_flight = (trace.calls["result"] == IN_FLIGHT).nonzero()[0]
    if len(in_flight) and not header.complete:
        call = trace.calls.call(in_flight[-1])
        symbol = trace.definitions.symbols[call.symbol]
        yield f"  incomplete: the process ended during call {call.number:,}, {symbol}"
    if header.stopped:
        yield f"  incomplete: recording stopped early, as {header.stopped}"
    yield from (f"  note: {note}" for note in header.notes)
