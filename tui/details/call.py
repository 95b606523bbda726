"""One call."""

from collections.abc import Iterator

import numpy as np

from graphreel.model.facts import Facts
from graphreel.report.calls_text import function_label, result_text
from graphreel.text import duration_text
from graphreel.tui.details.facts import fact_items, scope_items
from graphreel.tui.details.fields import (
    argument_items,
    call_attribute_items,
    field_items,
    launch_item,
)
from graphreel.tui.details.finding import findings_items
from graphreel.tui.details.sources import frame_text, source_text, stack_items
from graphreel.tui.labels import clock_text, work_text
from graphreel.tui.lines import line
from graphreel.tui.links import AtUpdate
from graphreel.tui.rows.calls import result_style
from graphreel.tui.rows.document import Item
from graphreel.tui.state import ViewState


def call_items(state: ViewState, row: int) -> Iterator[Item]:
    run, call = state.run, state.run.calls.call(row)
    definitions, frame = run.trace.definitions, run.trace.source(row)
    if frame:
        yield Item(frame_text(frame, "dim"), ("source", "dim"), below=source_text(frame))
    outcome = result_text(call.result), result_style(call.result) if call.result else "good"
    result = line(function_label(run, row), (" → ", "dim"), outcome)
    if row in run.executables.updates:
        yield Item(line(result, "  ", ("reasons", "link")), ("result", "dim"), AtUpdate(row))
    else:
        yield Item(result, ("result", "dim"))
    thread = f"thread {call.thread} (id {definitions.threads[call.thread]})"
    yield Item(
        f"{clock_text(run, row)}, for {duration_text(call.duration)}, on {thread}", ("time", "dim")
    )
    yield from fact_items(run.derived(Facts).of_calls(np.array([row])))
    yield from scope_items(run, row)
    if is_kernel := call.operation.kind == "kernel":
        yield Item(work_text(run, row), ("kernel", "dim"))
        yield launch_item(run, row)
    yield from field_items(run, row)
    yield from call_attribute_items(run, row)
    yield from findings_items(run, state.findings_by_row.get(row, ()))
    yield from stack_items(run, row)
    if is_kernel:
        yield from argument_items(run, row)
