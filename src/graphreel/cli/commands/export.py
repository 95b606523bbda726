"""`graphreel export`."""

import sys
from pathlib import Path
from typing import Any

import click

from graphreel.cli import EXIT_FOUND
from graphreel.cli.exporting import FORMATS, ExportRequest, export, format_of
from graphreel.cli.options import (
    PATH,
    force_option,
    json_option,
    parse_number,
    timeout_option,
    trace_argument,
)
from graphreel.cli.printing import print_json, print_lines, print_status
from graphreel.errors import GraphreelError
from graphreel.text import shortened

_OUTPUT_LINES_SHOWN = 20


def _update(text: str) -> int | str:
    return "refused" if text.strip().lower() == "refused" else parse_number(text)


@click.command("export")
@trace_argument
@click.option(
    "--to",
    "--format",
    "to",
    type=click.Choice([*FORMATS], case_sensitive=False),
    metavar="FORMAT",
    help=f"{', '.join(FORMATS)}. By default, what the output's suffix says.",
)
@click.option("--graph", type=parse_number, metavar="N", help="Draw this graph. [most launched]")
@click.option("--update", type=_update, metavar="CALL|refused", help="Draw an update's difference.")
@click.option("--table", "tables", multiple=True, metavar="NAME", help="Only this table.")
@click.option("--verify", is_flag=True, help="Build and run the reproducer. Exit 1 if it fails.")
@timeout_option(60.0, "How long --verify lets it run.")
@click.option("-o", "--output", type=PATH, metavar="FILE", help="Where to write. - is stdout.")
@force_option
@json_option
def command(to: str | None, output: Path | None, as_json: bool, **options: Any) -> None:
    """Write a trace in another tool's format.

    \b
    cuda, hip          a standalone C++ reproducer (cpp: for the trace's own vendor)
    dot, svg, mermaid  a picture of a graph, or of an update's difference
    perfetto           a timeline, with a track for each thread and stream
    parquet, csv       the tables; of a job's folder, partitioned by rank
    markdown, sarif    the findings, for a bug report or for code review

    \b
    graphreel export small.reel --to hip --verify
    graphreel export run.reel --update refused -o refused.svg
    graphreel export job/ --to parquet -o tables
    """
    request = ExportRequest(to=format_of(to, output), output=output, **options)
    if request.to_stdout and as_json:
        raise click.UsageError("--json and -o - would both write to stdout")
    done = export(request)
    verified, say = done.verification, print_status if request.to_stdout else _say
    if as_json:
        print_json(done)
    elif not request.to_stdout:
        print_lines([f"wrote {done.output}: {done.summary}"])
    for line in [] if as_json else done.caveats:
        say(f"  {line}")
    if verified and not as_json:
        notable = [
            line for line in verified.output[:-1] if not line.endswith("SUCCESS, as recorded")
        ]
        for line in shortened(notable, _OUTPUT_LINES_SHOWN):
            say(f"  | {line}")
        outcome = "still fails" if verified.still_fails else "does not fail"
        say(f"{outcome} with {verified.on}: {verified.detail}")
    sys.stdout.flush()
    if done.problems:
        raise GraphreelError(
            f"not all of {request.path} was exported", "\n".join(shortened(done.problems, 10))
        )
    if verified and verified.still_fails:
        sys.exit(EXIT_FOUND)


def _say(line: str) -> None:
    print_lines([line])
