"""Resolves a journal's addresses and names to what people read, on the machine that made it."""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from msgspec.structs import replace as changed

from graphreel.format.records import Frame
from graphreel.format.stacks import rewrite_stacks
from graphreel.format.trace import Trace
from graphreel.tracer import binutils

MAX_LINE_LENGTH = 240


def _without_host_stubs(frames: list[Frame]) -> Iterator[Frame]:
    """A kernel's host stub has the line of its definition. The line to show has the `<<<>>>`."""
    for callee, frame in itertools.pairwise([Frame(), *frames]):
        is_stub = "__device_stub_" in frame.function or callee.file.endswith(".stub.c")
        yield changed(frame, own=False) if is_stub else frame


def _lines_of(directory: str, file: str) -> list[str]:
    """A comment in another encoding must not cost the whole file its text, as in `linecache`."""
    path = Path("/", directory, file)
    with suppress(OSError):
        if path.is_file():
            return path.read_text("utf-8-sig", errors="replace").split("\n")
    return []


def _with_text(frames: list[Frame], directory: str) -> Iterator[Frame]:
    lines_of = cache(partial(_lines_of, directory))
    for frame in frames:
        if frame.own and 0 < frame.line <= len(lines := lines_of(frame.file)):
            frame = changed(frame, text=lines[frame.line - 1].strip()[:MAX_LINE_LENGTH])
        yield frame


def resolve_sources(trace: Trace) -> Trace:
    """Adds files, lines, the text of the user's own lines, and demangled kernel names."""
    header, definitions = trace.header, trace.definitions
    notes, resolved = list(header.notes), {}
    if binutils.is_installed():
        resolved = binutils.native_frames(trace)
        names = binutils.demangled([kernel.name for kernel in definitions.kernels])
        pairs = zip(definitions.kernels, names, strict=True)
        definitions = changed(definitions, kernels=[changed(k, demangled=n) for k, n in pairs])
    else:
        notes.append("native lines and demangled names are missing: binutils is not installed")

    def resolve(stack: list[Frame]) -> Iterator[Frame]:
        return _without_host_stubs([each for one in stack for each in resolved.get(one) or [one]])

    definitions = rewrite_stacks(definitions, resolve)
    definitions.frames = list(_with_text(definitions.frames, header.directory))
    if definitions.frames and not header.python and not any(f.own for f in definitions.frames):
        why = "the program was stripped or built without -g"
        if any("\N{REPLACEMENT CHARACTER}" in frame.module for frame in definitions.frames):
            why = "the program's path is not valid UTF-8"
        notes.append(f"there are no source lines: {why}")
    return replace(trace, header=changed(header, notes=notes), definitions=definitions)
