"""What `record` says when the program has ended."""

import shlex
from collections.abc import Iterator, Sequence

from graphreel.format.calls import IN_FLIGHT
from graphreel.format.records import Trigger
from graphreel.format.trace import Trace
from graphreel.text import counted, size_text


def _record_command(command: Sequence[str], launch: int) -> str:
    return f"graphreel record --memory --launch {launch} -- {shlex.join(command)}"


def _trigger_lines(trace: Trace, trigger: Trigger, command: Sequence[str]) -> Iterator[str]:
    if trigger.kind:
        event = "faulted" if trigger.kind == "fault" else "made a NaN or an infinity"
        if not trigger.lasted:
            event += " that the program downloaded, and that later launches overwrote"
        yield f"the trigger fired: launch {trigger.launch:,} {event}"
        if trigger.problem:
            yield f"the memory before that launch could not be kept: {trigger.problem}"
            yield f"to record it, run: {_record_command(command, trigger.launch)}"
        else:
            yield f"to find the node, run: graphreel bisect {shlex.quote(str(trace.path))}"
    else:
        events = {"nan": "made a lasting NaN or infinity", "fault": "faulted"}
        launches = "no launch that it watched" if trigger.blind_spot else "no launch"
        asked = ", and none ".join(events[kind] for kind in trigger.asked)
        yield f"the trigger did not fire: {launches} {asked}"
        if launch := trigger.first_harmless:
            yield (
                f"launch {launch:,} was the first to leave one that does not count: it did not "
                "last, a loss scaler handled it, or it looks like a mask or a start value"
            )
            yield f"to record that launch, run: {_record_command(command, launch)}"
    if trigger.blind_spot:
        yield f"the trigger could not watch every launch: {trigger.blind_spot}"


def summary_lines(trace: Trace, command: Sequence[str] = ()) -> Iterator[str]:
    """`command` is the one that `record` ran, which may have started the trace's process."""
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
    if header.trigger:
        lines = _trigger_lines(trace, header.trigger, command or header.command)
        yield from (f"  {line}" for line in lines)
    yield from (f"  note: {note}" for note in header.notes)
