"""What a trace holds, in brief. For a finished run it reads the header alone, without NumPy."""

import shlex
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, structs

from graphreel.format.endings import ending_text
from graphreel.format.header import read_header
from graphreel.format.records import Frame, Header
from graphreel.text import counted, duration_text, size_text

if TYPE_CHECKING:
    from graphreel.format.trace import Trace

IN_FLIGHT_SHOWN = 8
_LAST_YEAR_9999 = 253_402_000_000


class InFlightCall(Struct):
    call: int
    function: str
    source: Frame | None


class TraceSummary(Struct):
    header: Header
    size: int
    in_flight: list[InFlightCall]
    """The calls that never returned."""


def in_flight_calls(trace: "Trace") -> list[InFlightCall]:
    from graphreel.format.calls import IN_FLIGHT

    calls, symbols = trace.calls, trace.definitions.symbols
    return [
        InFlightCall(int(calls["number"][row]), symbols[calls["symbol"][row]], trace.source(row))
        for row in (calls["result"] == IN_FLIGHT).nonzero()[0].tolist()
    ]


def summarize(path: Path) -> TraceSummary:
    header, in_flight = read_header(path), []
    if header.totals.in_flight and not header.complete:
        from graphreel.format.reader import read_trace

        in_flight = in_flight_calls(read_trace(path))
    return TraceSummary(header, path.stat().st_size, in_flight)


def local_time(unix_nanoseconds: int) -> time.struct_time:
    return time.localtime(min(unix_nanoseconds // 10**9, _LAST_YEAR_9999))


def _origin_rows(header: Header) -> Iterator[tuple[str, str]]:
    if header.command:
        yield "program", shlex.join(header.command)
    when = local_time(header.started)
    parts = [
        time.strftime("%Y-%m-%d %H:%M:%S", when) if header.started else "",
        f"on {header.host}" if header.host else "",
        f"process {header.pid}" if header.pid else "",
        f"Python {header.python}" if header.python else "",
        f"by graphreel {header.recorder}" if header.recorder else "",
    ]
    if any(parts):
        yield "recorded", ", ".join(filter(None, parts))
    if origin := header.origin:
        yield "replay of", f"{origin.trace or 'a trace'}, recorded on {origin.vendor.upper()}"
        yield from (("", label) for label in origin.labels)
    for runtime in header.runtimes:
        yield "runtime", ", ".join(filter(None, (runtime.release, runtime.path)))
    for number, device in enumerate(header.devices):
        parts = [
            device.name,
            device.architecture,
            size_text(device.memory) if device.memory else "",
        ]
        parts.append("a soft GPU, which runs no device code" if device.kind == "soft" else "")
        yield f"device {number}", ", ".join(filter(None, parts))
    for index, (name, value) in enumerate(header.environment.items()):
        yield "" if index else "variables", f"{name}={value}"


def summary_rows(summary: TraceSummary) -> Iterator[tuple[str, str]]:
    """Labels and their values. An empty label continues the row before it."""
    header, totals = summary.header, summary.header.totals
    yield from _origin_rows(header)
    span = f"{counted(totals.threads, 'thread')} in {duration_text(totals.duration)}"
    yield (
        "calls",
        f"{totals.calls:,} from {span}" + (f", {totals.failed:,} failed" if totals.failed else ""),
    )
    yield "graphs", f"{totals.graphs:,}, and {counted(totals.executables, 'executable')}"
    yield "launches", f"{totals.launches:,}"
    refused = f", {totals.refused_updates:,} refused" if totals.refused_updates else ""
    yield "updates", f"{totals.updates:,}{refused}"
    around = f"around {counted(totals.snapshots, 'launch')}"
    yield "memory", around if totals.snapshots else "not recorded (`record --memory` adds it)"
    if trigger := header.trigger:
        cause = "a fault" if trigger.kind == "fault" else "a NaN or an infinity"
        fired = f"fired by {cause} in launch {trigger.launch:,}" if trigger.kind else "did not fire"
        yield "trigger", f"{','.join(trigger.asked)}: {fired}"
    incomplete = "" if header.complete else "; the trace is incomplete"
    yield "ended", ending_text(header.ending) + incomplete
    if header.stopped:
        yield "", header.stopped
    if earlier := summary.in_flight[:-IN_FLIGHT_SHOWN]:
        yield "in flight", f"{counted(len(earlier), 'earlier call')}, which `calls --failed` lists"
    for each in summary.in_flight[-IN_FLIGHT_SHOWN:]:
        location = f" at {each.source.place}" if each.source else ""
        yield "in flight", f"call {each.call:,}, {each.function}{location}"
    for number, note in enumerate(header.notes):
        yield "" if number else "not recorded", note
    yield "size", size_text(summary.size)


def summary_json(summary: TraceSummary) -> dict[str, Any]:
    fields = structs.asdict(summary.header)
    totals = structs.asdict(fields.pop("totals"))
    runtimes = [
        {**structs.asdict(each), "release": each.release} for each in summary.header.runtimes
    ]
    extra = {"complete": summary.header.complete, "size": summary.size, "runtimes": runtimes}
    return {**fields, **totals, **extra, "calls_in_flight": summary.in_flight}
