import gc
import os
import sys
from pathlib import Path

import click

from graphreel.cli import EXIT_FOUND
from graphreel.cli.options import PATH, json_option, trace_argument
from graphreel.cli.printing import print_json, print_lines
from graphreel.cli.progress import progress
from graphreel.errors import GraphreelError


def _two_traces(path: Path, other: Path, as_json: bool) -> bool:
    # There can be a divergence for every call, and collecting would find none of them dead.
    gc.disable()
    click.get_current_context().call_on_close(gc.enable)
    from graphreel import api
    from graphreel.report.diff import diff_json, diff_lines, refuse_to_pass_unchecked

    with progress("comparing"):
        first = api.open(path)
        diff = api.diff(first, other)
    if as_json:
        print_json(diff_json(diff))
    else:
        print_lines(diff_lines(diff, first.run.trace))
    sys.stdout.flush()
    refuse_to_pass_unchecked(diff)
    return bool(diff.divergences)


def _ranks(folder: Path, as_json: bool) -> bool:
    from graphreel import api
    from graphreel.report.rank_diff import job_diff_json, job_diff_lines

    with progress("comparing") as show:
        diff = api.diff_ranks(folder, show)
    if as_json:
        print_json(job_diff_json(diff))
    else:
        print_lines(job_diff_lines(diff))
    if diff.problems and not diff.divergences:
        sys.stdout.flush()
        raise GraphreelError(f"not all of {folder} was compared: {diff.problems[0].message}")
    return bool(diff.divergences)


@click.command()
@trace_argument
@click.argument("other", type=PATH, required=False)
@json_option
def command(path: Path, other: Path | None, as_json: bool) -> None:
    """Show where two traces part, or which rank of a job differs.

    They can be a recording and its replay, two replays, or two runs of a program, on one vendor
    or on both. Exits with 1 if they diverge, and else with 2 if something could not be compared.

    \b
    graphreel diff good.reel bad.reel
    graphreel diff job/
    """
    if not other and os.path.isfile(path):
        raise GraphreelError(f"there is nothing to compare {path} with", "Name a second trace.")
    diverges = _two_traces(path, other, as_json) if other else _ranks(path, as_json)
    sys.stdout.flush()
    sys.exit(EXIT_FOUND if diverges else 0)
