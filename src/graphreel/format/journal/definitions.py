"""What a journal defines beside its calls, as `pack_definition` writes it in C."""

from collections.abc import Iterator
from typing import Annotated, Any, TypeVar, get_args

import msgpack
import msgspec
from msgspec import Meta, Struct

from graphreel.errors import TraceError
from graphreel.format.journal.layout import DEFINITIONS_CHUNK, JournalChunk, chunks_of
from graphreel.format.records import ArgumentLayout, Natural
from graphreel.spec.enumeration import Vendor

T = TypeVar("T")
Number = Annotated[int, Meta(ge=0, le=(1 << 32) - 1)]


class _Definition(Struct, array_like=True):
    pass


class ProcessDefinition(_Definition, tag="process"):
    schema: str
    pid: Natural
    host: str
    directory: str
    command: bytes


class JournalSchema(Struct):
    operations: list[tuple[str, list[str]]]
    """Each operation's name and its fields, in the order of its words."""
    symbols: list[tuple[str, str]]
    """Each function's name and vendor."""


class VariableDefinition(_Definition, tag="variable"):
    name: str
    value: str


class PythonDefinition(_Definition, tag="python"):
    version: str


class NoteDefinition(_Definition, tag="note"):
    text: str


class RuntimeDefinition(_Definition, tag="runtime"):
    vendor: Vendor
    path: str
    version: Natural
    is_soft: int
    devices: list[tuple[str, Natural, str]]


class NativeStackDefinition(_Definition, tag="native_stack"):
    number: Number
    frames: list[tuple[str, Natural]]


class PythonStackDefinition(_Definition, tag="python_stack"):
    number: Number
    frames: list[tuple[str, str, Natural]]


class KernelDefinition(_Definition, tag="kernel"):
    number: Number
    name: str
    image: Natural
    parameters: ArgumentLayout | None


class ImageDefinition(_Definition, tag="image"):
    number: Natural
    offset: Natural
    size: Natural


class PagesDefinition(ImageDefinition, tag="pages"):
    pass


class MemoryDefinition(_Definition, tag="memory"):
    slot: Natural
    """The launch, by the offset of its slot in the file, or with --keep by its lane and index."""
    is_after: int
    regions: list[tuple[Natural, Natural, int, str, Natural, bytes]]
    """An empty list of pages stands for the last one at that address."""


Definition = (
    ProcessDefinition
    | VariableDefinition
    | PythonDefinition
    | NoteDefinition
    | RuntimeDefinition
    | NativeStackDefinition
    | PythonStackDefinition
    | KernelDefinition
    | ImageDefinition
    | PagesDefinition
    | MemoryDefinition
)


def _invalid(error: Exception) -> TraceError:
    return TraceError(f"the journal's definitions are not valid: {error}")


def definition_chunks(data: memoryview) -> Iterator[JournalChunk]:
    return (chunk for chunk in chunks_of(data) if chunk.kind == DEFINITIONS_CHUNK)


def decode_definitions(chunk: JournalChunk) -> list[Definition]:
    try:
        size = len(chunk.content) + 1
        unpacker = msgpack.Unpacker(unicode_errors="replace", max_buffer_size=size)
        unpacker.feed(chunk.content[: chunk.used])
        return msgspec.convert(list(unpacker), list[Definition], builtin_types=(bytes,))
    except (ValueError, TypeError, msgpack.UnpackException, msgspec.MsgspecError) as error:
        raise _invalid(error) from error


def schema_of(processes: list[ProcessDefinition]) -> JournalSchema:
    if not processes:
        raise TraceError("the journal ends before its first call")
    try:
        return msgspec.json.decode(processes[0].schema, type=JournalSchema)
    except (ValueError, msgspec.MsgspecError) as error:
        raise _invalid(error) from error


class JournalDefinitions:
    """A journal's definitions by type."""

    def __init__(self, data: memoryview) -> None:
        self._by_type: dict[type, list[Any]] = {kind: [] for kind in get_args(Definition)}
        for chunk in definition_chunks(data):
            for each in decode_definitions(chunk):
                self._by_type[type(each)].append(each)
        self.schema = schema_of(self[ProcessDefinition])

    def __getitem__(self, kind: type[T]) -> list[T]:
        return self._by_type[kind]
