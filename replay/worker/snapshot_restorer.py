"""Decides which snapshots this runtime can restore, and gets their code and memory ready."""

from collections.abc import Callable

import numpy as np

from graphreel.format.records import Snapshot
from graphreel.format.replayed import MemoryComparison
from graphreel.format.trace import Trace
from graphreel.model.kernels import short_name
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.protocol import Label, LaunchToRestore, Message, ReplayJob, SkipReason
from graphreel.replay.worker.kernels import KernelLoader
from graphreel.replay.worker.memory_comparer import MemoryComparer
from graphreel.replay.worker.snapshot_memory import SnapshotMemory
from graphreel.spec.enums import RESULT


class SnapshotRestorer:
    def __init__(
        self,
        trace: Trace,
        backend: Backend,
        job: ReplayJob,
        send: Callable[[Message], None],
        heartbeat: Callable[[], None],
    ) -> None:
        """This must come before anything else takes addresses."""
        self._trace, self._send = trace, send
        self.launches: dict[int, LaunchToRestore] = {}
        """Those that will run on restored memory, by row."""
        self.declined: dict[int, str] = {}
        """Why each of the others will not."""
        if job.restores and trace.header.vendor != backend.vendor:
            send(
                Label(
                    "the recorded memory is not used, because the kernels are for the other vendor"
                )
            )
        else:
            for row, launch in job.restores.items():
                if launch.kernels and backend.device.kind == "soft":
                    self.declined[row] = "the soft GPU runs no kernel code"
                elif launch.why_unreplayable:
                    self.declined[row] = launch.why_unreplayable
                else:
                    self.launches[row] = launch
        self.recent = [each for each in job.recent_launches if each.starting_row in self.launches]
        self.skipped_recent: list[SkipReason] = []
        self.restored_execs: set[int] = set()
        """The executable graphs whose memory has been restored so far."""
        needs = [*self.launches.values(), *(each.needs for each in self.recent)]
        snapshots = [*map(self.snapshot_of, self.launches.values())]
        node_memory = {each for launch in needs for each in launch.node_memory}
        self.memory = SnapshotMemory(
            trace, backend, snapshots, node_memory, job.relocate, heartbeat
        )
        if job.pins_host_memory:
            self.memory.pin_pageable()
        total_bytes = sum(region.size for each in snapshots for region in each.regions)
        self.comparer = MemoryComparer(backend, self.memory, total_bytes)

    def snapshot_of(self, launch: LaunchToRestore) -> Snapshot:
        return self._trace.definitions.snapshots[launch.snapshot]

    def _load(self, launch: LaunchToRestore, kernels: KernelLoader) -> str:
        """Returns what could not be loaded, if anything."""
        name = ""
        try:
            for kernel_id in launch.kernels:
                name = short_name(self._trace.definitions.kernels[kernel_id])
                kernels.load_real(kernel_id)
            for region in self.snapshot_of(launch).regions:
                if name := region.symbol:
                    self.memory.locate_global(region, kernels)
        except RuntimeCallError as error:
            if error.result == RESULT["OUT_OF_MEMORY"]:
                raise
            return f"this device cannot load {name} ({RESULT.name_of(error.result)})"
        return ""

    def load_code(self, kernels: KernelLoader) -> None:
        for row, launch in list(self.launches.items()):
            if why := self._load(launch, kernels):
                self.declined[row] = why
                del self.launches[row]
        candidates, self.recent = self.recent, []
        for recent in (each for each in candidates if each.starting_row in self.launches):
            if why := recent.needs.why_unreplayable or self._load(recent.needs, kernels):
                self.skipped_recent.append(SkipReason("skipped", why, recent.rows))
                first_call = self._trace.calls.value("number", recent.rows[0])
                self._send(MemoryComparison(first_call, caveat=why))
            else:
                self.recent.append(recent)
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
