"""Adds scopes, stacks and tensor types to a trace that is being put together."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Generic, TypeVar

from graphreel.format.records import Frame, Scope, TensorType
from graphreel.format.trace import Trace
from graphreel.format.user_code import python_frames

T = TypeVar("T", bound=Hashable)
SourceLine = tuple[str, str, int]
"""A file, a function and a line."""


class _Interned(Generic[T]):
    def __init__(self, items: list[T]) -> None:
        self._items = items
        self._indices = {item: index for index, item in reversed(list(enumerate(items)))}

    def index(self, item: T) -> int:
        """Appends the item if it is new."""
        if item not in self._indices:
            self._indices[item] = len(self._items)
            self._items.append(item)
        return self._indices[item]


class FrameworkTables:
    def __init__(self, trace: Trace) -> None:
        definitions = trace.definitions
        self.scopes = _Interned[Scope](definitions.scopes)
        self.tensor_types = _Interned[TensorType](definitions.tensor_types)
        self._frames = _Interned[Frame](definitions.frames)
        self._stacks = _Interned[tuple[int, ...]](definitions.stacks)

    def stack_index(self, lines: Sequence[SourceLine]) -> int:
        """The lines come innermost first."""
        return self._stacks.index(tuple(map(self._frames.index, python_frames(lines))))


def source_lines(frames: Iterable[Frame]) -> list[SourceLine]:
    return [(frame.file, frame.function, frame.line) for frame in frames]
