"""Finds the HIP runtimes on this machine."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from graphreel.spec.releases import ReleaseNumber, release_name, release_number

_SYSTEM_FOLDERS = ("/usr/lib/x86_64-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib")
# PyTorch's ROCm wheels hold their own runtime, or take it from AMD's `rocm-sdk-core` wheel.
_WHEEL_FOLDERS = ("torch/lib", "_rocm_sdk_core/lib")
_VERSIONED_FILE = re.compile(r"libamdhip64\.so\.(\d+)\.(\d+)\.\d+.*")
_LOAD_SECONDS = 120
_LOAD = """
import ctypes, os, sys
try:
    hip = [ctypes.CDLL(path, os.RTLD_GLOBAL) for path in sys.argv[2:]][-1]
    version = ctypes.c_int()
    if sys.argv[1] == "ask" and hasattr(hip, "hipRuntimeGetVersion"):
        hip.hipRuntimeGetVersion(ctypes.byref(version))
    print(version.value, flush=True)
except OSError as error:
    print(error, flush=True)
os._exit(0)
"""


@dataclass(frozen=True)
class HipInstall:
    library: Path
    number: ReleaseNumber | None
    """None if its file name does not tell, and it cannot be loaded."""
    load_error: str = ""

    @property
    def name(self) -> str:
        return release_name("hip", self.number) if self.number else "HIP"


def _python_prefixes() -> Iterator[Path]:
    """graphreel often has an environment of its own, apart from the user's PyTorch."""
    yield from (Path(each) for each in (sys.prefix, os.path.expanduser("~/.local")))
    yield from (Path(each) for each in map(os.getenv, ("VIRTUAL_ENV", "CONDA_PREFIX")) if each)
    if python := shutil.which("python3"):
        yield Path(python).parent.parent


def _library_folders() -> Iterator[Path]:
    """Of two installs of one release, the one in an earlier folder is preferred."""
    for variable in "ROCM_PATH", "HIP_PATH", "CONDA_PREFIX":
        if root := os.environ.get(variable):
            yield from (Path(root, "lib"), Path(root, "lib64"))
    yield from map(Path, filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")))
    yield from (root / "lib" for root in sorted(Path("/opt").glob("rocm*")))
    yield from map(Path, _SYSTEM_FOLDERS)
    packages = [Path(each) for each in sys.path if each]
    for prefix in _python_prefixes():
        packages += prefix.glob("lib/python3*/*-packages")
    yield from (folder / wheel for folder in packages for wheel in _WHEEL_FOLDERS)


def users_hip_libraries() -> list[Path]:
    """Those that `graphreel setup` did not install, each file once."""
    found: dict[str, Path] = {}
    for folder in _library_folders():
        # The name that programs link to, such as libamdhip64.so.7, comes before the others.
        for pattern in "libamdhip64.so.?", "libamdhip64.so*":
            for path in sorted(folder.absolute().glob(pattern)) if os.path.isdir(folder) else ():
                if os.path.isfile(path):
                    found.setdefault(os.path.realpath(path), path)
    return list(found.values())


def number_in_file_name(library: Path) -> ReleaseNumber | None:
    match = _VERSIONED_FILE.fullmatch(library.resolve().name)
    return (int(match[1]), int(match[2])) if match else None


@cache
def try_loading(library: Path, soft_gpu: str) -> HipInstall:
    """Loads the runtime in a process of its own, over the soft GPU if one is given."""
    number = number_in_file_name(library)
    libraries = filter(None, (soft_gpu, str(library)))
    command = [sys.executable, "-I", "-S", "-c", _LOAD, "load" if number else "ask", *libraries]
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=_LOAD_SECONDS)
    except subprocess.TimeoutExpired:
        return HipInstall(library, number, f"it did not load within {_LOAD_SECONDS} s")
    answer = done.stdout.strip().rpartition("\n")[2]
    if not answer.isdecimal():
        return HipInstall(library, number, answer or f"it ended with code {done.returncode}")
    return HipInstall(library, number or release_number("hip", int(answer)))
