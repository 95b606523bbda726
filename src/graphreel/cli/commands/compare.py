"""`graphreel compare`."""

import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import click

from graphreel.cli import EXIT_FOUND, EXIT_TROUBLE
from graphreel.cli.options import PATH, force_option, json_option
from graphreel.cli.printing import print_json, print_lines, print_status
from graphreel.cli.progress import progress
from graphreel.errors import GraphreelError

if TYPE_CHECKING:
    from graphreel.analysis.compare.results import Comparison, JobComparison

_EXIT_CODES = {"differs": EXIT_FOUND, "inconclusive": EXIT_TROUBLE}
_USAGE = """\
graphreel compare --eager-arg=--enforce-eager -- python serve.py
graphreel compare --eager-env GGML_CUDA_DISABLE_GRAPHS=1 -- ./llama-cli -m model.gguf
graphreel compare eager.reel graph.reel"""


def _parse_variable(text: str) -> tuple[str, str]:
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise ValueError(f"'{text}' is not of the form VAR=VALUE")
    return name, value


@contextmanager
def _output_on_stderr() -> Iterator[None]:
    """What the program prints must not end up in the JSON."""
    stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(stdout, 1)
        os.close(stdout)


def _run_both_ways(
    program: tuple[str, ...],
    arguments: tuple[str, ...],
    variables: dict[str, str],
    folder: Path | None,
    force: bool,
) -> "Comparison | JobComparison":
    from graphreel.tracer.environment import find_recorder

    if not program:
        raise GraphreelError("there is no command to run", _USAGE)
    # First, since the other modules need Linux.
    find_recorder()
    from graphreel.analysis.compare.jobs import compare_processes
    from graphreel.tracer.both_ways import BothWays

    def report(line: str) -> None:
        print_status(f"graphreel: {line}")

    folder = folder or BothWays.default_folder(program)
    ways = BothWays(program, arguments, variables, folder, force, report)
    with ways.prepared():
        eager, graph = ways.eager_run(), ways.graph_run()
    if not any(member.header.totals.launches for member in graph.members):
        raise GraphreelError(
            "the graph run launched no graph",
            f"See whether a capture failed: graphreel check {ways.path('graph')}",
        )
    return compare_processes(eager, graph, run_again=ways.eager_run_again)


@click.command("compare")
@click.option(
    "--eager-env",
    type=_parse_variable,
    multiple=True,
    metavar="VAR=VALUE",
    help="A variable that turns the program's graphs off.",
)
@click.option(
    "--eager-arg",
    multiple=True,
    metavar="ARG",
    help="An argument that turns them off. It is added at the end of the command.",
)
@click.option("-o", "--output", type=PATH, metavar="FOLDER", help="Where to keep the traces.")
@force_option
@json_option
@click.argument(
    "words", metavar="REFERENCE TRACE | -- COMMAND...", nargs=-1, type=click.Path(readable=False)
)
def command(
    eager_env: tuple[tuple[str, str], ...],
    eager_arg: tuple[str, ...],
    output: Path | None,
    force: bool,
    as_json: bool,
    words: tuple[str, ...],
) -> None:
    """Find where a graph first gives other numbers than eager mode, and why.

    Given a command, it runs that with graphs and without. Given two traces or two job folders
    from `record --values`, it needs no GPU; the first is taken to be right. The exit code is 1
    if the runs differ, and 2 if they got different inputs or could not be compared.

    \b
    graphreel compare --eager-arg=--enforce-eager -- python serve.py
    graphreel compare eager.reel graph.reel
    """
    from graphreel import api
    from graphreel.report.compare import result_json, result_lines

    if eager_env or eager_arg:
        with _output_on_stderr() if as_json else nullcontext():
            result = _run_both_ways(words, eager_arg, dict(eager_env), output, force)
    elif len(words) != 2 or output or shutil.which(words[0]) not in (None, words[0]):
        raise GraphreelError(
            "give two traces, or a command with --eager-arg or --eager-env to turn its graphs off",
            _USAGE,
        )
    else:
        with progress("comparing") as show:
            result = api.compare(words[0], words[1], show)
    if as_json:
        print_json(result_json(result))
    else:
        print_lines(result_lines(result))
    sys.stdout.flush()
    sys.exit(_EXIT_CODES.get(result.outcome, 0))
