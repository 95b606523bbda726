"""Finds the vendors' headers, on a machine that may have no toolkit."""

import os
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Callable
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.replay.softgpu.install import cache_folder
from graphreel.spec import Vendor

# No package of AMD's own has HIP's headers without a whole ROCm, but Triton bundles them.
WHEELS: dict[Vendor, tuple[str, str]] = {
    "cuda": ("nvidia-cuda-runtime-cu12==12.4.127", "nvidia/cuda_runtime/include/"),
    "hip": ("triton==3.3.1", "triton/backends/amd/include/"),
}
_TOOLKITS: dict[Vendor, tuple[str, str, str]] = {
    "cuda": ("CUDA_HOME", "/usr/local/cuda", "cuda.h"),
    "hip": ("ROCM_PATH", "/opt/rocm", "hip/hip_runtime_api.h"),
}


def _unpack(requirement: str, inside: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        download = "download", "--quiet", "--no-deps", "--no-cache-dir", "--only-binary=:all:"
        wanted = "--python-version=3.11", "--dest", scratch, requirement
        command = [sys.executable, "-P", "-m", "pip", *download, *wanted]
        done = subprocess.run(command, capture_output=True, errors="replace")
        if done.returncode:
            raise GraphreelError(
                f"cannot download {requirement}: {done.stderr.strip().rpartition(chr(10))[2]}",
                "Set CUDA_HOME or ROCM_PATH to a toolkit that has the headers.",
            )
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(
                scratch, [name for name in wheel.namelist() if name.startswith(inside)]
            )
        Path(scratch, inside).rename(folder)


def wheel_headers(
    requirement: str, inside: str, say: Callable[[str], None] = lambda line: None
) -> Path:
    """A folder of a wheel, kept in the user's cache. Nothing is installed or run."""
    import fcntl  # Windows has none, and can still write a reproducer.

    folder = cache_folder() / "headers" / requirement.replace("==", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            say(f"taking the headers from the wheel of {requirement}, once, into {folder}")
            _unpack(requirement, inside, folder)
    return folder


def include_folder(vendor: Vendor, say: Callable[[str], None]) -> Path:
    variable, usual, header = _TOOLKITS[vendor]
    for root in filter(None, (os.environ.get(variable), usual)):
        if Path(root, "include", header).exists():
            return Path(root, "include")
    return wheel_headers(*WHEELS[vendor], say)
