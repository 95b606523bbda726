"""Resolves a journal's addresses and names to what people read, on the machine that made it."""

import itertools
import os
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from pathlib import Path

from msgspec.structs import replace as changed

from graphreel.format.journal.definitions import BinaryDefinition
from graphreel.format.journal.reader import JournalTrace
from graphreel.format.records import Frame
from graphreel.format.stacks import rewrite_stacks
from graphreel.format.trace import Trace
from graphreel.format.user_code import is_installed_library, is_library_source
from graphreel.format.user_lines import with_user_lines
from graphreel.tracer import binutils
from graphreel.tracer.program_files import ProgramFiles

MAX_LINE_LENGTH = 240


def _is_same_file(loaded: BinaryDefinition, path: Path, build_id: bytes) -> bool:
    if loaded.build_id:
        return build_id == loaded.build_id
    status = path.stat()
    return (status.st_size, status.st_mtime_ns) == (loaded.size, loaded.modified)


def _without_host_stubs(frames: list[Frame]) -> Iterator[Frame]:
    """A kernel's host stub has the line of its definition. The line to show has the `<<<>>>`."""
    for callee, frame in itertools.pairwise([Frame(), *frames]):
        is_stub = "__device_stub_" in frame.function or callee.file.endswith(".stub.c")
        yield changed(frame, own=False) if is_stub else frame


class _Resolver:
    def __init__(self, trace: Trace, files: ProgramFiles) -> None:
        self._files, self._folder = files, Path("/", trace.header.directory)
        self._loaded: dict[str, list[BinaryDefinition]] = defaultdict(list)
        self._started = 0
        if isinstance(trace, JournalTrace):
            self._started = trace.loaded_at
            for binary in trace.binaries:
                self._loaded[binary.path].append(binary)
        self._lines_of = cache(self._read_lines)
        self.notes: set[str] = set()

    def _binary_with_lines(self, module: str) -> Path | None:
        """The file that the process had loaded, if it has debug lines and can still be read."""
        loaded, versions = (
            self._loaded[module],
            [*self._files.binary_versions(self._folder / module)],
        )
        for path in versions:
            build_id, has_lines = binutils.binary_facts(path)
            if all(_is_same_file(each, path, build_id) for each in loaded):
                return path if has_lines else None
        if "\N{REPLACEMENT CHARACTER}" in module:
            self.notes.add("there are no source lines: the program's path is not valid UTF-8")
        elif any(each.size or each.build_id for each in loaded) and "/" in module:
            what = "rebuilt or replaced" if os.path.exists(self._folder / module) else "deleted"
            self.notes.add(f"{module} was {what} after it was loaded, so it has no source lines")
        return None

    def _is_own(self, module: str, file: str) -> bool:
        """An installed library is the user's only if it was built here, as extensions often are."""
        source = self._folder / file
        if not file or is_library_source(str(source)):
            return False
        return not is_installed_library(module) or os.path.exists(source)

    def _look_up(self, module: str, offsets: list[int]) -> dict[Frame, list[Frame]]:
        try:
            binary = self._binary_with_lines(module)
            found = binutils.source_lines(binary, offsets) if binary else {}
        except subprocess.TimeoutExpired:
            self.notes.add(f"{module} has no source lines: binutils took {binutils.TIMEOUT} s")
            return {}
        return {
            Frame(module=module, offset=offset): [
                Frame(*line, module=module, offset=offset, own=self._is_own(module, line.file))
                for line in lines
            ]
            for offset, lines in found.items()
        }

    def native_frames(self, frames: list[Frame]) -> dict[Frame, list[Frame]]:
        """For each address with a line, its frame and those that it was inlined into."""
        offsets: dict[str, list[int]] = defaultdict(list)
        for frame in frames:
            if frame.module and not frame.line:
                offsets[frame.module].append(frame.offset)
        with ThreadPoolExecutor() as pool:
            found = pool.map(self._look_up, offsets, offsets.values())
            return {address: frames for each in found for address, frames in each.items()}

    def _read_lines(self, file: str, module: str) -> list[str]:
        """The text that ran: from before the process started, or before it built this module."""
        versions = self._files.source_versions(self._folder / file)
        latest = max([self._started, *(each.modified for each in self._loaded[module])])
        if valid := [each for each in versions if each.since <= latest or not self._started]:
            return valid[-1].lines
        if versions:
            self.notes.add(
                f"{file} changed while the program ran, so the trace has none of its text; "
                "line numbers are those of the code that ran"
            )
        return []

    def with_text(self, frame: Frame) -> Frame:
        lines = self._lines_of(frame.file, frame.module) if frame.is_own_line else []
        if not 0 < frame.line <= len(lines):
            return frame
        text = lines[frame.line - 1].strip()
        if len(text) > MAX_LINE_LENGTH:
            text = text[: MAX_LINE_LENGTH - 1] + "…"
        return changed(frame, text=text)


def resolve_sources(trace: Trace, files: ProgramFiles | None = None) -> Trace:
    """Adds files, lines, the text of the user's own lines, and demangled kernel names."""
    resolver, definitions = _Resolver(trace, files or ProgramFiles()), trace.definitions
    resolved = {}
    if binutils.is_installed():
        resolved = resolver.native_frames(definitions.frames)
        names = binutils.demangle(kernel.name for kernel in definitions.kernels)
        kernels = [changed(k, demangled=names.get(k.name, k.name)) for k in definitions.kernels]
        definitions = changed(definitions, kernels=kernels)
    else:
        resolver.notes.add(
            "native lines and demangled names are missing: binutils is not installed"
        )

    def resolve(stack: list[Frame]) -> Iterator[Frame]:
        return _without_host_stubs([each for one in stack for each in resolved.get(one) or [one]])

    definitions = rewrite_stacks(definitions, resolve)
    definitions.frames = [*map(resolver.with_text, definitions.frames)]
    has_lines = trace.header.python or any(frame.own for frame in definitions.frames)
    if definitions.frames and not has_lines and not resolver.notes:
        resolver.notes.add(
            "there are no source lines: the program was stripped or built without -g"
        )
    header = changed(trace.header, notes=[*trace.header.notes, *sorted(resolver.notes)])
    return with_user_lines(replace(trace, header=header, definitions=definitions))
