"""Findings as SARIF 2.1.0, for code review."""

import json
import re
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from graphreel.analysis.findings import CheckReport, Finding
from graphreel.analysis.jobs.folder import processes_text
from graphreel.analysis.jobs.job_check import SharedFinding
from graphreel.format.records import Frame, Header
from graphreel.text import plain

_SCHEMA = (
    "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
)


def _message(*lines: str) -> dict[str, str]:
    """Brackets would start a link."""
    return {
        "text": "\n".join(re.sub(r"[\\\[\]]", r"\\\g<0>", plain(line)) for line in lines if line)
    }


class _Locations:
    """A review tool wants paths from the root of the checkout."""

    def __init__(self, roots: list[str], trace: Path) -> None:
        self._roots, self._trace = [PurePosixPath(root) for root in roots if root], trace

    def _uri(self, file: str) -> str:
        path = PurePosixPath(file)
        inside = (path.relative_to(root) for root in self._roots if path.is_relative_to(root))
        path = next(inside, path)
        return ("file://" if path.is_absolute() else "") + quote(str(path), errors="replace")

    def location(self, frame: Frame | None) -> dict[str, Any]:
        """A call without a line is placed in the trace itself."""
        if not (frame and frame.file and frame.line):
            return {"physicalLocation": {"artifactLocation": {"uri": self._uri(str(self._trace))}}}
        physical = {
            "artifactLocation": {"uri": self._uri(frame.file)},
            "region": {"startLine": frame.line},
        }
        logical = [{"name": plain(frame.function), "kind": "function"}] if frame.function else []
        return {"physicalLocation": physical, "logicalLocations": logical}


def _result(finding: Finding, codes: list[str], locations: _Locations) -> dict[str, Any]:
    related = [
        {"id": number, **locations.location(line.source)}
        | {
            "message": _message(
                f"{line.role}, call {line.call:,}" + (f": {line.detail}" if line.detail else "")
            )
        }
        for number, line in enumerate(finding.evidence, 1)
    ]
    who = f"In {processes_text(finding.members)}." if isinstance(finding, SharedFinding) else ""
    return {
        "ruleId": finding.code,
        "ruleIndex": codes.index(finding.code),
        "level": finding.severity,
        "message": _message(finding.message, who, finding.help and f"help: {finding.help}"),
        "locations": [locations.location(finding.source)],
        "relatedLocations": related,
        "occurrenceCount": max(finding.count, 1),
    }


def sarif_text(
    report: CheckReport, headers: Sequence[Header], trace: Path, problems: Sequence[str] = ()
) -> str:
    """Paths are relative to the current folder, or else to the one in which the program ran."""
    locations = _Locations(
        [str(Path.cwd()), *dict.fromkeys(each.directory for each in headers)], trace
    )
    codes = sorted({finding.code for finding in report.findings})
    rules = [{"id": code, "shortDescription": {"text": code.replace("-", " ")}} for code in codes]
    notifications = [
        *({"level": "error", "message": _message(line)} for line in problems),
        *(
            {"level": "note", "message": _message(f"not checked: {line}")}
            for line in report.unchecked
        ),
    ]
    run = {
        "tool": {"driver": {"name": "graphreel", "version": version("graphreel"), "rules": rules}},
        "invocations": [
            {"executionSuccessful": not problems, "toolExecutionNotifications": notifications}
        ],
        "results": [_result(finding, codes, locations) for finding in report.findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"
