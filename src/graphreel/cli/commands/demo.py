import sys

import click

from graphreel.cli.printing import print_lines, print_status


@click.command()
def command() -> None:
    """Replay real CUDA traces on AMD's runtime, and find a fault in another. Needs no GPU.

    The first run downloads the runtime, as `setup` does.

    \b
    graphreel demo
    """
    from graphreel.replay.demo import demo_lines
    from graphreel.replay.softgpu.install import set_up_soft_gpu

    set_up_soft_gpu(print_status, sys.stderr.isatty())
    print_lines(demo_lines())
