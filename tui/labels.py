"""Short phrases that lists and details share."""

import time

from graphreel.model.labels import work_label
from graphreel.model.run import Run, recorded_release
from graphreel.model.work_titles import kernel_title
from graphreel.report.measures import bytes_text
from graphreel.report.summary import local_time
from graphreel.spec.effects import Effect
from graphreel.tui.lines import Line, line


def work_text(run: Run, row: int) -> Line:
    """`softmax`, `elementwise_kernel<add>`, `memcpy 4 KiB`."""
    calls, name = run.calls, work_label(run.trace, row)
    kind, more = calls.operation(row).kind, ""
    if kind == "kernel":
        more = kernel_title(run.trace.definitions.kernels[calls["kernel"][row]]).removeprefix(name)
    elif size := bytes_text(calls, row):
        more = f" {size}"
    elif kind and calls.operation(row).has(Effect.STREAM_EVENTS):
        more = f" {calls['event'][row]}"
    return line(name, (more, "dim"))


def call_label(run: Run, row: int) -> str:
    return f"call {run.calls['number'][row]:,}"


def source_location(run: Run, row: int) -> str:
    return frame.place if (frame := run.trace.source(row)) else ""


def clock_text(run: Run, row: int) -> str:
    moment = run.trace.header.started + int(run.calls["start"][row])
    return f"{time.strftime('%H:%M:%S', local_time(moment))}.{moment % 10**9 // 1000:06}"


def side_text(run: Run) -> tuple[str, str]:
    """How and on what runtime a trace was made, and its device and file."""
    header = run.trace.header
    devices = dict.fromkeys(
        "soft GPU" if each.kind == "soft" else each.name for each in header.devices
    )
    how = "replayed" if header.origin else "recorded"
    names = [*devices, run.trace.path.name] if run.trace.path else devices
    return f"{how} on {recorded_release(run)}", " · ".join(names)
