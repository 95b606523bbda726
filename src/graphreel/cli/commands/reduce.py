"""`graphreel reduce`."""

import signal
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from graphreel.cli.options import (
    device_option,
    driver_option,
    force_option,
    installed_hip_option,
    json_option,
    output_option,
    parse_number,
    timeout_option,
    trace_argument,
)
from graphreel.cli.printing import print_json, print_lines, print_status
from graphreel.text import counted

if TYPE_CHECKING:
    from graphreel.analysis.trimming.reduce_targets import ReduceTarget
    from graphreel.model.run import Run

_KINDS = "any result verdict topology arguments order values crash hang unsupported".split()


def _progress() -> Callable[[object, int], None]:
    pause = 1 if sys.stderr.isatty() else 10
    due = 0.0

    def show(size: object, tests: int) -> None:
        nonlocal due
        if time.monotonic() > due:
            due = time.monotonic() + pause
            print_status(f"test {tests:,}: {size}")

    return show


def _fault(
    run: "Run",
    finding: str | None,
    verdict: str | None,
    divergence: str | None,
    call: int | None,
    **where: Any,
) -> "ReduceTarget":
    from graphreel.analysis.trimming import reduce_targets
    from graphreel.replay.reducing import divergence_fault, replayed_verdict_fault
    from graphreel.replay.replaying import replay_trace

    replayer = partial(replay_trace, **where)
    replays = any(where[name] is not None for name in ("on", "version", "device", "driver"))
    if sum(each is not None for each in (finding, verdict, divergence)) > 1:
        raise click.UsageError("give one of --finding, --verdict and --divergence")
    if finding is not None:
        if replays:
            raise click.UsageError(
                "--finding needs no replay, so it takes no --on, --hip or --device"
            )
        return reduce_targets.finding_target(run, finding, call)
    if verdict is not None:
        row = reduce_targets.find_refusal(run, verdict, call)
        return (
            replayed_verdict_fault(run, replayer, row)
            if replays
            else reduce_targets.verdict_target(run, row)
        )
    if divergence or replays:
        return divergence_fault(run, replayer, divergence or "any", call)
    return reduce_targets.default_target(run, call)


@click.command("reduce")
@trace_argument
@click.option("--finding", metavar="CODE|N", help="A finding of `check`, by code or position.")
@click.option("--verdict", metavar="RESULT", help="`refused`, or one such as TOPOLOGY_CHANGED.")
@click.option(
    "--divergence",
    type=click.Choice(_KINDS, case_sensitive=False),
    metavar="KIND",
    help=f"What a replay shows: {', '.join(_KINDS)}.",
)
@click.option("--call", type=parse_number, metavar="N", help="The fault at this call.")
@click.option(
    "--on",
    type=click.Choice(["cuda", "hip"], case_sensitive=False),
    help="Test each step in a replay on this runtime.",
)
@installed_hip_option
@device_option
@driver_option
@timeout_option(10.0, "How long a replayed call may take before it counts as hung.")
@output_option
@force_option
@json_option
def command(path: Path, output: Path | None, force: bool, as_json: bool, **wanted: Any) -> None:
    """Find the smallest trace that still has a finding, a refused update or a divergence.

    It removes calls, nodes and edges, and tests again. By default it keeps the first error, or else
    the first refused update; with --on, the worst divergence. Ctrl-C writes the best so far.

    \b
    graphreel reduce run.reel --verdict refused -o small.reel
    graphreel reduce run.reel --on hip --divergence crash
    """
    from graphreel.analysis.trimming.reduction import TraceSize, reduce_trace
    from graphreel.files import check_output, unused_name
    from graphreel.format.reader import read_trace
    from graphreel.format.writer import write_trace
    from graphreel.model.run import Run

    run, stem = Run(read_trace(path)), Path(f"{path.stem}-reduced")
    check_output(output or unused_name(stem, ".reel"), force, [path])
    fault = _fault(run, **wanted)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    print_status(f"keeping {fault.description}")
    reduction = reduce_trace(run, fault, _progress())
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, signal.SIG_IGN)
    output = output or unused_name(stem, ".reel")
    write_trace(reduction.trace, output, force)
    kept = fault.description_in(Run(reduction.trace))
    facts = {"fault": kept, "judged_by": fault.judged_by, "tests": reduction.tests}
    sizes = {
        "before": TraceSize.of(run),
        "after": reduction.size,
        "interrupted": reduction.interrupted,
    }
    if as_json:
        print_json({"output": str(output), **facts, **sizes})
    else:
        stop = "; interrupted, so it may shrink further" if reduction.interrupted else ""
        print_lines(
            [
                f"wrote {output}: {reduction.size}",
                f"  from       {sizes['before']}",
                f"  still has  {kept}",
                f"  judged by  {fault.judged_by}, in {counted(reduction.tests, 'test')}{stop}",
            ]
        )
    if reduction.interrupted:
        raise KeyboardInterrupt
