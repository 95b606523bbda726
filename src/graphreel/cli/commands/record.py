from contextlib import suppress

import click

from graphreel.cli.options import force_option, parse_ranges, parse_size
from graphreel.cli.printing import print_status
from graphreel.errors import GraphreelError

# It stays as it was typed, and a shell completes it as a path.
_WORD = click.Path(readable=False)


def _report(line: str) -> None:
    # A closed stderr must not cost the trace or the program's exit code.
    with suppress(OSError):
        print_status(f"graphreel: {line}")


def _parse_triggers(text: str) -> list[str]:
    from graphreel.spec.triggers import TRIGGER_KINDS

    kinds = [each.strip() for each in text.lower().split(",")]
    if unknown := [each for each in kinds if each not in TRIGGER_KINDS]:
        raise ValueError(f"'{unknown[0]}' is no trigger; give nan, fault or nan,fault")
    return kinds


@click.command("record", context_settings={"allow_interspersed_args": False})
@click.option(
    "-o", "--output", type=_WORD, metavar="FILE", help="The trace, or FOLDER/ for every process's."
)
@force_option
@click.option("--keep", type=parse_size, metavar="SIZE", help="Keep only the latest calls: 64M.")
@click.option("--memory", is_flag=True, help="Add kernel code, and memory around chosen launches.")
@click.option("--values", is_flag=True, help="Add fingerprints of what is written, for `compare`.")
@click.option("--graph", type=parse_ranges, metavar="LIST", help="Choose these graphs: 2,5-7.")
@click.option("--launch", type=parse_ranges, metavar="LIST", help="Choose these launches.")
@click.option("--every", type=click.IntRange(1), metavar="N", help="Choose every Nth launch.")
@click.option(
    "--trigger",
    type=_parse_triggers,
    metavar="nan,fault",
    help="Keep the memory before the first launch that makes a lasting NaN, or that faults.",
)
@click.option("--memory-limit", type=parse_size, metavar="SIZE", help="For each process. [16G]")
@click.option("--timing", is_flag=True, help="Add the GPU time of each node, for `profile`.")
@click.option("--no-names", is_flag=True, help="Ask no framework for modules, ops or tensors.")
@click.argument("program", metavar="-- COMMAND...", nargs=-1, type=_WORD)
def command(
    output: str | None,
    force: bool,
    keep: int | None,
    memory: bool,
    values: bool,
    graph: list[range] | None,
    launch: list[range] | None,
    every: int | None,
    trigger: list[str] | None,
    memory_limit: int | None,
    timing: bool,
    no_names: bool,
    program: tuple[str, ...],
) -> None:
    """Run a program and write its trace.

    --memory takes the first launch of each executable graph, and --values every launch, unless
    --graph, --launch or --every choose others. Launches count from 1: each named graph's own, or
    else all of the process's. The exit code is the program's.

    --keep bounds the disk that each process's calls take. SIGUSR2 to `record` then writes a
    trace of the latest calls, and the program goes on.

    \b
    graphreel record -o run.reel -- python serve.py
    graphreel record --memory --launch 500 -- ./decode
    graphreel record --trigger nan,fault -- python train.py
    graphreel record --keep 64M -o run.reel -- python serve.py
    """
    from graphreel.tracer.environment import (
        DEFAULT_MEMORY_LIMIT,
        MemoryOptions,
        find_recorder,
        timing_settings,
        values_settings,
    )

    # First, since the other modules need Linux.
    find_recorder()
    from graphreel.tracer.flight_recorder import SMALLEST_KEEP
    from graphreel.tracer.recording import record
    from graphreel.tracer.supervisor import exit_as

    if output is not None and (not output or output.startswith("--")):
        raise GraphreelError(
            "-o needs the name of a file or a folder",
            "For example: graphreel record -o run.reel -- python serve.py",
        )
    if not program:
        raise GraphreelError("there is no command to record", "graphreel record -- python serve.py")
    if not memory and not trigger and memory_limit is not None:
        raise GraphreelError("--memory-limit needs --memory or --trigger")
    if not memory and not values and (graph or launch or every):
        raise GraphreelError("--graph, --launch and --every need --memory or --values")
    if values and keep is not None:
        raise GraphreelError("--values does not go with --keep: `compare` needs the whole run")
    if values and trigger:
        raise GraphreelError("--values does not go with --trigger: it adds nodes to every graph")
    if values and timing:
        raise GraphreelError("--values does not go with --timing: it adds nodes to every graph")
    if keep is not None and not SMALLEST_KEEP <= keep < 1 << 60:
        raise GraphreelError("--keep needs a size from 1M up", "Try --keep 64M.")
    limit = DEFAULT_MEMORY_LIMIT if memory_limit is None else max(memory_limit, 1)
    choice = None
    if memory or trigger:
        choice = MemoryOptions(
            limit, graph or (), launch or (), every or 0, trigger or (), not memory
        )
    settings = timing_settings() if timing else {}
    if no_names:
        settings["AGENT"] = ""
    if values:
        settings |= values_settings(graph or (), launch or (), every or 0)
    exit_as(record(program, output, force, choice, _report, keep or 0, settings).program_exit)
