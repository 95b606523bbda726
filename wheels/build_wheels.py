"""Builds into dist/ a manylinux wheel for each processor, and a pure one that cannot record.

usage: make wheels
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from toolchains import CONDA_NAMES, GLIBC, compiler

ROOT = Path(__file__).resolve().parents[1]
DIST = ROOT / "dist"


def build(folder: Path, settings: dict[str, str], **variables: str) -> Path:
    options = [f"--config-setting={name}={value}" for name, value in settings.items()]
    command = [sys.executable, "-m", "uv", "build", "--quiet", "--wheel", "--out-dir", folder]
    subprocess.run([*command, *options, ROOT], env={**os.environ, **variables}, check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


def build_for(cpu: str, folder: Path) -> Path:
    gcc = compiler(cpu)
    settings = {
        "cmake.define.CMAKE_SYSTEM_NAME": "Linux",
        "cmake.define.CMAKE_SYSTEM_PROCESSOR": cpu,
        "cmake.define.CMAKE_C_COMPILER": str(gcc),
    }
    tag = f"manylinux_{GLIBC.replace('.', '_')}_{cpu}"
    wheel = build(folder, settings, _PYTHON_HOST_PLATFORM=tag)
    audit = subprocess.check_output([sys.executable, "-m", "auditwheel", "show", wheel], text=True)
    allowed = re.search(rf'platform\s+tag:\s+"manylinux_2_(\d+)_{cpu}"', audit)
    if not allowed or int(allowed[1]) > int(GLIBC.removeprefix("2.")):
        sys.exit(f"auditwheel does not allow the tag {tag}:{audit}")
    return wheel


def build_pure(folder: Path) -> Path:
    settings = {"cmake.define.GRAPHREEL_RECORDER": "OFF", "wheel.platlib": "false"}
    return build(folder, settings | {"wheel.exclude": "*.so"})


if __name__ == "__main__":
    DIST.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        wheels = [build_for(cpu, Path(scratch, cpu)) for cpu in CONDA_NAMES]
        for wheel in *wheels, build_pure(Path(scratch, "pure")):
            print("wrote", shutil.copy(wheel, DIST))
