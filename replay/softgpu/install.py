"""Puts AMD's runtime and the soft GPU into the user's cache."""

import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.replay.hip_installs import number_in_file_name, users_hip_libraries
from graphreel.spec.releases import MEASURED, ReleaseNumber, named_rules, parse_release

_SOURCES = Path(__file__).parent / "csrc"
_PACKAGE = "hip-runtime-amd"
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
class DownloadedRuntime:
    """AMD's runtime from conda-forge."""

    prefix: Path
    number: ReleaseNumber

    @property
    def hip(self) -> Path:
        return self.prefix / "lib/libamdhip64.so"

    @property
    def mark(self) -> Path:
        """Written last, so that an interrupted install is never taken for a whole one."""
        return self.prefix / "graphreel-complete"

    @property
    def is_complete(self) -> bool:
        return self.mark.exists() and all((self.prefix / each).exists() for each in _NEEDED)


@dataclass(frozen=True)
class SoftGpu:
    runtime: DownloadedRuntime
    library: Path

    @property
    def hip(self) -> Path:
        return self.runtime.hip


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "graphreel"


def wanted_release(release: str | None = None) -> ReleaseNumber | None:
    """The HIP release that the user asked for, with an option or else with GRAPHREEL_HIP."""
    text = os.environ.get("GRAPHREEL_HIP") or None if release is None else release
    return None if text is None else parse_release(text)


def _runtime_folders() -> list[DownloadedRuntime]:
    folders = cache_folder().glob("hip-*") if os.path.isdir(cache_folder()) else ()
    found = [
        DownloadedRuntime(folder, parse_release(folder.name))
        for folder in sorted(folders, reverse=True)
        if re.fullmatch(r"hip-\d{1,3}\.\d{1,3}(\.\d+)*", folder.name)
    ]
    return sorted(found, key=lambda each: each.number, reverse=True)


def downloaded_runtimes(release: ReleaseNumber | None = None) -> list[DownloadedRuntime]:
    """The complete ones, newest first."""
    return [
        each for each in _runtime_folders() if each.is_complete and release in (None, each.number)
    ]


def _library_path() -> Path:
    """One build serves every release of HIP."""
    sources = b"".join(path.read_bytes() for path in sorted(_SOURCES.iterdir()))
    return cache_folder() / f"softgpu-{hashlib.sha256(sources).hexdigest()[:12]}" / _SONAME


def check_system() -> None:
    if (system := platform.system()) != "Linux":
        raise GraphreelError(
            f"replay needs Linux, and this system is {system}",
            "Replay on another machine. You can check and view the result here.",
        )


def _check_processor() -> None:
    check_system()
    if (machine := platform.machine()) != "x86_64":
        raise GraphreelError(
            f"AMD's runtime needs an x86-64 processor, and this one is {machine}",
            "Replay on another machine. `graphreel updates` predicts HIP's verdicts anywhere.",
        )


def soft_gpu_library() -> Path:
    _check_processor()
    folders, library = _runtime_folders(), _library_path()
    if folders and not downloaded_runtimes():
        raise GraphreelError(
            f"AMD's runtime in {folders[0].prefix} is only half installed", _RUN_SETUP
        )
    if library.exists():
        return library
    if not folders:
        raise GraphreelError("the soft GPU is not set up", _RUN_SETUP)
    raise GraphreelError(
        "the soft GPU is not built for this release of graphreel", "Run `graphreel setup`."
    )


def host_compiler() -> list[str]:
    command = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(command[0]):
        raise GraphreelError(
            f"this needs a C++ compiler, and there is no '{command[0]}'",
            "Install g++ (`apt install g++`, `dnf install gcc-c++ libstdc++-static`), or set CXX.",
        )
    return command


