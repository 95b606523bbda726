"""The task that replays one launch node by node."""

from graphreel.replay.stepping.task import run

__all__ = ["run"]
