import sys
from pathlib import Path

import click

from graphreel.cli import EXIT_FOUND
from graphreel.cli.options import PATH, json_option, trace_argument
from graphreel.cli.printing import print_json, print_lines


@click.command()
@trace_argument
@click.argument("other", type=PATH)
@json_option
def command(path: Path, other: Path, as_json: bool) -> None:
    """Show where two traces part.

    They can be a recording and its replay, two replays, or two runs of a program, on one vendor
    or on both. Exits with 1 if they diverge.

    \b
    graphreel diff good.reel bad.reel
    """
    from graphreel.analysis.diff.comparing import diff_runs
    from graphreel.analysis.diff.report import diff_json, diff_lines
    from graphreel.format.reader import read_trace
    from graphreel.model.run import Run

    first = read_trace(path)
    diff = diff_runs(Run(first), Run(read_trace(other)))
    if as_json:
        print_json(diff_json(diff))
    else:
        print_lines(diff_lines(diff, first))
    sys.stdout.flush()
    sys.exit(EXIT_FOUND if diff.divergences else 0)
