"""Accepted findings. Their code and function survive an edit that moves lines."""

import re
from collections.abc import Iterable
from pathlib import Path

import msgspec

from graphreel.analysis.findings import Finding
from graphreel.errors import GraphreelError
from graphreel.files import output_file
from graphreel.format.records import Frame
from graphreel.text import plain

BaselineKey = tuple[str, str]

MAX_BASELINE_BYTES = 64 << 20
_HEADING = "# Findings that `graphreel check --baseline` accepts: a code, then a function.\n"
_ADVICE = "Make one with `graphreel check TRACE --write-baseline FILE`."


class _Entry(msgspec.Struct):
    code: str
    source: Frame | None = None


class _CheckOutput(msgspec.Struct):
    findings: list[_Entry]


def _function(frame: Frame | None) -> str:
    if frame is None:
        return "?"
    file = (frame.file or frame.module).rpartition("/")[2]
    # Every file has a `<module>`, and many a `<lambda>`.
    if not frame.function or frame.function.startswith("<"):
        return f"{file or '?'}{frame.function and ':'}{frame.function}"
    return frame.function


def baseline_key(finding: Finding | _Entry) -> BaselineKey:
    return finding.code, plain(_function(finding.source)).strip()


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BASELINE_BYTES + 1)
        if len(content) > MAX_BASELINE_BYTES:
            raise GraphreelError(f"the baseline {path} is past the limit of 64 MiB", _ADVICE)
        return content.decode("utf-8-sig")
    except OSError as error:
        raise GraphreelError(
            f"cannot read the baseline {path}: {error.strerror}", _ADVICE
        ) from error
    except UnicodeError as error:
        raise GraphreelError(f"the baseline {path} is not UTF-8 text", _ADVICE) from error


def read_baseline(path: Path) -> frozenset[BaselineKey]:
    """Reads what `write_baseline` wrote, or what `check --json` printed."""
    text = _read_text(path)
    if text.lstrip().startswith("{"):
        try:
            return frozenset(
                map(baseline_key, msgspec.json.decode(text, type=_CheckOutput).findings)
            )
        except (msgspec.DecodeError, RecursionError) as error:
            raise GraphreelError(f"the baseline {path} is not valid: {error}", _ADVICE) from error
    keys = set()
    for number, line in enumerate(map(str.strip, text.splitlines()), 1):
        # The name of a C++ lambda has a # in it, though never after a space.
        if entry := re.fullmatch(r"([A-Za-z-]+)\s+([^#\s].*?)(?:\s+#.*)?", line):
            keys.add((entry[1].lower(), entry[2]))
        elif line and not line.startswith("#"):
            raise GraphreelError(f"{path}:{number}: expected a code, then a function", _ADVICE)
    return frozenset(keys)


def write_baseline(findings: Iterable[Finding], path: Path, force: bool = False) -> int:
    """Returns the number of entries."""
    keys = sorted(set(map(baseline_key, findings)))
    with output_file(path, force) as file:
        file.write("".join([_HEADING, *(f"{code} {name}\n" for code, name in keys)]).encode())
    return len(keys)
