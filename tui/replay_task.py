"""Gets the second trace of a comparison, by replaying or from a file, while the keys go on."""

import threading

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.errors import GraphreelError
from graphreel.model.run import Run
from graphreel.tui.links import ReplayOn
from graphreel.tui.state import compare_calls

BACKENDS = {
    "HIP, on an AMD GPU if there is one, or else on the soft GPU": ReplayOn("hip"),
    "CUDA, on this machine's NVIDIA GPU": ReplayOn("cuda"),
    "HIP, on the soft GPU: AMD's real runtime, but no device code": ReplayOn("hip", "soft"),
}
_SECONDS_TO_STOP = 3
_BAR = 20


class ReplayTask:
    """One replay. `work` runs on another thread."""

    def __init__(self, run: Run, target: ReplayOn) -> None:
        self._run, self._target, self._row = run, target, -1
        self._cancelled, self._ended = threading.Event(), threading.Event()

    @property
    def progress(self) -> str:
        done = "starting" if self._row < 0 else f"{self._row / max(len(self._run.calls), 1):.0%}"
        return f"replay on {self._target.vendor.upper()}: {done}"

    @property
    def report(self) -> str:
        count, vendor = len(self._run.calls), self._target.vendor.upper()
        if self._row < 0:
            return f"Starting {vendor}… x cancels."
        filled = _BAR * self._row // max(count, 1)
        bar = "█" * filled + "░" * (_BAR - filled)
        return f"Replaying on {vendor}  {bar}  {self._row:,} of {count:,} calls. x cancels."

    def _on_progress(self, row: int) -> None:
        if self._cancelled.is_set():
            raise GraphreelError("the replay was cancelled")
        self._row = row

    def work(self) -> AlignedRuns:
        from graphreel.replay.replaying import replay_trace

        try:
            self._on_progress(-1)
            target = self._target
            replay = replay_trace(
                self._run.trace, target.vendor, target.device, progress=self._on_progress
            )
        except (GraphreelError, MemoryError):
            raise
        except Exception as error:
            # Whatever went wrong in there, the trace that is on show is still good.
            raise GraphreelError(f"the replay failed: {error!r}") from error
        finally:
            self._ended.set()
        self._row = len(self._run.calls)
        return compare_calls(self._run, Run(replay.trace))

    def cancel(self) -> None:
        self._cancelled.set()

    def stop(self) -> None:
        """Waits until the worker process and its files are gone."""
        self.cancel()
        self._ended.wait(_SECONDS_TO_STOP)
