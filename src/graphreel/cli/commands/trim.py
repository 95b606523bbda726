"""`graphreel trim`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from graphreel.cli.options import (
    force_option,
    json_option,
    output_option,
    parse_number,
    parse_span,
    trace_argument,
)
from graphreel.cli.printing import print_json, print_lines
from graphreel.cli.progress import progress
from graphreel.text import counted, size_text

if TYPE_CHECKING:
    from graphreel.format.scrubbing import SharedContents

_NAMES_SHOWN = 12


def _launch(text: str) -> int:
    return -1 if text.strip().lower() == "last" else parse_number(text)


def _remains_lines(left: "SharedContents") -> Iterator[str]:
    from graphreel.analysis.updates.wording import listed
    from graphreel.format.records import Kernel
    from graphreel.model.kernels import short_name

    def some(names: list[str]) -> str:
        return f"{len(names):,}: {listed(names, _NAMES_SHOWN)}" if names else ""

    def brief(names: list[str]) -> str:
        """Templates share a short name, so the count is of those."""
        return some([*dict.fromkeys(short_name(Kernel(name)) for name in names)])

    yield "removed: memory contents, fingerprints, kernel code, source text, the command line,"
    yield "  folders, host and user names, the names of marked ranges, and all variables but the"
    yield "  runtimes' own"
    yield "what remains, beside the calls and their times (--json lists every name in full):"
    rows = {
        "kernel names": brief(left.kernels),
        "file names": some(left.files),
        "function names": brief(left.functions),
        "module names": some(left.modules),
        "op names": some(left.ops),
        "tensor names": some(left.tensors),
        "argument names": some(left.argument_names),
        "argument bytes": f"{size_text(left.argument_bytes)}, as the kernels were given them",
        "GPU": ", ".join(left.devices),
        "versions": ", ".join(left.versions),
        "variables": " ".join(f"{name}={value}" for name, value in left.variables.items()),
        "notes": "; ".join(left.notes),
    }
    yield from (f"  {label:<15} {text or 'none'}" for label, text in rows.items())


@click.command("trim")
@trace_argument
@click.option(
    "--graph", type=parse_number, metavar="N", help="The calls that build, update or launch it."
)
@click.option("--launch", type=_launch, metavar="N|last", help="One graph launch, counted from 1.")
@click.option("--finding", metavar="CODE|N", help="A finding of `check`, by code or position.")
@click.option("--calls", "--call", type=parse_span, metavar="A-B", help="These call numbers.")
@click.option("--time", metavar="A..B", help="14:03:10..14:03:12, 1.5s..2s, or -10s.. (the end).")
@click.option(
    "--range", "--mark", "mark", metavar="NAME", help="NVTX or ROCTX ranges. * is any text."
)
@click.option("--share", is_flag=True, help="Remove what is private, and list what remains.")
@output_option
@force_option
@json_option
def command(
    path: Path,
    finding: str | None,
    share: bool,
    output: Path | None,
    force: bool,
    as_json: bool,
    **selectors: Any,
) -> None:
    """Keep a part of a trace, with everything that it depends on.

    The result checks and replays, and its calls and graphs keep their numbers. A call must pass
    every selector. With none, every call is kept.

    \b
    graphreel trim run.reel --launch last -o small.reel
    graphreel trim run.reel --finding stale-pointer --share -o bug.reel
    """
    from graphreel.analysis.checks.runner import check_run
    from graphreel.analysis.trimming.selection import Selection, select_finding, select_rows
    from graphreel.analysis.trimming.trim import trim_to_finding, trim_to_rows
    from graphreel.files import check_output, unused_name
    from graphreel.format.reader import read_trace
    from graphreel.format.scrubbing import for_sharing, shared_contents
    from graphreel.format.writer import write_trace
    from graphreel.model.run import Run

    selection = Selection(**selectors)
    if finding is not None and selection != Selection():
        raise click.UsageError("--finding takes no other selector")
    run = Run(read_trace(path))
    output = output or unused_name(Path(f"{path.stem}-{'shared' if share else 'trimmed'}"), ".reel")
    check_output(output, force, [path])
    with progress("trimming"):
        if finding is None:
            trace = trim_to_rows(run, select_rows(run, selection))
        else:
            trace = trim_to_finding(run, select_finding(check_run(run).findings, finding))
        trace = for_sharing(trace) if share else trace
        write_trace(trace, output, force)
    left, size = shared_contents(trace) if share else None, output.stat().st_size
    if as_json:
        counts = {"calls": len(trace.calls), "original_calls": len(run.calls), "size": size}
        print_json({"output": str(output), **counts, "remains": left})
    else:
        kept = f"{len(trace.calls):,} of {counted(len(run.calls), 'call')}"
        print_lines([f"wrote {output}: {kept}, {size_text(size)}"])
        print_lines(_remains_lines(left) if left else [])
