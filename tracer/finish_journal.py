"""Turns a journal into a finished trace."""

import os
from importlib.metadata import version
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.format.container import is_journal, map_file
from graphreel.format.journal.parts import delete_journal
from graphreel.format.journal.reader import read_journal
from graphreel.format.trace import Trace
from graphreel.format.writer import write_trace
from graphreel.tracer.program_files import ProgramFiles
from graphreel.tracer.source_lines import resolve_sources


def open_journal(path: Path) -> Trace:
    data = map_file(path)
    if not is_journal(data):
        raise GraphreelError(f"{path} is not a journal", "A .reel file is finished already.")
    # Finishing copies lines from the files that a journal names.
    if hasattr(os, "geteuid") and path.stat().st_uid != os.geteuid() != 0:
        raise GraphreelError(f"{path} belongs to another user, who must finish it")
    return read_journal(path, data)


def write_finished(
    journal: Trace, output: Path, force: bool = False, files: ProgramFiles | None = None
) -> Trace:
    trace = resolve_sources(journal, files)
    if trace.header.keep:
        from graphreel.tracer.retention import without_partial_history

        trace = without_partial_history(trace)
    if trace.header.trigger:
        from graphreel.analysis.trimming.subset import with_needed_memory

        trace = with_needed_memory(trace)
    trace.header.recorder = version("graphreel")
    write_trace(trace, output, force)
    trace.path = output
    return trace


def finish_journal(
    journal: Trace, output: Path, force: bool = False, files: ProgramFiles | None = None
) -> Trace:
    """Writes the trace, then deletes the journal unless its process is still writing it."""
    trace = write_finished(journal, output, force, files)
    if journal.path and journal.header.ending.how != "running":
        delete_journal(journal.path)
    return trace
