"""All that one worker knows of a replay, and the callers that read and update it."""

from collections.abc import Callable
from pathlib import Path

from graphreel.format.array_types import Array
from graphreel.format.trace import Trace
from graphreel.replay.backends.base import Backend, address_of
from graphreel.replay.own_kernels.soft_dispatch import dispatch_own_kernels
from graphreel.replay.protocol import Label, Message, ReplayJob
from graphreel.replay.targets import Target
from graphreel.replay.worker.address_space import AddressSpace
from graphreel.replay.worker.allocator import Allocator
from graphreel.replay.worker.attributes import add_attribute_hooks
from graphreel.replay.worker.caller import Caller, Skip
from graphreel.replay.worker.captures import CaptureTracker
from graphreel.replay.worker.dispatch_watchers import LogWatcher, SoftWatcher, Watcher
from graphreel.replay.worker.handles import HandleTables, add_handle_hooks
from graphreel.replay.worker.kernels import KernelLoader
from graphreel.replay.worker.lowering import Lowering
from graphreel.replay.worker.snapshot_restorer import SnapshotRestorer
from graphreel.replay.worker.transfers import add_transfer_hooks
from graphreel.spec import Operation
from graphreel.spec.enums import KERNEL_ATTRIBUTE, LAUNCH_ATTRIBUTE, RESULT
from graphreel.spec.notation import Binding

ATTRIBUTE_SETTINGS = ("set_node_attribute", "set_stream_attribute")
SETTINGS = (*ATTRIBUTE_SETTINGS, "set_kernel_attribute", "set_limit")
"""Where the other vendor refuses one of these calls, it lacks the setting."""
_USABLE_SHARE = 0.8


class ReplayContext:
    def __init__(
        self,
        trace: Trace,
        backend: Backend,
        target: Target,
        job: ReplayJob,
        send: Callable[[Message], None],
        pulse: Callable[[], None],
        cache: Path,
    ) -> None:
        self.backend = backend
        self.restorer = SnapshotRestorer(trace, backend, job, send, pulse)
        lowering = Lowering(trace, backend, bool(self.restorer.launches), bool(target.soft_gpu))
        for note in lowering.notes:
            send(note)
        self.trace = trace = lowering.trace
        self.space = AddressSpace(trace.calls, backend, job.needed_until)
        self.kernels = kernels = KernelLoader(trace, backend)
        self.watcher: Watcher = (
            SoftWatcher(backend, target.soft_gpu, kernels.stand_ins, self.space.recorded)
            if target.soft_gpu
            else LogWatcher(backend, kernels.stand_ins)
        )
        kernels.load_stand_ins(self.watcher.log, cache)
        self.restorer.load_code(kernels)
        self.space.restore_regions = self.restorer.memory.restore_regions
        self.space.device_regions = self.restorer.memory.device_regions
        for each in self.restorer.memory.globals.values():
            self.space.globals.add(each)
        if has_real_code := bool(kernels.real_functions.any()):
            send(Label("recorded code runs on restored memory, and other kernels are stand-ins"))
        elif job.kernels and target.soft_gpu:
            for text in dispatch_own_kernels(job.kernels, trace, kernels, backend):
                send(Label(text))
        elif kernels.stand_ins:
            send(Label("kernels are stand-ins with the recorded names and argument layouts"))
        self.handles = HandleTables(trace, backend)
        self.captures = CaptureTracker(backend, self.handles, has_real_code)
        # With snapshots, all the memory that matters is in their homes.
        budget = 0 if self.restorer.launches else int(backend.free_memory() * _USABLE_SHARE)
        self.allocator = Allocator(trace.calls, self.space, budget, send)

    def caller(self, operation: Operation, binding: Binding, rows: Array) -> Caller:
        calls = self.trace.calls
        caller = Caller(self.backend, calls, operation, binding, rows)
        caller.known["context"] = lambda rows: self.backend.context
        add_handle_hooks(caller, self.handles, self.backend)
        self.captures.add_hooks(caller)
        self.allocator.add_hooks(caller)
        add_transfer_hooks(caller, self.space)
        if "kernel" in binding.carried:
            self.kernels.add_hooks(caller)
        if "attributes" in binding.carried:
            add_attribute_hooks(caller, self.trace, self.handles)
        if operation.name == "set_capture_mode":
            modes = calls["capture_mode"].copy()
            caller.known["exchanged_mode"] = lambda rows: address_of(modes) + modes.itemsize * rows
        if operation.name in SETTINGS and self.trace.header.vendor != binding.vendor:
            caller.after_failure.append(self._drop_setting)
        return caller

    def _drop_setting(self, row: int, result: int) -> None:
        call = self.trace.calls.call(row)
        if call.result:
            return
        if "attributes" in call.values:
            what = f"launch attribute {LAUNCH_ATTRIBUTE.name_of(call['attributes'][0])}"
        elif "kernel" in call.values:
            what = f"kernel attribute {KERNEL_ATTRIBUTE.name_of(call['kernel_attribute'])}"
        else:
            what = f"limit {call['setting']}"
        release = self.backend.runtime.release
        raise Skip("dropped", f"{release} refuses the {what} ({RESULT.name_of(result)})")
