"""`graphreel view`."""

import gc
import os
import sys
from pathlib import Path

import click

from graphreel.cli import EXIT_TROUBLE
from graphreel.cli.options import PATH, trace_argument
from graphreel.errors import GraphreelError

# Keys wait for the analysis threads at each hand-over, so those are made short.
_SWITCH_SECONDS = 0.0005
_RARE_COLLECTIONS = 2000, 10, 200


@click.command()
@trace_argument
@click.argument("other", type=PATH, required=False)
@click.option("--light", is_flag=True, help="Start in the light theme.")
def command(path: Path, other: Path | None, light: bool) -> None:
    """Explore a trace in the terminal: findings, graphs, updates, calls, memory and profile.

    With a second trace, it opens at their first difference. If both were recorded with --values,
    it shows what `compare` finds, with TRACE as the reference. TRACE can also be a folder of ranks,
    or a recording that is still being made. Press ? for the keys, and q to leave.

    \b
    graphreel view run.reel
    graphreel view run.reel replay.reel
    graphreel view eager.reel graph.reel
    """
    gc.disable()
    from graphreel.analysis.jobs.folder import read_job
    from graphreel.format.reader import read_trace
    from graphreel.tui.live_trace import trace_or_journal

    job = read_job(path) if os.path.isdir(path) and not other else None
    trace = trace_or_journal(job.members[0].path if job else path)
    second = read_trace(other) if other else None
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
        raise GraphreelError(
            "view needs a terminal",
            "Over ssh, pass -t. For text, use `graphreel check`, `updates`, `calls` or `diff`.",
        )
    # Textual waits 100 ms to tell Escape from the start of a longer key.
    os.environ.setdefault("ESCDELAY", "25")
    # An empty NO_COLOR asks for nothing, but Textual would take it for set.
    if not os.environ.get("NO_COLOR"):
        os.environ.pop("NO_COLOR", None)
    from graphreel.tui.app import Viewer

    # Modules are never garbage, and each full collection holds up a key.
    gc.freeze()
    gc.set_threshold(*_RARE_COLLECTIONS)
    gc.enable()
    sys.setswitchinterval(_SWITCH_SECONDS)
    app = Viewer(trace, second, job, light)
    if error := app.run():
        raise error
    sys.exit(EXIT_TROUBLE if app.return_code else 0)
