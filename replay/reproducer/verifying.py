"""Builds a reproducer, runs it, and says whether it still fails."""

import ctypes
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from graphreel.errors import GraphreelError
from graphreel.format.endings import signal_name
from graphreel.replay.reproducer.headers import include_folder
from graphreel.replay.reproducer.program import Reproducer
from graphreel.replay.softgpu.install import host_compiler
from graphreel.replay.targets import Target, candidate_targets
from graphreel.spec import Vendor

_CANNOT_START = 2
_BUILD_ELSEWHERE = "Build and run the file on a machine that has one: its first lines say how."


@dataclass(frozen=True)
class Verification:
    outcome: Literal["passes", "fails", "crashes", "hangs"]
    on: str
    """The runtime and the kind of device."""
    detail: str
    output: list[str]

    @property
    def still_fails(self) -> bool:
        return self.outcome != "passes"


def target_for(vendor: Vendor) -> Target:
    if vendor == "cuda":
        try:
            ctypes.CDLL("libcuda.so.1")
        except OSError as error:
            raise GraphreelError("this machine has no NVIDIA driver", _BUILD_ELSEWHERE) from error
    target = next(candidate_targets(vendor, vendor, None, None))
    if isinstance(target, GraphreelError):
        raise target
    return target


def _libraries(target: Target) -> list[str]:
    if target.vendor == "cuda":
        return ["-l:libcuda.so.1"]
    folder = Path(target.library).parent
    search = [f"-L{folder}", "-Xlinker", f"-rpath={folder}", "-Wl,--disable-new-dtags"]
    # The runtime can need a newer C and C++ library than the compiler's, and brings its own.
    return [
        *(search if folder.name else ()),
        "-lamdhip64",
        "-lhiprtc",
        "-Wl,--allow-shlib-undefined",
    ]


def _build_command(source: Path, target: Target, say: Callable[[str], None]) -> list[str | Path]:
    """The program holds no device code, so without nvcc the host's compiler is enough."""
    if target.vendor == "cuda" and shutil.which("nvcc"):
        return ["nvcc", "-std=c++17", source, "-lcuda"]
    include = include_folder(target.vendor, say)
    options = "-std=c++17", "-pthread", "-D__HIP_PLATFORM_AMD__", "-isystem", include
    return [*host_compiler(), *options, source, *_libraries(target)]


def build(source: Path, target: Target, say: Callable[[str], None] = lambda line: None) -> Path:
    program = source.with_suffix("")
    command = [*_build_command(source, target, say), "-o", program]
    done = subprocess.run(command, capture_output=True, errors="replace")
    if done.returncode:
        errors = [
            line for line in done.stderr.splitlines() if "error" in line or "undefined" in line
        ]
        raise GraphreelError(f"{command[0]} cannot build the reproducer", "\n".join(errors[:8]))
    return program


def run(program: Path, target: Target, timeout: float) -> Verification:
    environment = os.environ | ({"LD_PRELOAD": target.soft_gpu} if target.soft_gpu else {})
    on = f"{target.vendor.upper()} on {'the soft GPU' if target.soft_gpu else 'GPU 0'}"
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        code = None
        with subprocess.Popen(
            [program], stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
        ) as process:
            try:
                code = process.wait(timeout)
            except subprocess.TimeoutExpired:
                # It answers by naming the call that it is in.
                process.terminate()
                with suppress(subprocess.TimeoutExpired):
                    process.wait(1)
            finally:
                process.kill()
        log.seek(0)
        lines = log.read().splitlines()
    last = lines[-1] if lines else ""
    if code is None:
        return Verification("hangs", on, f"{last} within {timeout:g} s", lines)
    if code < 0:
        return Verification("crashes", on, f"{last} ({signal_name(-code)})", lines)
    if code >= _CANNOT_START:
        raise GraphreelError(f"the reproducer did not start: {last}", _BUILD_ELSEWHERE)
    return Verification("fails" if code else "passes", on, last.removeprefix("finished: "), lines)


def verify(
    reproducer: Reproducer, timeout: float = 60, say: Callable[[str], None] = lambda line: None
) -> Verification:
    target = target_for(reproducer.vendor)
    with tempfile.TemporaryDirectory(prefix="graphreel-verify-") as folder:
        source = Path(folder, "repro.cpp")
        source.write_text(reproducer.source, "utf-8")
        return run(build(source, target, say), target, timeout)
