"""Wrapped text in sections, whose items can lead somewhere."""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from graphreel.text import plain
from graphreel.tui.lines import Line, Text, cell, clipped, line, text_of, width_of, wrapped
from graphreel.tui.links import Link
from graphreel.tui.rows.base import Rows


@dataclass(frozen=True)
class Item:
    text: Text
    label: Text = ""
    """The labels of one section line up in a column."""
    link: Link | None = None
    below: Sequence[Text] = ()
    """More lines, such as source text."""
    explain: Callable[[], Iterable["Item"]] | None = None
    is_heading: bool = False
    wraps: bool = True
    is_skipped: bool = False
    """The cursor passes it by, as it does a heading."""


def heading(text: Text) -> Item:
    return Item((text, "heading") if isinstance(text, str) else text, is_heading=True)


def remark(text: str) -> Item:
    return Item((text, "dim"))


def and_more(count: int, what: str = "") -> Iterator[Item]:
    """The line that ends a list which was cut short, if it was."""
    if count > 0:
        yield Item((f"and {count:,} more {what}".strip(), "dim"), " ")


class Document(Rows):
    def __init__(self, items: Iterable[Item] = (), is_spaced: bool = True) -> None:
        self.items, self._is_spaced = list(items), is_spaced
        self._lines: list[Line] = []
        self._ranges: list[range] = []
        self.width = 0

    def __len__(self) -> int:
        return len(self.items)

    def _sections(self) -> Iterator[tuple[Item, int]]:
        for _, group in groupby(self.items, lambda item: item.is_heading):
            items = list(group)
            widest = max(width_of(line(item.label)) for item in items)
            yield from ((item, min(widest, self.width // 3) + 2) for item in items)

    def _item_lines(self, item: Item, indent: int) -> Iterator[Line]:
        indent = indent if item.label else 0
        room, margin = self.width - indent, cell(item.label, indent)
        for text in map(line, (item.text, *item.below)):
            for each in wrapped(text, room) if item.wraps else [clipped(text, room)]:
                yield margin + each
                margin = line(" " * indent)

    def fit(self, width: int, height: int) -> None:
        if width == self.width:
            return
        self.width, self._lines, self._ranges = width, [], []
        for item, indent in self._sections():
            if item.is_heading and self._lines and self._is_spaced:
                self._lines.append([])
            start = len(self._lines)
            self._lines += self._item_lines(item, indent)
            self._ranges.append(range(start, len(self._lines)))

    @property
    def height(self) -> int:
        return len(self._lines)

    def line(self, y: int) -> Line:
        return self._lines[y]

    def lines_of(self, entry: int) -> range:
        return self._ranges[entry]

    def entry_at(self, y: int) -> int:
        return max(bisect_right(self._ranges, y, key=lambda each: each.start) - 1, 0)

    def is_selectable(self, entry: int) -> bool:
        return not (self.items[entry].is_heading or self.items[entry].is_skipped)

    def as_text(self) -> str:
        unwrapped = Document(self.items)
        unwrapped.fit(1 << 20, 0)
        return "\n".join(plain(text_of(each)).rstrip() for each in unwrapped._lines)
