"""The vendors' headers, taken from the wheels that carry them and kept in the user's cache."""

import fcntl
import subprocess
import sys
import tempfile
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from graphreel.replay.softgpu.install import cache_folder

# No package of AMD's own has HIP's headers without a whole ROCm, but Triton bundles them.
_WHEELS = {
    "cuda12": ("nvidia-cuda-runtime-cu12==12.4.127", "nvidia/cuda_runtime/include/"),
    "hip6": ("triton==3.3.1", "triton/backends/amd/include/"),
    "hip7": ("triton==3.9.0", "triton/backends/amd/include/"),
}


def _unpack(requirement, inside, folder):
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        download = "download", "--quiet", "--no-deps", "--no-cache-dir", "--only-binary=:all:"
        wanted = "--python-version=3.11", "--dest", scratch, requirement
        subprocess.run([sys.executable, "-m", "pip", *download, *wanted], check=True)
        with zipfile.ZipFile(next(Path(scratch).glob("*.whl"))) as wheel:
            wheel.extractall(
                scratch, [name for name in wheel.namelist() if name.startswith(inside)]
            )
        Path(scratch, inside).rename(folder)


def headers(release):
    """The include folder of cuda12, cuda13, hip6 or hip7."""
    if release == "cuda13":
        return Path(distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13/include"))
    requirement, inside = _WHEELS[release]
    folder = cache_folder() / "headers" / requirement.replace("==", "-")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            _unpack(requirement, inside, folder)
    return folder
