"""Reads what `info` needs, and no more."""

from pathlib import Path

from graphreel.format.container import Sections, decode, is_journal, map_file
from graphreel.format.layout import MAX_RECORD_BYTES
from graphreel.format.records import Header


def decode_header(sections: Sections) -> Header:
    return decode(sections.read("header", MAX_RECORD_BYTES), Header, "header")


def read_header(path: Path) -> Header:
    data = map_file(path)
    if not is_journal(data) and (sections := Sections(path, data, most=1)).is_whole:
        return decode_header(sections)
    # The totals of a journal or of a cut file have to be counted.
    from graphreel.format.reader import read_trace

    return read_trace(path).header
