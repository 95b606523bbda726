"""`graphreel profile`."""

from pathlib import Path

import click

from graphreel.cli import collect_garbage_rarely
from graphreel.cli.options import PATH, json_option, trace_argument
from graphreel.cli.printing import print_json, print_lines
from graphreel.cli.progress import progress


@click.command("profile")
@trace_argument
@click.argument("other", type=PATH, required=False)
@click.option("--all", "everything", is_flag=True, help="Show every table, with all its rows.")
@json_option
def command(path: Path, other: Path | None, everything: bool, as_json: bool) -> None:
    """Show where the graphs' time and memory go.

    It lists the graphs' memory pools, the lines that capture again, and the work that is still
    outside graphs. A recording with --timing adds GPU time by module, op, kernel and line.

    With OTHER, it shows the modules and kernels that are slower or faster there than in TRACE.

    \b
    graphreel profile run.reel
    graphreel profile before.reel after.reel
    """
    collect_garbage_rarely()
    from graphreel import api
    from graphreel.report.profile.gpu import change_section
    from graphreel.report.profile.sections import profile_sections
    from graphreel.report.profile.tables import profile_lines

    with progress("profiling"):
        trace = api.open(path)
        change = api.profile_change(trace, other) if other else None
        result = change or api.profile(trace)
    if as_json:
        print_json(result)
        return
    sections = [change_section(change)] if change else profile_sections(trace.run)
    print_lines(profile_lines(sections, result.unchecked, everything))
