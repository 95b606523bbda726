"""What a picture shows, in any format. Its text is not yet escaped."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

ChangeState = Literal["same", "added", "removed", "changed", "folded"]
COLOURS: dict[ChangeState, tuple[str, str]] = {
    "same": ("#f6f8fa", "#57606a"),
    "added": ("#dafbe1", "#1a7f37"),
    "removed": ("#ffebe9", "#cf222e"),
    "changed": ("#fff8c5", "#9a6700"),
    "folded": ("#ffffff", "#8c959f"),
}
"""The fill and the line."""


@dataclass(frozen=True)
class Box:
    key: str
    lines: list[str]
    state: ChangeState = "same"
    is_blamed: bool = False


@dataclass(frozen=True)
class Arrow:
    source: str
    target: str
    state: ChangeState = "same"
    label: str = ""
    opens: bool = False
    """It leads from a node to the graph inside it."""


@dataclass
class Subgraph:
    key: str
    title: str
    boxes: list[Box] = field(default_factory=list)
    groups: list["Subgraph"] = field(default_factory=list)

    def walk(self) -> Iterator["Subgraph"]:
        yield self
        for group in self.groups:
            yield from group.walk()


@dataclass
class Diagram:
    title: list[str]
    root: Subgraph
    arrows: list[Arrow]

    @property
    def boxes(self) -> list[Box]:
        return [box for group in self.root.walk() for box in group.boxes]
