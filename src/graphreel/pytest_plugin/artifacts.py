"""Keeps the trace of a failed test."""

from importlib.metadata import version
from pathlib import Path

from graphreel.analysis.findings import Finding
from graphreel.errors import GraphreelError
from graphreel.format.trace import Trace
from graphreel.format.writer import write_trace
from graphreel.report.findings import finding_lines
from graphreel.text import plain
from graphreel.tracer.destination import claim_unused_path, make_folder, safe_name

_LONGEST_NAME = 60


def finding_text(finding: Finding) -> str:
    return "\n".join(map(plain, finding_lines(finding)))


def keep_trace(trace: Trace, folder: Path, test: str) -> tuple[Path | None, str]:
    """Its path, and a line that says where it is, or why it could not be kept."""
    name = safe_name(test.partition("::")[2].replace("::", ".").strip("]") or test, _LONGEST_NAME)
    trace.header.recorder = version("graphreel")
    try:
        make_folder(folder)
        with claim_unused_path(folder / name) as path:
            write_trace(trace, path, force=True)
    except (GraphreelError, OSError) as error:
        return None, plain(f"trace: not kept, since {getattr(error, 'message', error)}")
    return path, plain(f"trace: {path}")
