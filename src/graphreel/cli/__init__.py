"""The command line: parse, call, print.

Each module in `commands` holds one `command`, and imports what is heavy inside it.
"""

import importlib
import io
import os
import pkgutil
import signal
import sys

import click

from graphreel.cli import commands
from graphreel.errors import GraphreelError
from graphreel.text import plain

EXIT_FOUND = 1
EXIT_TROUBLE = 2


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
            super().invoke(ctx)
            sys.stdout.flush()
        except GraphreelError as error:
            click.echo(f"error: {plain(error.message)}", err=True)
            for line in error.advice.splitlines():
                click.echo(f"  {plain(line)}", err=True)
            ctx.exit(EXIT_TROUBLE)
        except MemoryError:
            click.echo("error: this machine has too little memory for the job", err=True)
            ctx.exit(EXIT_TROUBLE)
        except KeyboardInterrupt:
            ctx.exit(128 + signal.SIGINT)
        except BrokenPipeError:
            # The reader has all that it wanted. click would exit with 1, which means findings.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(128 + signal.SIGPIPE)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="graphreel")
def main() -> None:
    """Record, check and replay what a program does with CUDA or HIP graphs.

    \b
    graphreel record -o run.reel -- python serve.py
    graphreel check run.reel

    Exit codes: 0 nothing wrong, 1 errors found or traces diverge, 2 could not do the job.
    """
