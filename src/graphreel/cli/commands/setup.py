import sys

import click

from graphreel.cli.printing import print_lines, print_status


@click.command()
@click.option("--force", is_flag=True, help="Install anew, even if all seems to be there.")
def command(force: bool) -> None:
    """Install the soft GPU, to replay on HIP with no AMD hardware.

    AMD's runtime comes from conda-forge, into $XDG_CACHE_HOME/graphreel or ~/.cache/graphreel.

    \b
    graphreel setup
    """
    from graphreel.replay.process import probe
    from graphreel.replay.softgpu.install import set_up_soft_gpu
    from graphreel.replay.targets import soft_target

    soft = set_up_soft_gpu(print_status, sys.stderr.isatty(), force)
    release = probe(soft_target()).runtime.release
    print_lines([f"the soft GPU is ready, with {release} in {soft.prefix}"])
