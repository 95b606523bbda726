"""Resolves a journal's addresses and names to what people read, on the machine that made it."""

import itertools
import linecache
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from msgspec.structs import replace as changed

from graphreel.format.records import Frame
from graphreel.format.stacks import rewrite_stacks
from graphreel.format.trace import Trace

MAX_LINE_LENGTH = 240
_PATIENCE = 120
_INSTALLED_LIBRARY = re.compile(r"/(site|dist)-packages/|^/(usr/)?lib|^/opt/rocm")
_LIBRARY_SOURCE = re.compile(
    r"^/usr/(include|lib|local/cuda)|^/opt/rocm|/include/(c\+\+|crt|hip)/|/sysdeps/"
    r"|/targets/[^/]+/include/|/(site|dist)-packages/|\.cudafe1\.(stub\.c|cpp)$"
)


def _run(*command: str | Path, lines: Iterable[str] = ()) -> str:
    text = "".join(f"{line}\n" for line in lines)
    try:
        return subprocess.run(
            command, input=text, capture_output=True, errors="replace", timeout=_PATIENCE
        ).stdout
    except subprocess.TimeoutExpired:
        return ""


def _has_lines(module: Path) -> bool:
    """Asked first, since addr2line takes seconds to find nothing in a framework's library."""
    return os.path.isfile(module) and "debug_line" in _run(
        "readelf", "--sections", "--wide", module
    )


def _is_own(module: str, source: Path) -> bool:
    """An installed library is the user's only if it was built here, as an extension often is."""
    is_foreign = _INSTALLED_LIBRARY.search(module) and not os.path.exists(source)
    return not is_foreign and not _LIBRARY_SOURCE.search(str(source))


def _look_up(directory: str, module: str, offsets: Sequence[int]) -> dict[Frame, list[Frame]]:
    """For each address with a line, its frame and those that it was inlined into."""
    path = Path("/", directory, module)
    if not _has_lines(path):
        return {}
    answer = _run("addr2line", "-afCi", "-e", path, lines=map(hex, offsets))
    found = {}
    for offset, text in zip(offsets, re.split(r"(?m)^0x[0-9a-f]+\n", answer)[1:], strict=False):
        found[Frame(module=module, offset=offset)] = [
            Frame(
                function.strip("?"),
                file if line.strip("?0") else "",
                int(line.replace("?", "0")),
                module=module,
                offset=offset,
                own=bool(line.strip("?0")) and _is_own(module, Path("/", directory, file)),
            )
            for function, file, line in re.findall(r"(.*)\n(.*):(\d+|\?)(?: .*)?\n", text)
        ]
    return found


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


def _native_frames(trace: Trace) -> dict[Frame, list[Frame]]:
    offsets: dict[str, list[int]] = {}
    for frame in trace.definitions.frames:
        if frame.module and not frame.line:
            offsets.setdefault(frame.module, []).append(frame.offset)
    with ThreadPoolExecutor() as pool:
        found = pool.map(
            _look_up, itertools.repeat(trace.header.directory), offsets, offsets.values()
        )
        return {address: frames for each in found for address, frames in each.items()}


def resolve_sources(trace: Trace) -> Trace:
    """Adds files, lines, the text of the user's own lines, and demangled kernel names."""
    header, definitions = trace.header, trace.definitions
    notes, resolved = list(header.notes), {}
    if shutil.which("addr2line"):
        resolved = _native_frames(trace)
        names = _run("c++filt", lines=(kernel.name for kernel in definitions.kernels)).splitlines()
        if len(names) == len(definitions.kernels):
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
