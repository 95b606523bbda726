import sys
from pathlib import Path

import click

from graphreel.cli.printing import print_lines, print_status


@click.command()
@click.option("--force", is_flag=True, help="Install again, even if nothing seems to be missing.")
@click.option("--hip", metavar="RELEASE", help="Download this release of HIP, such as 6.3.")
def command(force: bool, hip: str | None) -> None:
    """Install the soft GPU, to replay on HIP with no AMD hardware.

    It downloads the newest supported release of AMD's runtime that conda-forge offers, into
    $XDG_CACHE_HOME/graphreel or ~/.cache/graphreel. A newer HIP on this machine is used instead.

    \b
    graphreel setup
    """
    from graphreel.replay.process import probe
    from graphreel.replay.softgpu.install import set_up_soft_gpu
    from graphreel.replay.targets import soft_target

    set_up_soft_gpu(print_status, sys.stderr.isatty(), force, hip, upgrade=True)
    target = soft_target(hip)
    release, folder = probe(target).runtime.release, Path(target.library).parent
    print_lines([*target.notes, f"the soft GPU is ready, with {release} in {folder}"])
