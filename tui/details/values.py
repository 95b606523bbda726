"""What a node's buffers held after it ran, in one trace."""

import threading
from collections.abc import Iterator

import numpy as np

from graphreel.analysis.values.node_values import NodeBuffer, node_buffers
from graphreel.text import counted
from graphreel.tui.lines import Line, cell, joined, line
from graphreel.tui.links import ShowElements
from graphreel.tui.node_values import NodeValues
from graphreel.tui.rows.document import Item, and_more, heading, remark

_BUFFERS_IN_BRIEF = 6
_LARGEST_IN_BRIEF = 32 << 20
"""A larger buffer is read only when the user asks for it."""
_ELEMENTS_LISTED = 1024
_CELL = 11
_READING = threading.Lock()
"""All buffers of a launch are read through one cursor, and each pane has its own thread."""


def _buffers(values: NodeValues, node: int) -> list[NodeBuffer]:
    """Outputs first, and each buffer once."""
    if (step := values.steps.get(node)) is None:
        return []
    found = sorted(node_buffers(values.stepped, step), key=lambda each: not each.is_written)
    once: dict[tuple[int, int], NodeBuffer] = {}
    return [
        once.setdefault(key, each)
        for each in found
        if (key := (each.view.start, each.size)) not in once
    ]


def _title(buffer: NodeBuffer) -> Line:
    typed = f" as {buffer.element_type}" if buffer.is_kept and not buffer.view.tensor else ""
    return line(
        buffer.view.memory_text + typed, (f"  {buffer.argument_name or buffer.view.role}", "dim")
    )


def _number(value: complex) -> str:
    return str(value) if isinstance(value, int) else f"{value:.5g}".replace("nan", "NaN")


def _summary(buffer: NodeBuffer) -> Line:
    summary = buffer.summary
    infinities = counted(summary.infinity_count, "infinity", "infinities")
    return joined(
        [
            line(("min ", "dim"), _number(summary.minimum)),
            line(("max ", "dim"), _number(summary.maximum)),
            (counted(summary.nan_count, "NaN"), "error" if summary.nan_count else "dim"),
            (infinities if summary.infinity_count else "", "warning"),
        ],
        "  ",
    )


def _brief_items(values: NodeValues, node: int) -> Iterator[Item]:
    if not (buffers := _buffers(values, node)):
        return
    yield heading(f"Values after it, in launch {values.stepped.number:,}")
    link = ShowElements(node, values.stepped.launch_row)
    for buffer in buffers[:_BUFFERS_IN_BRIEF]:
        label = "output" if buffer.is_written else "input", "dim"
        if buffer.is_kept and buffer.size <= _LARGEST_IN_BRIEF:
            yield Item(_title(buffer), label, link, [_summary(buffer)])
        else:
            why = "v reads it" if buffer.is_kept else "not in the trace"
            yield Item(line(buffer.view.memory_text, (f"  {why}", "dim")), label, link)
    yield from and_more(len(buffers) - _BUFFERS_IN_BRIEF, "buffers, which v lists")


def _element_items(buffer: NodeBuffer, width: int) -> Iterator[Item]:
    """From the start, or from just before the first NaN."""
    array = buffer.array
    label_width = len(str([length - 1 for length in array.shape])) + 2
    across = 1 << max((width - label_width) // _CELL, 1).bit_length() - 1
    start = int(np.isnan(array).argmax()) // across * across if buffer.summary.nan_count else 0
    listed = array.flat[start : start + _ELEMENTS_LISTED].tolist()
    for offset in range(0, len(listed), across):
        index = [int(each) for each in np.unravel_index(start + offset, array.shape)]
        cells = (
            cell((_number(each), "text" if each == each else "error"), _CELL, right=True)
            for each in listed[offset : offset + across]
        )
        yield Item(line(cell((str(index), "dim"), label_width), *cells), wraps=False)
    if rest := array.size - len(listed):
        yield remark(f"and {rest:,} more, which trace.value() gives in Python")


def _full_items(values: NodeValues, node: int, width: int) -> Iterator[Item]:
    for buffer in _buffers(values, node):
        yield heading(
            line(("Output: " if buffer.is_written else "Input: ", "heading"), _title(buffer))
        )
        if buffer.is_kept:
            yield Item(_summary(buffer))
            yield from _element_items(buffer, width)
        else:
            yield remark("The trace does not hold it: `bisect -o` leaves out large inputs.")


def buffer_items(values: NodeValues, node: int) -> list[Item]:
    """The minimum, the maximum and the NaNs of each buffer."""
    with _READING:
        return list(_brief_items(values, node))


def array_items(values: NodeValues, node: int, width: int) -> list[Item]:
    """The same, with the buffers' elements."""
    with _READING:
        return list(_full_items(values, node, width))
