"""Resolves a journal's addresses and names to what people read, on the machine that made it."""

import itertools
import linecache
import os
from collections.abc import Iterator
from dataclasses import replace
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


def _with_text(frame: Frame, directory: str) -> Frame:
    path = Path("/", directory, frame.file)
    if not (frame.own and os.path.isfile(path)):
        return frame
    return changed(frame, text=linecache.getline(str(path), frame.line).strip()[:MAX_LINE_LENGTH])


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
    definitions.frames = [_with_text(frame, header.directory) for frame in definitions.frames]
    if definitions.frames and not header.python and not any(f.own for f in definitions.frames):
        notes.append("there are no source lines: the program was stripped or built without -g")
    return replace(trace, header=changed(header, notes=notes), definitions=definitions)
