"""All that one worker knows of a replay, and the callers that read and update it."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphreel.format.array_types import CallRows
from graphreel.format.trace import Trace
from graphreel.replay.backends.base import Backend, RuntimeCallError, address_of
from graphreel.replay.own_kernels.soft_dispatch import dispatch_own_kernels
from graphreel.replay.protocol import Label, Message, ReplayJob
from graphreel.replay.targets import Target
from graphreel.replay.worker.address_space import AddressSpace
from graphreel.replay.worker.allocator import Allocator
from graphreel.replay.worker.attributes import add_attribute_hooks
from graphreel.replay.worker.caller import CallArguments, Caller, Skip
from graphreel.replay.worker.captures import CaptureTracker
from graphreel.replay.worker.dispatch_watchers import LogWatcher, SoftWatcher, Watcher
from graphreel.replay.worker.exclusions import BAD_ARGUMENT
from graphreel.replay.worker.handles import HandleTables, add_handle_hooks
from graphreel.replay.worker.kernels import KernelLoader
from graphreel.replay.worker.lowering import Lowering
from graphreel.replay.worker.snapshot_restorer import SnapshotRestorer
from graphreel.replay.worker.transfers import add_transfer_hooks
from graphreel.spec import Operation
from graphreel.spec.enums import ARGUMENT_ERRORS, KERNEL_ATTRIBUTE, LAUNCH_ATTRIBUTE, RESULT
from graphreel.spec.notation import Binding

_USABLE_SHARE = 0.8


def is_setting(operation: Operation) -> bool:
    """Where the other vendor refuses such a call, it lacks the setting."""
    sets_attribute = "attributes" in operation.fields and operation.verb is None
    return sets_attribute or not {"kernel_attribute", "setting"}.isdisjoint(operation.fields)


class ReplayContext:
    def __init__(
        self,
        trace: Trace,
        backend: Backend,
        target: Target,
        job: ReplayJob,
        send: Callable[[Message], None],
        heartbeat: Callable[[], None],
        cache: Path,
    ) -> None:
        self.backend = backend
        self.restorer = SnapshotRestorer(trace, backend, job, send, heartbeat)
        lowering = Lowering(trace, backend, bool(self.restorer.launches), bool(target.soft_gpu))
        for note in lowering.notes:
            send(note)
        self.trace = trace = lowering.trace
        memory = self.restorer.memory
        self.space = AddressSpace(trace.calls, backend, job.last_launch)
        self.kernels = kernels = KernelLoader(trace, backend)
        self.watcher: Watcher = (
            SoftWatcher(backend, target.soft_gpu, kernels.stand_ins, self.space.recorded_address)
            if target.soft_gpu
            else LogWatcher(backend, kernels.stand_ins)
        )
        kernels.load_stand_ins(self.watcher.log, cache)
        self.restorer.load_code(kernels)
        self.space.restore_regions, self.space.pageable = memory.restore_regions, memory.pageable
        self.space.device_addresses = memory.device_addresses
        for each in memory.globals.values():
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
        # With snapshots, all the memory that matters is in the restore regions.
        budget = 0 if self.restorer.launches else int(backend.free_memory() * _USABLE_SHARE)
        self.allocator = Allocator(trace.calls, backend, self.space, budget, send)

    def caller(self, operation: Operation, binding: Binding, rows: CallRows) -> Caller:
        calls = self.trace.calls
        caller = Caller(self.backend, calls, operation, binding, rows)
        caller.computed["context"] = lambda rows: self.backend.context
        self._excuse_bad_arguments(caller)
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
            caller.computed["exchanged_mode"] = lambda rows: (
                address_of(modes) + modes.itemsize * rows
            )
        if is_setting(operation) and self.trace.header.vendor != binding.vendor:
            caller.after_failure.append(self._drop_setting)
        return caller

    def _excuse_bad_arguments(self, caller: Caller) -> None:
        """If the very same runtime accepts a call that it refused, it got other arguments.

        A kernel's own limits and the size of an allocation are such things that a replay changes.
        """
        header, backend, results = self.trace.header, self.backend, caller.calls["result"]
        is_same_runtime = any(
            (each.vendor, each.version) == (backend.vendor, backend.runtime.version)
            for each in header.runtimes
        ) and any(each.name == backend.device.name for each in header.devices)
        if not is_same_runtime or not np.isin(results[caller.rows], ARGUMENT_ERRORS).any():
            return

        def discard_success(values: CallArguments, row: int) -> None:
            if results[row] in ARGUMENT_ERRORS:
                if (word := caller.word("node")) is not None:
                    with suppress(RuntimeCallError):
                        backend.call("GraphDestroyNode", caller.words[word])
                self.captures.invalidate_as_recorded(caller.calls, row)
                raise Skip("skipped", BAD_ARGUMENT)

        caller.after.append(discard_success)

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
