"""`graphreel check`."""

import sys
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from graphreel.cli import EXIT_FOUND, collect_garbage_rarely
from graphreel.cli.options import (
    PATH,
    force_option,
    json_option,
    parse_number,
    predicted_hip_option,
    trace_argument,
)
from graphreel.cli.printing import print_json, print_lines, print_status
from graphreel.cli.progress import progress
from graphreel.errors import GraphreelError
from graphreel.text import counted, shortened


def _complete_codes(context: click.Context, option: click.Parameter, typed: str) -> list[str]:
    from graphreel.analysis.gate.rules import known_codes

    return [code for code in known_codes() if code.startswith(typed)]


@click.command("check")
@trace_argument
@click.option(
    "--fail-on",
    type=click.Choice(["error", "warning", "note", "never"], case_sensitive=False),
    default="error",
    help="The lowest severity that fails. [error]",
)
@click.option(
    "--ignore",
    multiple=True,
    metavar="CODE,...",
    shell_complete=_complete_codes,
    help="Accept the findings with these codes.",
)
@click.option("--baseline", type=PATH, metavar="FILE", help="Accept the findings listed in FILE.")
@click.option(
    "--max-instantiations",
    type=parse_number,
    metavar="N",
    help="Fail if a process instantiates more than N graphs.",
)
@click.option(
    "--no-refused-updates",
    is_flag=True,
    help="Fail on any refused update, even one that the program handles.",
)
@click.option(
    "--portable-to",
    type=click.Choice(["cuda", "hip"], case_sensitive=False),
    help="Fail on what that runtime lacks or would refuse.",
)
@predicted_hip_option
@click.option(
    "--write-baseline",
    type=PATH,
    metavar="FILE",
    help="Write the findings that fail now to FILE, for --baseline.",
)
@force_option
@json_option
def command(
    path: Path, write_baseline: Path | None, force: bool, as_json: bool, **gate: Any
) -> None:
    """Say what went wrong, on which line, and what to do.

    It needs no GPU. TRACE can be a job's folder. The FILE of `record -o FILE` is checked together
    with the traces of the run's other processes. The exit code is 1 if a finding fails, or else 2
    if a part of the recording is lost. With --fail-on, --ignore, --baseline or a limit it is a
    gate, which also exits with 2 if no graph was launched or the program was killed.

    \b
    graphreel check run.reel
    graphreel check job/ --fail-on warning --max-instantiations 8
    """
    collect_garbage_rarely()
    from graphreel import api
    from graphreel.analysis.gate import baseline
    from graphreel.analysis.gate.rules import parse_codes
    from graphreel.files import check_output
    from graphreel.report.gate import checked_json, checked_lines

    if write_baseline:
        check_output(write_baseline, force, [path])
    with progress("checking") as show:
        checked = api.check(path, **gate, progress=show)
    if as_json:
        print_json(checked_json(checked))
    else:
        print_lines(checked_lines(checked))
    sys.stdout.flush()
    if write_baseline:
        ignored = parse_codes(gate["ignore"])
        kept = [each for each in checked.accepted if each.code not in ignored]
        count = baseline.write_baseline([*checked.failing, *kept], write_baseline, force)
        print_status(f"wrote {write_baseline}: {counted(count, 'entry', 'entries')}")
    elif checked.failing:
        sys.exit(EXIT_FOUND)
    sources = map(click.get_current_context().get_parameter_source, gate.keys() - {"version"})
    if checked.inconclusive and any(each != ParameterSource.DEFAULT for each in sources):
        first, *others = checked.inconclusive
        raise GraphreelError(f"the gate cannot pass: {first}", "\n".join(shortened(others, 10)))
    if checked.lost:
        raise GraphreelError(f"not all of {path} was checked: {checked.lost[0]}")
