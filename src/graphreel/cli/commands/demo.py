import sys

import click

from graphreel.cli.printing import print_lines, print_status


@click.command()
def command() -> None:
    """Compare, replay and check real CUDA recordings. Needs no GPU.

    The first run downloads AMD's runtime for the replay, as `setup` does.

    \b
    graphreel demo
    """
    from graphreel.replay.demo import comparison_demo_lines, demo_lines
    from graphreel.replay.softgpu.install import set_up_soft_gpu

    print_lines(comparison_demo_lines())
    sys.stdout.flush()
    set_up_soft_gpu(print_status, sys.stderr.isatty())
    print_lines(demo_lines())
