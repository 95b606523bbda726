"""Installs compilers that build for glibc 2.28, from conda-forge into build/toolchains.

usage: python wheels/toolchains.py CPU [--emulator]
"""

import asyncio
import shutil
import sys
from pathlib import Path

import rattler

FOLDER = Path(__file__).resolve().parents[1] / "build" / "toolchains"
GLIBC, GCC = "2.28", "14"
CONDA_NAMES = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def _install(prefix: Path, packages: list[str]) -> None:
    async def fetch() -> None:
        virtual = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=virtual)
        await rattler.install(records, prefix, show_progress=sys.stderr.isatty())

    if not (done := prefix / "installed").exists():
        shutil.rmtree(prefix, ignore_errors=True)
        asyncio.run(fetch())
        done.touch()


def compiler(cpu: str) -> Path:
    prefix, name = FOLDER / cpu, CONDA_NAMES[cpu]
    _install(prefix, [f"gcc_impl_{name}={GCC}", f"sysroot_{name}={GLIBC}"])
    # These would write the toolchain's folder into each binary, as a place to look for libraries.
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.unlink()
    return prefix / "bin" / f"{cpu}-conda-linux-gnu-gcc"


def emulator(cpu: str) -> None:
    _install(FOLDER / f"qemu-{cpu}", [f"qemu-execve-{cpu}"])


if __name__ == "__main__":
    compiler(sys.argv[1])
    if "--emulator" in sys.argv:
        emulator(sys.argv[1])
