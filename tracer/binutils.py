"""Asks binutils for the lines behind native addresses, and for demangled names."""

import itertools
import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from graphreel.format.records import Frame
from graphreel.format.trace import Trace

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


def _with_real_files(answer: str, module: Path) -> str:
    """Where DWARF 5 means a unit's file 1, binutils 2.40 gives file 0: the one that nvcc generated.

    This hits lambdas and inline functions. Their lines are right.
    """
    if ".cudafe1.cpp:" not in answer:
        return answer
    for table in _run("readelf", "--debug-dump=rawline", module).split("The Directory Table")[1:]:
        folders, _, files = table.partition("The File Name Table")
        named = re.findall(r"(?m)^  [01]\t(\d+)\t(?:\(.*?\): )?(.+)", files)[:2]
        if len(named) == 2 and named[0][1].endswith(".cudafe1.cpp"):
            places = dict(re.findall(r"(?m)^  (\d+)\t(?:\(.*?\): )?(.+)", folders))
            unit, real = (Path(places.get("0", ""), places.get(n, ""), name) for n, name in named)
            answer = answer.replace(f"\n{unit}:", f"\n{real}:")
    return answer


def _look_up(directory: str, module: str, offsets: Sequence[int]) -> dict[Frame, list[Frame]]:
    """For each address with a line, its frame and those that it was inlined into."""
    path = Path("/", directory, module)
    if not _has_lines(path):
        return {}
    answer = _with_real_files(_run("addr2line", "-afCi", "-e", path, lines=map(hex, offsets)), path)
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


def native_frames(trace: Trace) -> dict[Frame, list[Frame]]:
    offsets: dict[str, list[int]] = {}
    for frame in trace.definitions.frames:
        if frame.module and not frame.line:
            offsets.setdefault(frame.module, []).append(frame.offset)
    with ThreadPoolExecutor() as pool:
        found = pool.map(
            _look_up, itertools.repeat(trace.header.directory), offsets, offsets.values()
        )
        return {address: frames for each in found for address, frames in each.items()}


def demangled(names: Sequence[str]) -> Sequence[str]:
    answers = _run("c++filt", lines=names).splitlines()
    return answers if len(answers) == len(names) else names


def is_installed() -> bool:
    return all(map(shutil.which, ("addr2line", "readelf", "c++filt")))
