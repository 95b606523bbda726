"""`graphreel updates`: each update, its verdict and its reasons."""

import sys
from pathlib import Path

import click

from graphreel.cli import collect_garbage_rarely
from graphreel.cli.options import json_option, parse_number, predicted_hip_option, trace_argument
from graphreel.cli.printing import print_lines
from graphreel.cli.progress import progress


@click.command("updates")
@trace_argument
@click.option("--refused", is_flag=True, help="Only the updates that were not accepted.")
@click.option("--executable", type=parse_number, metavar="N", help="Only those of one executable.")
@click.option("--call", type=parse_number, metavar="N", help="Only the update at this call.")
@click.option("--all", "everything", is_flag=True, help="Show every list in full.")
@predicted_hip_option
@json_option
def command(
    path: Path,
    refused: bool,
    executable: int | None,
    call: int | None,
    everything: bool,
    version: str | None,
    as_json: bool,
) -> None:
    """Show each update of an executable graph, its verdict and its reasons.

    A refusal gets all its reasons, and an accepted update what it changed. Both vendors' verdicts
    are predicted, and the text shows the other vendor's where it differs.

    \b
    graphreel updates run.reel
    graphreel updates run.reel --call 4211 --hip 6.3
    """
    collect_garbage_rarely()
    from graphreel.analysis.updates.selection import select_updates
    from graphreel.format.reader import read_trace
    from graphreel.model.run import Run
    from graphreel.report.updates import json_chunks, text_lines

    with progress("explaining updates"):
        run = Run(read_trace(path), version)
        chosen = select_updates(run, refused, executable, call)
        lines = [] if as_json else list(text_lines(run, chosen, everything or call is not None))
    if as_json:
        sys.stdout.writelines(json_chunks(run, chosen))
    else:
        print_lines(lines)
