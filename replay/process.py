"""One worker process, watched until it ends or hangs."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.replay.protocol import (
    HEARTBEAT,
    ROW,
    SharedResults,
    Started,
    UnavailableError,
    WorkerFolder,
)
from graphreel.replay.softgpu.diagnosis import UNSUPPORTED_EXIT_CODE, unsupported_work
from graphreel.replay.targets import Target

# Starting a driver and compiling thousands of stand-ins is no call, and may be slow.
SET_UP_SECONDS = 600
_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class WorkerExit:
    hung: bool
    detail: str
    code: int | None = None


@contextmanager
def private_folder() -> Iterator[WorkerFolder]:
    try:
        with tempfile.TemporaryDirectory(prefix="graphreel-replay-") as path:
            yield WorkerFolder(Path(path))
    except OSError as error:
        raise GraphreelError(
            f"replay cannot keep its temporary files: {error.strerror}",
            "Set TMPDIR to a folder with room.",
        ) from error


def _environment(folder: WorkerFolder, target: Target) -> dict[str, str]:
    environment = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    if target.soft_gpu:
        # Streams that share a queue gain an order that HIP never asked for.
        environment["GPU_MAX_HW_QUEUES"] = "64"
        for name in "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL":
            environment.pop(name, None)
    if target.vendor == "cuda" and target.library:
        link = folder.path / "libcuda.so.1"
        link.unlink(missing_ok=True)
        link.symlink_to(target.library)
        search = filter(None, (str(folder.path), os.environ.get("LD_LIBRARY_PATH")))
        environment["LD_LIBRARY_PATH"] = ":".join(search)
    return environment


def _describe(code: int, folder: WorkerFolder) -> str:
    names = {each.value: each.name for each in signal.Signals}
    how = names.get(-code, f"signal {-code}") if code < 0 else f"exit code {code}"
    with folder.log.open("rb") as log:
        log.seek(max(0, folder.log.stat().st_size - 400))
        last = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    return f"{how}: {last}" if last else how


def run_worker(
    folder: WorkerFolder,
    target: Target,
    task: str,
    shared: SharedResults,
    timeout: float,
    progress: Callable[[int], None] = lambda row: None,
) -> WorkerExit:
    """Runs `task`, a module of `graphreel.replay.worker`. It has hung if `shared` stands still."""
    folder.put("target", target)
    shared.state[ROW] = -1
    libraries = filter(None, (target.soft_gpu, target.library))
    command = [sys.executable, "-P", "-m", "graphreel.replay.worker", str(folder.path), task]
    with (
        folder.log.open("wb") as log,
        subprocess.Popen(
            [*command, *libraries],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            env=_environment(folder, target),
        ) as worker,
    ):
        try:
            seen, since = None, time.monotonic()
            while True:
                try:
                    code = worker.wait(_POLL_SECONDS)
                    return WorkerExit(False, _describe(code, folder), code)
                except subprocess.TimeoutExpired:
                    row = int(shared.state[ROW])
                if seen != (now := (row, int(shared.state[HEARTBEAT]))):
                    seen, since = now, time.monotonic()
                limit = timeout if row >= 0 else max(timeout, SET_UP_SECONDS)
                if time.monotonic() - since > limit:
                    return WorkerExit(True, f"no return within {limit:g} s")
                progress(row)
        finally:
            worker.kill()


def check_soft_gpu(target: Target, worker_exit: WorkerExit) -> None:
    """What the soft GPU lacks is no crash of the runtime."""
    if target.soft_gpu and worker_exit.code == UNSUPPORTED_EXIT_CODE:
        raise unsupported_work(worker_exit.detail)


def failure_to_start(target: Target, worker_exit: WorkerExit) -> UnavailableError:
    advice = "`graphreel doctor` says what this machine can run."
    if target.soft_gpu and "SIGILL" in worker_exit.detail:
        advice = "AMD's runtime does not support this processor. Replay on another machine."
    elif target.soft_gpu:
        advice = "Install it again with `graphreel setup --force`."
    return UnavailableError(
        f"the {target.vendor.upper()} runtime did not start ({worker_exit.detail})", advice
    )


def probe(target: Target) -> Started:
    """Starts the runtime and no more."""
    with private_folder() as folder:
        worker_exit = run_worker(folder, target, "probe", folder.shared_results(0), SET_UP_SECONDS)
        for message in folder.take_messages():
            if isinstance(message, GraphreelError):
                raise message
            if isinstance(message, Started):
                return message
    check_soft_gpu(target, worker_exit)
    raise failure_to_start(target, worker_exit)
