"""`graphreel info`."""

from pathlib import Path

import click

from graphreel.cli.options import json_option, trace_argument
from graphreel.cli.printing import print_json, print_lines


@click.command("info")
@trace_argument
@json_option
def command(path: Path, as_json: bool) -> None:
    """Show what a trace holds, and how the run ended.

    \b
    graphreel info run.reel
    """
    from graphreel.analysis.summary import summarize, summary_json, summary_rows

    summary = summarize(path)
    if as_json:
        print_json(summary_json(summary))
        return
    rows = list(summary_rows(summary))
    width = max(len(label) for label, _ in rows)
    print_lines(f"{label:{width}}  {value}" for label, value in rows)