def _download_runtime(
    release: ReleaseNumber | None, say: Callable[[str], None], show_progress: bool, force: bool
) -> DownloadedRuntime:
    """Installs a release from conda-forge: by default, the newest measured one that it offers."""
    import asyncio

    import rattler
    from rattler.exceptions import SolverError

    numbers = [release] if release else [rules.number for rules in MEASURED["hip"]]
    versions = "|".join(f"{major}.{minor}.*" for major, minor in numbers)
    # Only the holder of the lock is here, so whatever it finds was left by an interrupted run.
    downloads = cache_folder() / "downloads"
    shutil.rmtree(downloads, ignore_errors=True)

    async def download() -> DownloadedRuntime:
        records = await rattler.solve(
            ["conda-forge"],
            [f"{_PACKAGE} {versions}"],
            gateway=rattler.Gateway(cache_dir=downloads / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        version = next(str(each.version) for each in records if each.name.normalized == _PACKAGE)
        runtime = DownloadedRuntime(cache_folder() / f"hip-{version}", parse_release(version))
        if force or not runtime.is_complete:
            say(f"installing AMD's HIP {version} from conda-forge into {runtime.prefix}")
            runtime.mark.unlink(missing_ok=True)
            shutil.rmtree(runtime.prefix, ignore_errors=True)
            await rattler.install(records, runtime.prefix, downloads, show_progress=show_progress)
            runtime.mark.touch()
        return runtime

    try:
        return asyncio.run(download())
    except SolverError as error:
        raise GraphreelError(
            f"conda-forge offers no HIP {versions.replace('.*', '')} that fits this machine",
            "Install that release of ROCm yourself, and run `graphreel setup` without --hip.\n"
            "graphreel finds it in /opt/rocm, in ROCM_PATH or in a ROCm wheel of PyTorch.",
        ) from error
    except Exception as error:  # rattler's errors share no base class
        cause = " ".join(str(error).split())[:300]
        raise GraphreelError(
            f"cannot install AMD's runtime from conda-forge: {cause}",
            "Check the network (HTTPS_PROXY is honoured) and that the disk has 1 GB free,\n"
            "then run `graphreel setup` again.",
        ) from error
    finally:
        shutil.rmtree(downloads, ignore_errors=True)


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

    folder, include = soft.library.parent, soft.runtime.prefix / "include"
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


@contextmanager
def _locked_cache(say: Callable[[str], None]) -> Iterator[None]:
    import fcntl  # Windows has none, and must get as far as the check of the system

    try:
        cache_folder().mkdir(parents=True, exist_ok=True)
        with (cache_folder() / "lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say("waiting for another `graphreel setup`")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise GraphreelError(
            f"cannot write to {cache_folder()}: {error.strerror}",
            "Set XDG_CACHE_HOME to a folder with 1 GB free.",
        ) from error


def set_up_soft_gpu(
    say: Callable[[str], None] = lambda line: None,
    show_progress: bool = False,
    force: bool = False,
    release: str | None = None,
    upgrade: bool = False,
) -> SoftGpu:
    """Installs what is missing. A second process waits for the first, and finds it done.

    With `upgrade`, it asks conda-forge for a newer release than the one that is installed.
    """
    _check_processor()
    wanted, library = wanted_release(release), _library_path()
    if (
        wanted
        and not downloaded_runtimes(wanted)
        and wanted in map(number_in_file_name, users_hip_libraries())
    ):
        # A download is then needed only for the headers that the soft GPU is built with.
        wanted, release, upgrade = None, None, False
    if release is not None:
        named_rules("hip", release)
    # GRAPHREEL_HIP can name the user's own install, which conda-forge need not offer.
    present = downloaded_runtimes(wanted) or (downloaded_runtimes() if release is None else [])
    upgrade = upgrade and not wanted and not downloaded_runtimes(MEASURED["hip"][-1].number)
    if present and library.exists() and not (force or upgrade):
        return SoftGpu(present[0], library)
    with _locked_cache(say):
        compiler = host_compiler() if force or not library.exists() else None
        present = present or downloaded_runtimes(wanted)
        try:
            if force or upgrade or not present:
                present = [_download_runtime(wanted, say, show_progress, force)]
        except GraphreelError as error:
            if force or not present:
                raise
            say(f"could not look for a newer release: {error.message}")
        soft = SoftGpu(present[0], library)
        if compiler:
            say("building the soft GPU")
            _build(soft, compiler)
    return soft
