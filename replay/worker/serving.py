"""Opens the runtime, runs a task on it, and reports what stops it."""

import os
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from graphreel.errors import GraphreelError
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.protocol import Started, UnavailableError, WorkerFolder
from graphreel.replay.targets import Target
from graphreel.spec.enums import RESULT


def _open(target: Target) -> Backend:
    if target.vendor == "cuda":
        from graphreel.replay.backends.cuda import CudaBackend

        return CudaBackend(target.device, target.library)
    from graphreel.replay.backends.hip import HipBackend

    return HipBackend(target.device, target.library, bool(target.soft_gpu))


def _for_users(error: Exception) -> GraphreelError:
    if isinstance(error, RuntimeCallError) and error.result == RESULT["OUT_OF_MEMORY"]:
        return GraphreelError(
            f"the GPU has too little free memory for the replay ({error.function} failed)",
            "Free some GPU memory, or choose another GPU with --device.",
        )
    if isinstance(error, GraphreelError):
        return error
    if isinstance(error, MemoryError):
        return GraphreelError("this machine has too little memory for the replay")
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return GraphreelError(
        f"the replay failed in {Path(frame.filename).name}:{frame.lineno}: {error!r}",
        "This is a fault in graphreel. Please report it, with the trace.",
    )


def serve(
    path: Path, task: Callable[[Backend, Target, WorkerFolder], None], unloadable: str
) -> NoReturn:
    folder = WorkerFolder(path)
    try:
        target = folder.get("target")
        assert isinstance(target, Target)
        if unloadable:
            advice = "Run `graphreel setup --force`." if target.soft_gpu else ""
            raise UnavailableError(f"cannot load the runtime: {unloadable}", advice)
        backend = _open(target)
        folder.send(Started(backend.runtime, backend.device))
        task(backend, target, folder)
    except Exception as error:
        folder.send(_for_users(error))
    # A runtime that has been misused can crash or hang in its destructors.
    os._exit(0)
