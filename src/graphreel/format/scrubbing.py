"""Takes out of a trace what tells of the machine, its user and their data."""

from dataclasses import replace
from pathlib import PurePosixPath

from msgspec.structs import replace as changed

from graphreel.format.records import Frame
from graphreel.format.stacks import rewrite_stacks
from graphreel.format.trace import Trace


def _name(path: str) -> str:
    return PurePosixPath(path).name


def without_machine(trace: Trace) -> Trace:
    """Keeps file names but no folder, and no host name. Code and memory stay."""

    def without_folders(stack: list[Frame]) -> list[Frame]:
        return [changed(f, file=_name(f.file), module=_name(f.module)) for f in stack]

    header = trace.header
    header = changed(
        header,
        command=[_name(word) for word in header.command],
        directory="",
        host="",
        runtimes=[changed(runtime, path=_name(runtime.path)) for runtime in header.runtimes],
        notes=[" ".join(map(_name, note.split(" "))) for note in header.notes],
        origin=header.origin and changed(header.origin, trace=_name(header.origin.trace)),
    )
    return replace(
        trace, header=header, definitions=rewrite_stacks(trace.definitions, without_folders)
    )
