"""Builds HIP programs in C, and runs them on AMD's runtime over the soft GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from graphreel.errors import GraphreelError
from graphreel.replay.softgpu.install import set_up_soft_gpu
from graphreel.replay.targets import soft_target
from support.fake import compile_c
from support.headers import headers
from support.running import WORKLOADS

_COMPILE = """
import sys
from graphreel.replay.backends.hiprtc import compile_hip
sys.stdout.buffer.write(compile_hip(sys.stdin.read(), *sys.argv[1:]))
"""


def installed_hip(release):
    """The library of a release that this machine has. Without one, the test is skipped."""
    set_up_soft_gpu()
    try:
        return Path(soft_target(release).library)
    except GraphreelError as error:
        pytest.skip(f"{error.message}; conda-forge need not offer it, so set ROCM_PATH")


def soft_environment():
    """HIP's RPATH would find the real hardware layer, so the soft one is preloaded."""
    return {**os.environ, "LD_PRELOAD": str(set_up_soft_gpu().library)}


def build_hip_program(source, output, *options, runtime=None):
    """Links to `runtime`, by default the one that `graphreel setup` installs."""
    libraries = set_up_soft_gpu().hip.parent
    runtime = runtime or set_up_soft_gpu().hip
    search = f"-Wl,--disable-new-dtags,-rpath,{runtime.parent}:{libraries}"
    platform = "-D__HIP_PLATFORM_AMD__", "-isystem", headers("hip6")
    link = "-Wl,--as-needed,--allow-shlib-undefined", runtime, search
    return compile_c(source, output, *platform, *options, *link)


def code_object(source, architecture="gfx942"):
    # In a process of its own, as HIP needs a newer libstdc++ than this one may have loaded.
    command = [sys.executable, "-c", _COMPILE, architecture, set_up_soft_gpu().hip]
    options = {"stdout": subprocess.PIPE, "env": soft_environment(), "check": True}
    return subprocess.run(command, input=source.read_bytes(), **options).stdout


def hip_command(workload, folder, source="two_vendors_kernels.cu"):
    """Builds a workload that takes a file of kernels, and that file from `source`."""
    kernels = folder / "kernels.co"
    kernels.write_bytes(code_object(WORKLOADS / source))
    return [build_hip_program(WORKLOADS / workload, folder / Path(workload).stem), kernels]
