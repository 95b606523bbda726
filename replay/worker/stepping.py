"""The task that replays one launch node by node."""

from graphreel.replay.stepping.worker_task import run

__all__ = ["run"]
