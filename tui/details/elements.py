"""The elements that differ after a node, as numbers."""

from collections.abc import Iterator

from graphreel.text import counted
from graphreel.tui.lines import Line, cell, joined
from graphreel.tui.links import ShowElements
from graphreel.tui.node_values import NodeValues, Table
from graphreel.tui.rows.document import Item, heading, remark

_IN_BRIEF = 4


def table_items(table: Table, most: int | None = None) -> Iterator[Item]:
    title, elements, sides = table
    dtype, listed = elements.typed.dtype, elements.first[:most]
    rows = [("element", *sides, "difference")]
    for index, one, other in listed:
        gap = f"{other - one:+.3g}" if dtype.is_float else f"{int(other) - int(one):+,}"
        rows.append((f"{index:,}", dtype.text(one), dtype.text(other), gap.replace("+nan", "NaN")))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]

    def aligned(row: tuple[str, ...], styles: list[str]) -> Line:
        columns = zip(row, styles, widths, strict=True)
        return joined(
            (cell((text, style), width, right=True) for text, style, width in columns), "   "
        )

    yield heading(title)
    verb = "differs" if elements.count == 1 else "differ"
    count = counted(elements.count, "value")
    yield Item(f"{count} {verb}, as {elements.typed}, by up to {elements.largest:.3g}")
    yield Item(aligned(rows[0], ["dim"] * 4), wraps=False)
    yield from (
        Item(aligned(row, ["dim", "text", "text", "note"]), wraps=False) for row in rows[1:]
    )
    if elements.count > len(listed):
        yield remark(f"and {elements.count - len(listed):,} more")


def value_items(values: NodeValues, node: int) -> Iterator[Item]:
    """How a node fared, and the first of its elements that differ."""
    if (step := values.steps.get(node)) is None:
        return
    stepped, first, label = values.stepped, values.first_wrong, ("values", "dim")
    after = (
        f", downstream of {stepped.label(first)}"
        if first is not None and step in values.downstream
        else ""
    )
    if values.has_tables(node):
        what = "differ" if step in values.differing else "depend on the order"
        text = joined(
            [(f"{what} in launch {stepped.number:,}{after}", "warning"), ("v lists them", "link")],
            "  ",
        )
        yield Item(text, label, ShowElements(node, stepped.launch_row))
    elif values.diff:
        is_compared = step in values.diff.compared
        yield Item(
            (f"agree{after}", "good") if is_compared else (f"not compared{after}", "dim"), label
        )
    for table in values.tables(node, at_once=True):
        yield from table_items(table, _IN_BRIEF)
