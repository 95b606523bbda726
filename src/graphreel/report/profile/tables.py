"""Sections with tables, and their plain text."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphreel.format.records import Frame
from graphreel.text import ellipsized, plain

_WIDEST_CELL = 56


class ProfileRow(NamedTuple):
    numbers: tuple[str, ...]
    names: tuple[str, ...]
    share: float = 0
    """Of its section's cost. Below 0 for a saving."""
    call: int = 0
    node: int = 0
    module: str = ""
    """A module's path, which can have `*` for a number."""


@dataclass(frozen=True)
class ProfileTable:
    title: str
    number_headings: tuple[str, ...]
    name_headings: tuple[str, ...]
    rows: Sequence[ProfileRow]
    brief: int = 3
    """How many rows the one-screen report shows."""


@dataclass(frozen=True)
class ProfileSection:
    title: str
    summary: str
    share: float = 0
    """How much of the program's time or memory it accounts for."""
    remarks: list[str] = field(default_factory=list)
    tables: list[ProfileTable] = field(default_factory=list)
    help: str = ""


def percent(share: float) -> str:
    return "<1%" if 0 < share < 0.005 else f"{share:.0%}"


def location(source: Frame | None) -> str:
    return source.place if source else "(no stack)"


def used_columns(table: ProfileTable, rows: Sequence[ProfileRow]) -> list[int]:
    """The name columns in which any row has text."""
    return [n for n in range(len(table.name_headings)) if any(row.names[n] for row in rows)]


def _table_lines(table: ProfileTable, everything: bool) -> Iterator[str]:
    if not (rows := table.rows if everything else table.rows[: table.brief]):
        return
    columns, count = used_columns(table, rows), len(table.number_headings)
    rest = f" (top {len(rows)} of {len(table.rows):,})" if len(rows) < len(table.rows) else ""
    headings = table.number_headings, table.name_headings
    cells = [
        [*numbers, *(plain(names[n]) for n in columns)]
        for numbers, names in (headings, *((row.numbers, row.names) for row in rows))
    ]
    cells[0][-1] += rest
    widest = 1 << 20 if everything else _WIDEST_CELL
    widths = [min(max(map(len, column)), widest) for column in zip(*cells, strict=True)]
    for *first, last in cells:
        padded = (
            cell.rjust(width) if n < count else ellipsized(cell, width).ljust(width)
            for n, (cell, width) in enumerate(zip(first, widths, strict=False))
        )
        yield f"    {'  '.join([*padded, last])}".rstrip()


def section_lines(section: ProfileSection, everything: bool) -> Iterator[str]:
    yield f"{section.title}: {section.summary}"
    yield from (f"  {remark}" for remark in section.remarks)
    for table in section.tables:
        yield from _table_lines(table, everything)
    if section.help:
        yield f"  help: {section.help}"


def profile_lines(
    sections: Sequence[ProfileSection], unchecked: Sequence[str], everything: bool = False
) -> Iterator[str]:
    for index, section in enumerate(sections):
        if index:
            yield ""
        yield from section_lines(section, everything)
    if unchecked:
        yield from ("", "not measured:", *(f"  - {line}" for line in unchecked))
