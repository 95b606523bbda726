"""A profile's tables as items, each row with a bar for its share."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from graphreel.report.profile.tables import ProfileRow, ProfileSection, ProfileTable, used_columns
from graphreel.tui.lines import Line, bar, cell, joined, line
from graphreel.tui.rows.document import Item

_BAR_WIDTH = 10
_WIDEST_NAME = 44
_ROWS_AT_FIRST = 5
_MOST_ROWS = 500
_NAME_STYLES = {"module": "module", "line": "location", "captured": "location"}
_NAME_STYLES |= {"allocated": "location", "made": "location"}


class ProfileEntry(NamedTuple):
    item: Item
    section: ProfileSection
    table: ProfileTable | None = None
    row: ProfileRow | None = None
    """None for a line that is about the whole table or section."""


def _formatter(
    table: ProfileTable, rows: Sequence[ProfileRow]
) -> Callable[[ProfileRow | None], Line]:
    """It gives a row's line, or the headings for None."""
    columns = used_columns(table, rows)
    headings = ProfileRow(table.number_headings, table.name_headings)
    every = [headings, *rows]
    number_widths = [
        max(map(len, each)) for each in zip(*(row.numbers for row in every), strict=True)
    ]
    name_widths = {n: min(max(len(row.names[n]) for row in every), _WIDEST_NAME) for n in columns}

    def text(row: ProfileRow | None) -> Line:
        style = "text" if row else "dim"
        numbers = zip((row or headings).numbers, number_widths, strict=True)
        cells = [cell((number, style), width, right=True) for number, width in numbers]
        for n in columns:
            name = (row or headings).names[n]
            span = name, _NAME_STYLES.get(table.name_headings[n], style) if row else style
            cells.append(line(span) if n == columns[-1] else cell(span, name_widths[n]))
        share = row.share if row else 0
        start = bar(abs(share), _BAR_WIDTH), "good" if share < 0 else "kernel"
        return line(start, " ", joined(cells, "  "))

    return text


def _table_entries(
    section: ProfileSection, table: ProfileTable, is_open: bool
) -> Iterator[ProfileEntry]:
    shown = _MOST_ROWS if is_open else table.brief and max(table.brief, _ROWS_AT_FIRST)
    if rows := table.rows[:shown]:
        text = _formatter(table, rows)
        yield ProfileEntry(Item(text(None), wraps=False, is_skipped=True), section, table)
        yield from (ProfileEntry(Item(text(row), wraps=False), section, table, row) for row in rows)
    if rest := len(table.rows) - len(rows):
        more = f"▸ {rest:,} more" if rows else f"▸ {table.title} ({rest:,})"
        more = f"and {rest:,} more, which `graphreel profile --all` lists" if is_open else more
        yield ProfileEntry(Item(line(" " * (_BAR_WIDTH + 1), (more, "inner"))), section, table)


def profile_entries(
    sections: Sequence[ProfileSection], opened: frozenset[tuple[str, str]]
) -> Iterator[ProfileEntry]:
    """`opened` has the titles of a section and of a table in it that shows all its rows."""
    for section in sections:
        title = line((f"{section.title}: ", "heading"), (section.summary, "strong"))
        yield ProfileEntry(Item(title, is_heading=True), section)
        yield from (ProfileEntry(Item(each), section) for each in section.remarks)
        if section.help:
            yield ProfileEntry(Item(line(("help: ", "good"), section.help)), section)
        for table in section.tables:
            yield from _table_entries(section, table, (section.title, table.title) in opened)
