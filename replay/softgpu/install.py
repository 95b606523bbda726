"""Puts AMD's runtime and the soft GPU into the user's cache."""

import fcntl
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import GraphreelError

# The soft GPU knows the private argument layouts of this release's built-in kernels.
HIP_RELEASE = "6.3.3"
_SOURCES = Path(__file__).parent / "csrc"
_SONAME = "libhsa-runtime64.so.1"
_NEEDED = (
    "lib/libamdhip64.so",
    "lib/libhiprtc.so",
    "lib/libamd_comgr.so",
    "lib/libstdc++.so.6",
    "include/hsa/hsa.h",
)
_RUN_SETUP = "Run `graphreel setup`. It downloads about 120 MB, and needs no root."


@dataclass(frozen=True)
class SoftGpu:
    prefix: Path
    """Where AMD's runtime is."""
    library: Path

    @property
    def hip(self) -> Path:
        return self.prefix / "lib/libamdhip64.so"

    @property
    def mark(self) -> Path:
        """Written last, so that an interrupted install is never taken for a whole one."""
        return self.prefix / "graphreel-complete"

    @property
    def has_runtime(self) -> bool:
        return self.mark.exists() and all((self.prefix / each).exists() for each in _NEEDED)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "graphreel"


def _places() -> SoftGpu:
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCES.iterdir()))
    built = f"softgpu-{hashlib.sha256(sources).hexdigest()[:12]}"
    return SoftGpu(cache_folder() / f"hip-{HIP_RELEASE}", cache_folder() / built / _SONAME)


def _check_processor() -> None:
    if (machine := platform.machine()) != "x86_64":
        raise GraphreelError(
            f"AMD's runtime needs an x86-64 processor, and this one is {machine}",
            "Replay on another machine. `graphreel updates` predicts HIP's verdicts anywhere.",
        )


def installed_soft_gpu() -> SoftGpu:
    _check_processor()
    soft = _places()
    if not soft.prefix.exists():
        raise GraphreelError("the soft GPU is not set up", _RUN_SETUP)
    if not soft.has_runtime:
        raise GraphreelError(f"AMD's runtime in {soft.prefix} is only half installed", _RUN_SETUP)
    if not soft.library.exists():
        raise GraphreelError(
            "the soft GPU is not built for this release of graphreel", "Run `graphreel setup`."
        )
    return soft


def host_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(command[0]):
        raise GraphreelError(
            f"this needs a C++ compiler, and there is no '{command[0]}'",
            "Install g++ (`apt install g++`, `dnf install gcc-c++ libstdc++-static`), or set CXX.",
        )
    return command


def _fetch_runtime(soft: SoftGpu, show_progress: bool) -> None:
    import asyncio

    import rattler

    # Only the holder of the lock is here, so whatever it finds was left by an interrupted run.
    downloads = cache_folder() / "downloads"
    for folder in soft.prefix, downloads:
        shutil.rmtree(folder, ignore_errors=True)

    async def fetch() -> None:
        records = await rattler.solve(
            ["conda-forge"],
            [f"hip-runtime-amd={HIP_RELEASE}"],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, soft.prefix, downloads, show_progress=show_progress)

    try:
        asyncio.run(fetch())
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())[:300]
        raise GraphreelError(
            f"cannot install AMD's runtime from conda-forge: {cause}",
            "Check the network (HTTPS_PROXY is honoured) and that the disk has 1 GB free,\n"
            "then run `graphreel setup` again.",
        ) from error
    shutil.rmtree(downloads, ignore_errors=True)
    soft.mark.touch()


def _build(soft: SoftGpu, compiler: list[str]) -> None:
    def run(*arguments: str | Path) -> None:
        done = subprocess.run([*compiler, *arguments], capture_output=True, errors="replace")
        if done.returncode:
            raise GraphreelError(
                f"{compiler[0]} could not build the soft GPU",
                "\n".join(done.stderr.splitlines()[-8:])
                + "\nIt needs C++17 and a static libstdc++. Set CXX to try another compiler.",
            )

    def compile_one(source: Path) -> Path:
        output = folder / f"{source.stem}.o"
        run("-std=c++17", "-O2", "-fPIC", "-isystem", include, "-c", source, "-o", output)
        return output

    folder, include = soft.library.parent, soft.prefix / "include"
    folder.mkdir(exist_ok=True)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        objects = list(pool.map(compile_one, sorted(_SOURCES.glob("*.cpp"))))
    # With its SONAME it passes for the real library. A shared libstdc++ could be too old for HIP.
    run(
        *objects,
        *("-shared", "-pthread", "-static-libstdc++", "-static-libgcc"),
        *("-Xlinker", f"--version-script={_SOURCES / 'exports.map'}"),
        *(f"-Wl,-soname,{_SONAME},-z,defs,-z,nodelete", "-o", f"{folder}/partial"),
    )
    (folder / "partial").replace(soft.library)
    for each in objects:
        each.unlink()


def set_up_soft_gpu(
    say: Callable[[str], None] = lambda line: None, show_progress: bool = False, force: bool = False
) -> SoftGpu:
    """Installs what is missing. A second process waits for the first, and finds it done."""
    _check_processor()
    soft = _places()
    if not force and soft.has_runtime and soft.library.exists():
        return soft
    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with (cache_folder() / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say("waiting for another `graphreel setup`")
                fcntl.flock(lock, fcntl.LOCK_EX)
            compiler = host_compiler() if force or not soft.library.exists() else None
            if force or not soft.has_runtime:
                say(f"installing AMD's HIP {HIP_RELEASE} from conda-forge into {soft.prefix}")
                soft.mark.unlink(missing_ok=True)
                _fetch_runtime(soft, show_progress)
            if compiler:
                say("building the soft GPU")
                _build(soft, compiler)
    except OSError as error:
        raise GraphreelError(
            f"cannot write to {cache_folder()}: {error.strerror}",
            "Set XDG_CACHE_HOME to a folder with 1 GB free.",
        ) from error
    return soft
