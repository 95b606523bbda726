"""`graphreel calls`."""

import sys
from pathlib import Path
from typing import Any

import click

from graphreel.cli import collect_garbage_rarely
from graphreel.cli.options import json_option, parse_number, parse_span, trace_argument
from graphreel.cli.printing import print_lines, print_status


def _stream(text: str) -> int:
    return 0 if text.strip().lower() == "default" else parse_number(text)


_MANY: dict[str, Any] = {"multiple": True, "metavar": "N"}


@click.command("calls")
@trace_argument
@click.option("--thread", "threads", type=parse_number, **_MANY, help="Only this thread's calls.")
@click.option("--stream", "streams", type=_stream, **_MANY, help="Only this stream, or `default`.")
@click.option("--graph", "graphs", type=parse_number, **_MANY, help="Only what builds or runs it.")
@click.option(
    "--operation",
    "--op",
    "operations",
    multiple=True,
    metavar="NAME",
    help="Only this operation or function: launch_graph, cuMemFree.",
)
@click.option("--failed", is_flag=True, help="Only calls that failed or never returned.")
@click.option("--range", "span", type=parse_span, metavar="A-B", help="Only these call numbers.")
@click.option(
    "--grep",
    "text",
    default="",
    metavar="TEXT",
    help="Only calls with this in their function, kernel, module, op, tensor, NVTX range, result or"
    " stack; or with this address.",
)
@click.option("--stacks", "--stack", is_flag=True, help="Show each call's stack and source text.")
@click.option("--all", "unfolded", is_flag=True, help="Show every round of a loop.")
@json_option
def command(
    path: Path,
    span: tuple[int | None, int | None] | None,
    stacks: bool,
    unfolded: bool,
    as_json: bool,
    **filters: Any,
) -> None:
    """List a trace's calls, with loops folded.

    A call must match every filter. If a filter is given twice, either value matches.

    \b
    graphreel calls run.reel --graph 2
    graphreel calls run.reel --failed --stacks
    graphreel calls run.reel --range 4200-4230 --grep 0x7f3a1c000000
    """
    collect_garbage_rarely()
    from graphreel.analysis.call_filter import CallFilter, CallSpan, fold_repeats, select_calls
    from graphreel.format.reader import read_trace
    from graphreel.model.run import Run
    from graphreel.report.calls_json import json_chunks
    from graphreel.report.calls_text import CallText

    run = Run(read_trace(path))
    first, last = span or (None, None)
    rows, text = select_calls(run, CallFilter(first=first, last=last, **filters)), CallText(run)
    if as_json:
        sys.stdout.writelines(json_chunks(run, rows, stacks))
    elif not len(rows):
        print_status(f"none of the trace's {len(run.calls):,} calls matches the filters")
    else:
        call_spans = iter([CallSpan(0, len(rows))]) if unfolded else fold_repeats(run, rows)
        print_lines(text.lines(rows, call_spans, stacks))
