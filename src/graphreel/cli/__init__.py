"""The command line: parse, call, print.

Each module in `commands` holds one `command`, and imports what is heavy inside it.
"""

import errno
import gc
import importlib
import io
import os
import pkgutil
import signal
import sys
from typing import Any, NoReturn, TextIO

import click

from graphreel.cli import commands
from graphreel.errors import GraphreelError
from graphreel.text import plain

EXIT_FOUND = 1
EXIT_TROUBLE = 2
_EXIT_SIGPIPE = 141


def collect_garbage_rarely() -> None:
    """For a command whose modules and results are many small objects that stay to its end."""
    gc.set_threshold(100_000)


def _discard(stream: TextIO) -> None:
    """Python flushes the stream again at exit, and would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def _system_error(error: OSError) -> GraphreelError:
    cause = error.strerror or str(error)
    if error.filename is not None:
        return GraphreelError(f"cannot use {error.filename}: {cause}")
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        _discard(sys.stdout)
        return GraphreelError(f"cannot write the output: {cause}")
    return GraphreelError(f"the system refused an operation: {cause}")


def _exit_with(error: GraphreelError) -> NoReturn:
    try:
        os.getcwd()
    except FileNotFoundError:
        error = GraphreelError(error.message, "Note that the working directory has been deleted.")
    try:
        click.echo(f"error: {plain(error.message)}", err=True)
        for line in error.advice.splitlines():
            click.echo(f"  {plain(line)}", err=True)
    except OSError:
        _discard(sys.stderr)
    sys.exit(EXIT_TROUBLE)


def _exit_after_bug(*exception: Any) -> None:
    """Python would exit with 1, which a script would take for findings."""
    sys.__excepthook__(*exception)
    _exit_with(
        GraphreelError("this is a bug in graphreel", "Please report it, with the text above.")
    )


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [module.name for module in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        # click would cut the sentence short in the list of commands.
        command.short_help = " ".join((command.help or "").partition("\n\n")[0].split())
        return command

    def invoke(self, ctx: click.Context) -> None:
        # A locale's encoding may lack a letter of a name, or the ellipsis.
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="replace")
        try:
            try:
                super().invoke(ctx)
            finally:
                if sys.stdout:
                    sys.stdout.flush()
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            # The reader has all that it wanted. click would exit with 1, which means findings.
            _discard(sys.stdout)
            ctx.exit(_EXIT_SIGPIPE)

    def main(self, *args: Any, **kwargs: Any) -> Any:
        sys.excepthook = _exit_after_bug
        try:
            return super().main(*args, **kwargs)
        except GraphreelError as error:
            _exit_with(error)
        except MemoryError:
            _exit_with(GraphreelError("this machine has too little memory for the job"))
        except OSError as error:
            _exit_with(_system_error(error))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphreel")
def main() -> None:
    """Record, check and replay what a program does with CUDA or HIP graphs.

    \b
    graphreel record -o run.reel -- python serve.py
    graphreel check run.reel

    Exit codes: 0 nothing wrong, 1 errors found or traces diverge, 2 could not do the job.
    """
