"""Reads what `info` needs, and no more."""

from pathlib import Path

from graphreel.format.container import Sections, is_journal
from graphreel.format.file_access import OpenFile
from graphreel.format.records import Header


def read_header(path: Path) -> Header:
    data = OpenFile(path)
    if not is_journal(data) and (sections := Sections(path, data, most=1)).is_whole:
        return sections.record("header", Header)
    # The totals of a journal or of a cut file have to be counted.
    from graphreel.format.reader import read_trace

    return read_trace(path).header
