import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal

import click

from graphreel.cli import EXIT_FOUND
from graphreel.cli.options import PATH, force_option, json_option, output_option, trace_argument
from graphreel.cli.printing import print_json, print_lines, print_status

_QUIET_SECONDS = 3


def _device(text: str) -> int | str:
    if (word := str(text).strip().lower()) != "soft" and not (word.isdecimal() and len(word) < 5):
        raise ValueError(f"'{text}' is neither a GPU's number nor 'soft'")
    return word if word == "soft" else int(word)


def _progress(total: int) -> Callable[[int], None]:
    due = time.monotonic() + _QUIET_SECONDS

    def show(row: int) -> None:
        nonlocal due
        if time.monotonic() > due and sys.stderr.isatty():
            due = time.monotonic() + _QUIET_SECONDS
            print_status(f"call {row:,} of {total:,}" if row >= 0 else "loading kernels")

    return show


@click.command()
@trace_argument
@click.option(
    "--on",
    type=click.Choice(["cuda", "hip"], case_sensitive=False),
    help="The runtime. By default the trace's own if it can run here, else the other.",
)
@click.option("--device", type=_device, metavar="N|soft", help="A GPU's number, or the soft GPU.")
@click.option("--driver", type=PATH, help="A library with the interface of libcuda or libamdhip64.")
@click.option("--no-memory", is_flag=True, help="Leave the trace's memory and kernel code unused.")
@click.option("--relocate", is_flag=True, help="Restore memory at other addresses than recorded.")
@click.option(
    "--timeout",
    type=click.FloatRange(min=0.1),
    default=30.0,
    show_default=True,
    metavar="SECONDS",
    help="How long a call may take before it counts as hung.",
)
@output_option
@force_option
@json_option
def command(
    path: Path,
    on: Literal["cuda", "hip"] | None,
    device: int | str | None,
    driver: Path | None,
    no_memory: bool,
    relocate: bool,
    timeout: float,
    output: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Make a trace's calls again, on CUDA or HIP, and show where the replay diverges.

    The replay is a trace too, for `diff` and `view`. Exits with 1 if it diverges.

    \b
    graphreel replay run.reel --on hip -o on-hip.reel
    """
    from graphreel.files import check_output, unused_name
    from graphreel.format.reader import read_trace
    from graphreel.format.writer import write_trace
    from graphreel.replay.replaying import replay_trace
    from graphreel.replay.report import replay_json, replay_lines

    trace = read_trace(path)
    stem = Path(f"{path.stem}-replay")
    check_output(output or unused_name(stem, ".reel"), force)
    if not no_memory and any(label.startswith("image/") for label in trace.blobs):
        print_status("this trace holds kernel code, which a GPU of its vendor will run")
    progress = _progress(len(trace.calls))
    replay = replay_trace(
        trace, on, device, driver, not no_memory, relocate, timeout, progress=progress
    )
    output = output or unused_name(stem, ".reel")
    write_trace(replay.trace, output, force)
    if as_json:
        print_json({**replay_json(replay), "output": str(output)})
    else:
        print_lines(replay_lines(replay))
    sys.stdout.flush()
    print_status(f"wrote {output}")
    sys.exit(EXIT_FOUND if replay.diff.divergences else 0)
