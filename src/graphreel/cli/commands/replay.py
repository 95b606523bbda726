import sys
from pathlib import Path
from typing import Literal

import click

from graphreel.cli import EXIT_FOUND
from graphreel.cli.options import (
    device_option,
    driver_option,
    force_option,
    installed_hip_option,
    json_option,
    kernels_option,
    output_option,
    timeout_option,
    trace_argument,
)
from graphreel.cli.printing import print_json, print_lines, print_status


@click.command()
@trace_argument
@click.option(
    "--on",
    type=click.Choice(["cuda", "hip"], case_sensitive=False),
    help="The runtime. By default the trace's own if it can run here, else the other.",
)
@installed_hip_option
@device_option
@driver_option
@kernels_option
@click.option("--values", is_flag=True, help="Keep the values after each node, for diff and view.")
@click.option("--no-memory", is_flag=True, help="Leave the trace's memory and kernel code unused.")
@click.option("--relocate", is_flag=True, help="Restore memory at other addresses than recorded.")
@timeout_option(30.0, "How long a call may take before it counts as hung.")
@output_option
@force_option
@json_option
def command(
    path: Path,
    on: Literal["cuda", "hip"] | None,
    version: str | None,
    device: int | str | None,
    driver: Path | None,
    kernels: tuple[Path, ...],
    values: bool,
    no_memory: bool,
    relocate: bool,
    timeout: float,
    output: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Make a trace's calls again, on CUDA or HIP, and show where the replay diverges.

    The replay is a trace too, for `diff` and `view`. Exits with 1 if it diverges, and else
    with 2 if the recorded memory of a launch could not be compared.

    \b
    graphreel replay run.reel --on hip -o on-hip.reel
    """
    from graphreel.cli.progress import progress
    from graphreel.files import check_output, unused_name
    from graphreel.format.reader import read_trace
    from graphreel.format.writer import write_trace
    from graphreel.replay.replaying import replay_trace
    from graphreel.replay.report import replay_json, replay_lines
    from graphreel.report.diff import refuse_to_pass_unchecked

    if no_memory and (values or kernels):
        raise click.UsageError("--values and --kernels need the memory that --no-memory leaves out")
    trace = read_trace(path)
    stem = Path(f"{path.stem}-replay")
    check_output(output or unused_name(stem, ".reel"), force, inputs=[path, driver, *kernels])
    if not (no_memory or kernels) and any(label.startswith("image/") for label in trace.blobs):
        print_status("this trace holds kernel code, which a GPU of its vendor will run")
    with progress("replaying") as show:

        def at_row(row: int) -> None:
            show(max(row, 0), len(trace.calls))

        if values or kernels:
            from graphreel.replay.stepping.replay_values import replay_with_values
            from graphreel.replay.stepping.run_steps import TargetOptions

            where = TargetOptions(on, device, driver, timeout, version)
            replay = replay_with_values(trace, kernels, where, relocate, at_row)
        else:
            replay = replay_trace(
                trace,
                on,
                device,
                driver,
                not no_memory,
                relocate,
                timeout,
                progress=at_row,
                version=version,
            )
    output = output or unused_name(stem, ".reel")
    write_trace(replay.trace, output, force)
    if as_json:
        print_json({**replay_json(replay), "output": str(output)})
    else:
        print_lines(replay_lines(replay))
    sys.stdout.flush()
    print_status(f"wrote {output}")
    refuse_to_pass_unchecked(replay.diff)
    sys.exit(EXIT_FOUND if replay.diff.divergences else 0)
