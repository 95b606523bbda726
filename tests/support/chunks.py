"""Stores a small trace as a large one is stored."""

from unittest.mock import patch

from graphreel.format import writer
from graphreel.format.reader import read_trace


def in_chunks(trace, path, count=7):
    with patch.object(writer, "CHUNK_ROWS", len(trace.calls) // count + 1):
        writer.write_trace(trace, path, force=True)
    return read_trace(path)
