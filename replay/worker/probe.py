"""The task that does nothing: that the runtime started is the answer."""

from graphreel.replay.backends.base import Backend
from graphreel.replay.protocol import WorkerFolder
from graphreel.replay.targets import Target


def run(backend: Backend, target: Target, folder: WorkerFolder) -> None:
    pass
