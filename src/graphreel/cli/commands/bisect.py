import sys
from pathlib import Path
from typing import Literal

import click

from graphreel.cli import EXIT_FOUND, EXIT_TROUBLE
from graphreel.cli.options import (
    PATH,
    device_option,
    driver_option,
    force_option,
    json_option,
    kernels_option,
    parse_number,
    timeout_option,
    trace_argument,
)
from graphreel.cli.printing import print_json, print_lines, print_status
from graphreel.cli.progress import progress


def _bound(text: str) -> float:
    if not 0 <= (value := float(text)) < float("inf"):
        raise ValueError(f"'{text}' is not a number from 0 up")
    return value


@click.command()
@trace_argument
@click.argument("other", type=PATH, required=False)
@click.option("--nan", is_flag=True, help="Find the first node that makes a NaN or an infinity.")
@click.option("--launch", type=parse_number, metavar="N", help="The launch, counted from 1.")
@click.option(
    "--dtype",
    type=click.Choice(["f64", "f32", "f16", "bf16"], case_sensitive=False),
    help="The type of buffers whose kernel declares none. Otherwise it is guessed.",
)
@click.option("--rtol", type=_bound, default=0, metavar="X", help="Allow this relative difference.")
@click.option("--atol", type=_bound, default=0, metavar="X", help="Allow this absolute difference.")
@kernels_option
@click.option("--on", type=click.Choice(["cuda", "hip"], case_sensitive=False), help="The runtime.")
@device_option
@driver_option
@timeout_option(30.0, "How long a node may take before it counts as hung.")
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="FILE",
    help="Keep the trace with its values, and OTHER's as FILE-other.reel.",
)
@force_option
@json_option
def command(
    path: Path,
    other: Path | None,
    nan: bool,
    launch: int | None,
    dtype: str | None,
    rtol: float,
    atol: float,
    kernels: tuple[Path, ...],
    on: Literal["cuda", "hip"] | None,
    device: int | str | None,
    driver: Path | None,
    timeout: float,
    output: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Replay a launch node by node, and name the first node that goes wrong.

    With OTHER, that is the first whose values differ. Alone, it is a race, a read of memory that
    nothing wrote, a stale pointer in memory, or the node that faulted or fired the trigger. It
    needs a GPU, and traces from `record --memory` or `record --trigger`. Exits with 1 if it finds
    an error, and with 2 if it could not look at everything.

    \b
    graphreel bisect good.reel bad.reel --dtype f16 --rtol 1e-3
    graphreel bisect run.reel --nan
    """
    from graphreel.analysis.values.elements import Tolerance
    from graphreel.files import check_output
    from graphreel.format.reader import read_trace
    from graphreel.format.writer import write_trace
    from graphreel.model.run import Run
    from graphreel.replay.stepping.bisection import BisectRequest, bisect_runs
    from graphreel.replay.stepping.report import bisection_json, bisection_lines
    from graphreel.replay.stepping.run_steps import TargetOptions

    runs = Run(read_trace(path)), Run(read_trace(other)) if other else None
    outputs = [output] if output else []
    outputs += [each.with_name(f"{each.stem}-other{each.suffix}") for each in outputs if other]
    for each in outputs:
        check_output(each, force)
    tolerance, where = (
        Tolerance(dtype or "", rtol, atol),
        TargetOptions(on, device, driver, timeout),
    )
    with progress("replaying node by node") as show:
        request = BisectRequest(launch, nan, tolerance, kernels, where, keeps_values=bool(output))
        bisection = bisect_runs(*runs, request, show)
    if as_json:
        print_json(bisection_json(bisection))
    else:
        print_lines(bisection_lines(bisection))
    sys.stdout.flush()
    for side, each in enumerate(outputs):
        write_trace(bisection.trace_with_values(side), each, force)
        print_status(f"wrote {each}")
    sys.exit(EXIT_FOUND if bisection.has_errors else EXIT_TROUBLE if bisection.missed else 0)
