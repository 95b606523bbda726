"""With GRAPHREEL_TEST_CPU, the recorder's tests use that processor's wheel from `make wheels`.

Their C programs then run with glibc 2.28, and for aarch64 under qemu-user.
"""

import os
import shlex
import zipfile

from support.running import TESTS

CPU = os.environ.get("GRAPHREEL_TEST_CPU")
_TOOLCHAINS = TESTS.parent / "build" / "toolchains"
_SYSROOT = _TOOLCHAINS / f"{CPU}/{CPU}-conda-linux-gnu/sysroot"
_LIBRARIES = ":".join(map(str, [_SYSROOT / "lib64", *_TOOLCHAINS.glob(f"{CPU}/lib/gcc/*/*.*")]))
COMPILER = [f"{_TOOLCHAINS}/{CPU}/bin/{CPU}-conda-linux-gnu-gcc"] if CPU else ["cc"]
LINK_OPTIONS = [f"-Wl,-rpath,{_LIBRARIES}"] if CPU else []
if CPU == "x86_64":
    LINK_OPTIONS.append(f"-Wl,--dynamic-linker={_SYSROOT}/lib64/ld-linux-x86-64.so.2")


def replace_by_launcher(program):
    """A script takes its place, and starts it with the wheel's recorder instead of the tree's."""
    (folder := program.parent / CPU).mkdir(exist_ok=True)
    moved = program.rename(folder / program.name)
    (wheel,) = (TESTS.parent / "dist").glob(f"*_{CPU}.whl")
    recorder = zipfile.ZipFile(wheel).extract("graphreel/tracer/lib/libgraphreel.so", folder)
    start = ["env", "LD_PRELOAD=$recorder"]
    if CPU == "aarch64":
        qemu = _TOOLCHAINS / "qemu-aarch64/bin/qemu-execve-aarch64"
        start = [f"env -u LD_PRELOAD QEMU_LD_PREFIX={_SYSROOT}", str(qemu)]
        start.append("-E LD_PRELOAD=$recorder")
    program.write_text(
        f"#!/bin/sh\nrecorder=${{LD_PRELOAD:+{recorder}}}\n"
        f'exec {" ".join(start)} {shlex.quote(str(moved))} "$@"\n'
    )
    program.chmod(0o755)
