"""`graphreel check`."""

import sys
from pathlib import Path

import click

from graphreel.cli import EXIT_FOUND
from graphreel.cli.options import json_option, trace_argument
from graphreel.cli.printing import print_json, print_lines


@click.command("check")
@trace_argument
@json_option
def command(path: Path, as_json: bool) -> None:
    """Say what went wrong, on which line, and what to do.

    It needs no GPU. The exit code is 1 if it finds an error, and 0 for warnings and notes.

    \b
    graphreel check run.reel
    """
    from graphreel.analysis.report import check_run
    from graphreel.analysis.report_text import report_json, report_lines
    from graphreel.format.reader import read_trace
    from graphreel.model.run import Run

    report = check_run(Run(read_trace(path)))
    if as_json:
        print_json(report_json(report))
    else:
        print_lines(report_lines(report))
    if report.count("error"):
        sys.stdout.flush()
        sys.exit(EXIT_FOUND)
