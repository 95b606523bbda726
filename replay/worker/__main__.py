"""usage: python -m graphreel.replay.worker FOLDER TASK [LIBRARY…]

TASK is a module of this package with a function `run(backend, target, folder)`.
"""

import ctypes
import importlib
import os
import resource
import signal
import sys
from pathlib import Path

_SET_DEATH_SIGNAL = 1
_QUERY_PERSONALITY, _LEGACY_LAYOUT = ctypes.c_ulong(0xFFFFFFFF), 0x200000


def _prepare_process() -> None:
    libc = ctypes.CDLL(None)
    # The legacy layout maps libraries low, and leaves free the addresses that programs record.
    personality = libc.personality(_QUERY_PERSONALITY)
    libc.personality(personality | _LEGACY_LAYOUT)
    if libc.personality(_QUERY_PERSONALITY) != personality:
        os.execv(sys.executable, sys.orig_argv)
    libc.prctl(_SET_DEATH_SIGNAL, signal.SIGKILL)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # HIP holds a descriptor for each physical allocation.
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def main(folder: str, task: str, *libraries: str) -> None:
    _prepare_process()
    # HIP must come before NumPy, which brings in a libstdc++ that can be too old for it.
    unloadable = ""
    try:
        for library in libraries:
            ctypes.CDLL(library)
    except OSError as error:
        unloadable = str(error)

    from graphreel.replay.worker.serving import serve

    serve(Path(folder), importlib.import_module(f"{__package__}.{task}").run, unloadable)


if __name__ == "__main__":
    main(*sys.argv[1:])
