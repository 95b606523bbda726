"""Decides which snapshots this runtime can restore, and gets their code and memory ready."""

from collections.abc import Callable

import numpy as np

from graphreel.format.replayed import MemoryComparison
from graphreel.format.trace import Trace
from graphreel.model.kernels import short_name
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.protocol import Label, LaunchToRestore, Message, ReplayJob, SkipReason
from graphreel.replay.worker.kernels import KernelLoader
from graphreel.replay.worker.snapshot_memory import SnapshotMemory
from graphreel.spec.enums import RESULT


class SnapshotRestorer:
    def __init__(
        self,
        trace: Trace,
        backend: Backend,
        job: ReplayJob,
        send: Callable[[Message], None],
        pulse: Callable[[], None],
    ) -> None:
        """This comes before anything else takes addresses."""
        self._trace, self._send = trace, send
        self.launches: dict[int, LaunchToRestore] = {}
        """Those that will run on restored memory, by row."""
        self.declined: dict[int, str] = {}
        """Why each of the others will not."""
        if job.restores and trace.header.vendor != backend.vendor:
            send(Label("the recorded memory is not used, since the code is the other vendor's"))
        else:
            for row, restore in job.restores.items():
                idle = restore.kernels and backend.device.kind == "soft"
                if (
                    obstacle := "the soft GPU runs no kernel code"
                    if idle
                    else restore.why_unreplayable
                ):
                    self.declined[row] = obstacle
                else:
                    self.launches[row] = restore
        self.reruns = [each for each in job.recent_launches if each.starting_row in self.launches]
        self.restored: set[int] = set()
        """The executables whose memory has been restored so far."""
        self.without_rerun: list[SkipReason] = []
        restores = [*self.launches.values(), *(each.restore for each in self.reruns)]
        snapshots = [trace.definitions.snapshots[each.snapshot] for each in self.launches.values()]
        node_memory = {each for restore in restores for each in restore.node_memory}
        self.memory = SnapshotMemory(trace, backend, snapshots, node_memory, job.relocate, pulse)

    def _load(self, restore: LaunchToRestore, kernels: KernelLoader) -> str:
        """Returns what could not be loaded, if anything."""
        definitions, what = self._trace.definitions, ""
        try:
            for number in restore.kernels:
                what = short_name(definitions.kernels[number])
                kernels.load_real(number)
            for region in definitions.snapshots[restore.snapshot].regions:
                if what := region.symbol:
                    self.memory.place_global(region, kernels)
        except RuntimeCallError as error:
            if error.result == RESULT["OUT_OF_MEMORY"]:
                raise
            return f"this device cannot load {what} ({RESULT.name_of(error.result)})"
        return ""

    def load_code(self, kernels: KernelLoader) -> None:
        for row, restore in list(self.launches.items()):
            if obstacle := self._load(restore, kernels):
                self.declined[row] = obstacle
                del self.launches[row]
        wanted, self.reruns = self.reruns, []
        for rerun in (each for each in wanted if each.starting_row in self.launches):
            if obstacle := rerun.restore.why_unreplayable or self._load(rerun.restore, kernels):
                self.without_rerun.append(SkipReason("skipped", obstacle, rerun.rows))
            else:
                self.reruns.append(rerun)
        if not self.launches:
            kernels.real_functions[:] = 0
        if self.memory.is_relocated:
            self._send(Label("memory is relocated, and the pointers to it were found by a scan"))
        if self.memory.globals:
            self._send(Label("device globals are restored by name, at other addresses"))
        if self.memory.relocation:
            calls = self._trace.calls
            rows = np.flatnonzero(calls.where(lambda op: op.kind == "kernel"))
            for row in rows[kernels.runs_real_code(calls, rows)].tolist():
                self.memory.relocation.patch(kernels.arguments[row])

    def decline(self, row: int, why: str) -> None:
        self._send(MemoryComparison(self._trace.calls.value("number", row), caveat=why))

    def restore(self, row: int) -> None:
        self.memory.restore(self._trace.definitions.snapshots[self.launches[row].snapshot])
        self.restored.add(self._trace.calls.value("executable", row))

    def compare(self, row: int) -> None:
        restore = self.launches[row]
        snapshot = self._trace.definitions.snapshots[restore.snapshot]
        differences = [each for each in map(self.memory.compare, snapshot.regions) if each]
        size = sum(region.size for region in snapshot.regions)
        self._send(
            MemoryComparison(snapshot.call, size, differences, restore.caveat * bool(differences))
        )
