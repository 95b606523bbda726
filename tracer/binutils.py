"""Asks binutils for the lines behind native addresses, and for demangled names."""

import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

TIMEOUT = 600
"""Seconds, after which the functions here raise subprocess.TimeoutExpired."""
# Linux takes 128 KiB for an argument, and usually 2 MiB for all of them.
_LONGEST_ARGUMENT, _ARGUMENTS_AT_ONCE = (128 << 10) - 1, 12
_LONGEST_ORDINARY_NAME = 1000


class SourceLine(NamedTuple):
    function: str
    file: str
    line: int
    """0 if unknown."""


def _run(*command: str | Path, lines: Iterable[str] = ()) -> str:
    text = "".join(f"{line}\n" for line in lines)
    return subprocess.run(
        command, input=text, capture_output=True, errors="replace", timeout=TIMEOUT
    ).stdout


def is_installed() -> bool:
    return all(map(shutil.which, ("addr2line", "readelf", "c++filt")))


class BinaryFacts(NamedTuple):
    build_id: bytes
    has_lines: bool
    """Asked first, since addr2line takes seconds to find nothing in a framework's library."""


def binary_facts(binary: Path) -> BinaryFacts:
    answer = _run("readelf", "--sections", "--notes", "--wide", binary)
    build_id = re.search(r"NT_GNU_BUILD_ID[^:]*: ((?:[0-9a-f]{2})+)", answer)
    return BinaryFacts(bytes.fromhex(build_id[1] if build_id else ""), "debug_line" in answer)


def _with_real_files(answer: str, binary: Path) -> str:
    """Where DWARF 5 means a unit's file 1, binutils 2.40 gives file 0: the one that nvcc generated.

    This hits lambdas and inline functions. Their lines are right.
    """
    if ".cudafe1.cpp:" not in answer:
        return answer
    for table in _run("readelf", "--debug-dump=rawline", binary).split("The Directory Table")[1:]:
        folder_table, _, file_table = table.partition("The File Name Table")
        named = re.findall(r"(?m)^  [01]\t(\d+)\t(?:\(.*?\): )?(.+)", file_table)[:2]
        if len(named) == 2 and named[0][1].endswith(".cudafe1.cpp"):
            folders = dict(re.findall(r"(?m)^  (\d+)\t(?:\(.*?\): )?(.+)", folder_table))
            unit, real = (Path(folders.get("0", ""), folders.get(n, ""), name) for n, name in named)
            answer = answer.replace(f"\n{unit}:", f"\n{real}:")
    return answer


def _source_line(function: str, file: str, line: str) -> SourceLine:
    number = int(line) if line.isdecimal() else 0
    return SourceLine(function.strip("?"), file if number else "", number)


def source_lines(binary: Path, offsets: Sequence[int]) -> dict[int, list[SourceLine]]:
    """For each offset, its line and those that it was inlined into."""
    answer = _with_real_files(
        _run("addr2line", "-afCi", "-e", binary, lines=map(hex, offsets)), binary
    )
    return {
        offset: [_source_line(*each) for each in re.findall(r"(.*)\n(.*):(\d+|\?)(?: .*)?\n", text)]
        for offset, text in zip(offsets, re.split(r"(?m)^0x[0-9a-f]+\n", answer)[1:], strict=False)
    }


def demangle(names: Iterable[str]) -> dict[str, str]:
    """c++filt skips long names unless it is told not to, and cuts them off on its input."""
    distinct = {name for name in names if name.isprintable() and name.startswith("_Z")}
    ordinary = [name for name in distinct if len(name) <= _LONGEST_ORDINARY_NAME]
    long = [name for name in distinct if _LONGEST_ORDINARY_NAME < len(name) <= _LONGEST_ARGUMENT]
    answered = [(ordinary, _run("c++filt", lines=ordinary))] if ordinary else []
    for start in range(0, len(long), _ARGUMENTS_AT_ONCE):
        batch = long[start : start + _ARGUMENTS_AT_ONCE]
        answered.append((batch, _run("c++filt", "--no-recurse-limit", *batch)))
    return {
        name: demangled
        for batch, answer in answered
        for name, demangled in zip(batch, answer.split("\n")[:-1], strict=False)
    }
