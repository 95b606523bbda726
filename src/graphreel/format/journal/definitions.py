"""What a journal defines beside its calls, as `pack_definition` writes it in C.

A new kind needs only a subclass of `Definition`, in any module. Unknown kinds are ignored.
"""

from collections import defaultdict
from typing import Annotated, Any, TypeVar

import msgpack
import msgspec
from msgspec import Meta, Struct

from graphreel.errors import TraceError
from graphreel.format.journal.layout import DEFINITIONS_CHUNK, chunks_of
from graphreel.format.records import ArgumentLayout, Natural
from graphreel.spec.enumeration import Vendor

Number = Annotated[int, Meta(ge=0, le=(1 << 32) - 1)]


class Definition(Struct, array_like=True):
    """Its tag is the kind that `pack_definition` was given. Its fields follow in order."""


class ProcessDefinition(Definition, tag="process"):
    schema: str
    pid: Natural
    host: str
    directory: str
    command: bytes
    run: str = ""
    loaded_at: Natural = 0
    """The Unix time in nanoseconds at which the program started."""


class JournalSchema(Struct):
    operations: list[tuple[str, list[str]]]
    """Each operation's name and its fields, in the order of its words."""
    symbols: list[tuple[str, str]]
    """Each function's name and vendor."""


class VariableDefinition(Definition, tag="variable"):
    name: str
    value: str


class PythonDefinition(Definition, tag="python"):
    version: str


class NoteDefinition(Definition, tag="note"):
    text: str


class RuntimeDefinition(Definition, tag="runtime"):
    vendor: Vendor
    path: str
    version: Natural
    is_soft: int
    devices: list[tuple[str, Natural, str]]


class BinaryDefinition(Definition, tag="binary"):
    """The program or a library, as it was when a stack first passed through it."""

    path: str
    build_id: bytes
    size: Natural
    modified: Natural


class NativeStackDefinition(Definition, tag="native_stack"):
    number: Number
    frames: list[tuple[str, Natural]]


class PythonStackDefinition(Definition, tag="python_stack"):
    number: Number
    frames: list[tuple[str, str, Natural]]


class KernelDefinition(Definition, tag="kernel"):
    number: Number
    name: str
    image: Natural
    parameters: ArgumentLayout | None


class ImageDefinition(Definition, tag="image"):
    number: Natural
    offset: Natural
    size: Natural


class PagesDefinition(ImageDefinition, tag="pages"):
    pass


class BlobDefinition(Definition, tag="blob"):
    """One piece of a blob."""

    label: str
    content: bytes


class MemoryDefinition(Definition, tag="memory"):
    slot: Natural
    """The launch's slot id: its offset in the file, or with --keep its lane and index."""
    is_after: int
    regions: list[tuple[Natural, Natural, int, str, Natural, bytes]]
    """An empty list of pages stands for the last one at that address."""


D = TypeVar("D", bound=Definition)


def _invalid(error: Exception) -> TraceError:
    return TraceError(f"the journal's definitions are not valid: {error}")


class JournalDefinitions:
    """`definitions[Kind]` lists those of one kind, in the order in which they were written."""

    def __init__(self, data: memoryview | None = None) -> None:
        self._bytes_read: dict[int, int] = {}
        self._unchecked: dict[object, list[Any]] = defaultdict(list)
        self._checked: dict[type, list[Any]] = defaultdict(list)
        self._schema: JournalSchema | None = None
        if data is not None:
            self.extend(data)

    def extend(self, data: memoryview) -> None:
        """Reads what the journal has gained since the last time."""
        for chunk in chunks_of(data):
            start = self._bytes_read.get(chunk.offset, 0)
            if chunk.kind == DEFINITIONS_CHUNK and chunk.used > start:
                self._unpack(chunk.content[start : chunk.used])
                self._bytes_read[chunk.offset] = chunk.used

    def _unpack(self, content: memoryview) -> None:
        try:
            unpacker = msgpack.Unpacker(unicode_errors="replace", max_buffer_size=len(content) + 1)
            unpacker.feed(content)
            for items in unpacker:
                self._unchecked[items[0]].append(items)
        except (ValueError, TypeError, LookupError, msgpack.UnpackException) as error:
            raise _invalid(error) from error

    def take_new(self, kind: type[D]) -> list[D]:
        """Those that nobody has asked for yet. They are not kept."""
        unchecked = self._unchecked.pop(kind.__struct_config__.tag, [])
        try:
            return [msgspec.convert(items, kind, builtin_types=(bytes,)) for items in unchecked]
        except (ValueError, TypeError, msgspec.MsgspecError) as error:
            raise _invalid(error) from error

    def discard(self, *kinds: type[Definition]) -> None:
        for kind in kinds:
            self._unchecked.pop(kind.__struct_config__.tag, None)

    def discard_unread(self) -> None:
        self._unchecked.clear()

    def __getitem__(self, kind: type[D]) -> list[D]:
        self._checked[kind] += self.take_new(kind)
        return self._checked[kind]

    @property
    def process(self) -> ProcessDefinition:
        if not self[ProcessDefinition]:
            raise TraceError("the journal ends before its first call")
        return self[ProcessDefinition][0]

    @property
    def environment(self) -> dict[str, str]:
        return {each.name: each.value for each in self[VariableDefinition]}

    @property
    def schema(self) -> JournalSchema:
        try:
            self._schema = self._schema or msgspec.json.decode(
                self.process.schema, type=JournalSchema
            )
        except (ValueError, msgspec.MsgspecError) as error:
            raise _invalid(error) from error
        return self._schema
