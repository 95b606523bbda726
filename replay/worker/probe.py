"""The task that does nothing: that the runtime started is the answer."""

from graphreel.replay.backends.base import Backend
from graphreel.replay.job import Folder
from graphreel.replay.targets import Target


def run(backend: Backend, target: Target, folder: Folder) -> None:
    pass
