"""The section that says how a file's calls are laid out."""

from typing import Annotated

from msgspec import Meta, Struct

CHUNK_ROWS = 1 << 18
MAX_CALLS = 200_000_000
MAX_RECORD_BYTES = 256 << 20


class Chunk(Struct):
    rows: Annotated[int, Meta(ge=1, le=CHUNK_ROWS)]
    columns: list[str]
    """Those that are not all zero. A list is two: its lengths, and `NAME.items`."""


class FileLayout(Struct):
    operations: list[str]
    """The name of each code in the `operation` column."""
    chunks: list[Chunk]
    handles: dict[str, Annotated[int, Meta(ge=1, le=MAX_CALLS)]]
    """How many ids each kind has, counting 0."""
    aliases: dict[str, str] = {}
    """Blobs that are not stored, since they equal another."""


def column_label(chunk: int, name: str) -> str:
    return f"calls/{chunk}/{name}"
