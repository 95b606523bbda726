"""Graph launches that are more than a call: those that are watched, and those with memory."""

from collections.abc import Callable

from graphreel.format.replayed import Observation
from graphreel.format.trace import Trace
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.protocol import Label, Message
from graphreel.replay.worker.caller import CallStep, Skip
from graphreel.replay.worker.captures import CaptureTracker
from graphreel.replay.worker.dispatch_watchers import Watcher
from graphreel.replay.worker.handles import HandleTables
from graphreel.replay.worker.snapshot_restorer import SnapshotRestorer


class GraphLauncher:
    """Each method wraps the step that makes the plain call."""

    def __init__(
        self,
        trace: Trace,
        backend: Backend,
        handles: HandleTables,
        captures: CaptureTracker,
        send: Callable[[Message], None],
    ) -> None:
        self._trace, self._backend, self._send = trace, backend, send
        self._handles, self._captures = handles, captures

    def watched(self, launch: CallStep, watcher: Watcher) -> CallStep:
        def step(row: int) -> int:
            # Waiting for the device would break an open capture.
            if self._captures.open:
                self._send(Label("launches during a capture were not read back"))
                return launch(row)
            self._backend.synchronize()
            watcher.start()
            try:
                result = launch(row)
            finally:
                try:
                    seen = watcher.finish()
                except RuntimeCallError as error:
                    seen, result = None, error.result
            if seen and not result:
                self._send(Observation(self._trace.calls.value("number", row), *seen))
            elif not result:
                self._send(Label("a launch had too many arguments to be read back"))
            return result

        return step

    def _obstacle(self, restoring: SnapshotRestorer, row: int) -> str:
        if self._handles.tables["executable"][self._trace.calls.value("executable", row)] is None:
            return "its executable does not exist in the replay"
        if self._captures.open:
            return "another stream was capturing"
        recorded, own = self._trace.handles["condition"], self._handles.tables["condition"]
        if any(own[name] != recorded[name] for name in restoring.launches[row].conditions):
            return "a conditional handle, which its kernels hold, has another value here"
        return ""

    def restored(self, launch: CallStep, restoring: SnapshotRestorer) -> CallStep:
        def step(row: int) -> int:
            if obstacle := self._obstacle(restoring, row):
                restoring.decline(row, obstacle)
                raise Skip("skipped", obstacle)
            self._backend.synchronize()
            restoring.restore(row)
            self._backend.synchronize()
            result = launch(row)
            try:
                self._backend.synchronize()
            except RuntimeCallError as error:
                result = error.result
            if result:
                restoring.decline(row, "it failed in the replay")
            else:
                restoring.compare(row)
            return result

        return step
