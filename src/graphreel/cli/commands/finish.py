from pathlib import Path

import click

from graphreel.cli.options import PATH, force_option, output_option
from graphreel.cli.printing import print_status
from graphreel.cli.progress import progress


@click.command("finish")
@click.argument("journal", type=PATH)
@output_option
@force_option
def command(journal: Path, output: Path | None, force: bool) -> None:
    """Turn a journal that `record` left into a trace.

    `record` does this itself, unless it was killed or the process outlived it. Run it on the
    machine that recorded, since it reads the program and its source for the lines. The journal of
    a process that still runs is kept, so this also gives a trace of a program while it runs.

    \b
    graphreel finish run-5f0c22aa.4211-0.journal -o run.reel
    """
    from graphreel.files import check_output, unused_name
    from graphreel.tracer.finish_journal import finish_journal, open_journal
    from graphreel.tracer.summary import summary_lines

    with progress("finishing"):
        trace = open_journal(journal)
        output = output or unused_name(journal.with_suffix(""), ".reel")
        check_output(output, force, [journal])
        finished = finish_journal(trace, output, force)
    for line in summary_lines(finished):
        print_status(line)
