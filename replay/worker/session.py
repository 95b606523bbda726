"""Gives each row of a trace the step that replays it."""

from collections.abc import Callable

import numpy as np

from graphreel.format.calls import NOT_REPLAYED
from graphreel.format.ragged import Array
from graphreel.format.replayed import RemarkKind
from graphreel.format.trace import Trace
from graphreel.replay.backends.base import Backend, address_of
from graphreel.replay.job import PULSE, Attempt, Board, Folder, Job, Label, Reason
from graphreel.replay.targets import Target
from graphreel.replay.worker.allocating import VIRTUAL_MEMORY, Allocating
from graphreel.replay.worker.attributes import wire_attributes
from graphreel.replay.worker.caller import Caller, Skip, Step
from graphreel.replay.worker.captures import Captures
from graphreel.replay.worker.choice import choose_bindings, obstacle_texts, symbols_of
from graphreel.replay.worker.exclusions import exclusions
from graphreel.replay.worker.handles import Handles, wire_handles
from graphreel.replay.worker.kernels import Kernels
from graphreel.replay.worker.launching import Launching
from graphreel.replay.worker.lowering import Lowering
from graphreel.replay.worker.restoring import Restoring
from graphreel.replay.worker.space import AddressSpace
from graphreel.replay.worker.transfers import wire_transfers
from graphreel.replay.worker.watching import LogWatcher, SoftWatcher, Watcher
from graphreel.spec import CODES, FIELDS, OPERATIONS, Operation
from graphreel.spec.enums import KERNEL_ATTRIBUTE, LAUNCH_ATTRIBUTE, RESULT
from graphreel.spec.fields import DIAGNOSTICS
from graphreel.spec.notation import Binding

# Where the other vendor refuses one of these, it lacks the setting.
_SETTINGS = ("set_node_attribute", "set_stream_attribute", "set_kernel_attribute", "set_limit")
_NOTED_ONLY = ("get_global", "import_memory", "close_memory", "map_memory", "unmap_memory")
_USABLE_SHARE = 0.8


class Session:
    """`steps[row]` is None for a row whose result is known without a call."""

    def __init__(
        self, trace: Trace, backend: Backend, target: Target, folder: Folder, board: Board
    ) -> None:
        job, attempt = folder.get("job"), folder.get("attempt")
        assert isinstance(job, Job) and isinstance(attempt, Attempt)
        self.attempt, self._job, self._backend, self._board = attempt, job, backend, board
        self._send = folder.send
        self._restoring = Restoring(trace, backend, job, folder.send, self._pulse)
        lowering = Lowering(trace, backend, bool(self._restoring.launches))
        for note in lowering.notes:
            folder.send(note)
        self.trace, self._calls = lowering.trace, lowering.trace.calls
        self._space = AddressSpace(self._calls, backend, job.needed_until)
        self._kernels = Kernels(self.trace, backend)
        self._watcher = self._watcher_for(target)
        self._load_code(folder)
        self.handles = Handles(self.trace, backend)
        self._captures = Captures(backend, self.handles)
        budget = 0 if self._restoring.launches else int(backend.free_memory() * _USABLE_SHARE)
        self._allocating = Allocating(self._space, budget, folder.send)
        self._has_virtual_memory = self._virtual_memory_fits(budget)
        self._launching = Launching(self.trace, backend, self.handles, self._captures, folder.send)
        self.steps = np.full(len(self._calls), None, object)
        self._waiting = np.zeros(len(self._calls), bool)
        self._waiting[attempt.rows] = True
        self._assign_steps()

    def _pulse(self) -> None:
        self._board.state[PULSE] += 1

    def _watcher_for(self, target: Target) -> Watcher:
        stand_ins = self._kernels.stand_ins
        if target.soft_gpu:
            return SoftWatcher(self._backend, target.soft_gpu, stand_ins, self._space.recorded)
        return LogWatcher(self._backend, stand_ins)

    def _load_code(self, folder: Folder) -> None:
        kernels, restoring = self._kernels, self._restoring
        kernels.load_stand_ins(self._watcher.log, folder.path)
        restoring.load_code(kernels)
        self._space.homes = restoring.memory.homes
        for each in restoring.memory.globals.values():
            self._space.globals.add(each)
        for row, why in restoring.declined.items():
            if not self.attempt.resume:
                restoring.decline(row, why)
        if kernels.real_functions.any():
            self._send(
                Label("recorded kernel code runs on restored memory; other kernels are stand-ins")
            )
        elif kernels.stand_ins:
            self._send(Label("kernels are stand-ins with the recorded names and argument layouts"))

    def _virtual_memory_fits(self, budget: int) -> bool:
        calls = self._calls
        made = calls["result"] == 0
        sizes = np.zeros(len(self.trace.handles["physical"]))
        creates, releases = (
            calls.mask(f"{verb}_physical") & made for verb in ("create", "release")
        )
        sizes[calls["physical"][creates]] = calls["size"][creates]
        change = sizes[calls["physical"]] * (creates.astype(int) - releases)
        fits = not change.any() or np.cumsum(change).max() <= budget
        if not fits:
            self._send(Label("virtual memory is noted, and not mapped as the program mapped it"))
        return bool(fits)

    def _take(self, mask: Array) -> Array:
        """The rows of the mask that nothing has claimed yet."""
        rows = np.flatnonzero(mask & self._waiting)
        self._waiting[rows] = False
        return rows

    def _leave_out(self, kind: RemarkKind, text: str, rows: Array) -> None:
        """An empty node takes the place of one that is not made, so that the rest can be."""
        if not len(rows):
            return
        self._send(Reason(kind, text, rows))
        adds = self._calls.where(lambda op: op.verb == "add")[rows]
        if len(rows := rows[adds & (self._calls["result"][rows] == 0)]):
            empty = OPERATIONS[CODES["add_empty_node"]]
            binding = empty.bindings[self._backend.vendor][0]
            self.steps[rows] = self._caller(empty, binding, rows).step()

    def _assign_steps(self) -> None:
        calls = self._calls
        for row in self.attempt.crashed:
            self._waiting[row] = False
            self.steps[row] = self._abandon
        for why, mask in exclusions(calls):
            self._leave_out("skipped", why, self._take(mask))
        self._assign_set_up()
        self._assign_launches()
        left_out = np.isin(np.arange(len(calls)), list(self._job.left_out))
        self._leave_out("skipped", "it was left out on request", self._take(left_out))
        for code in np.unique(calls["operation"][self._waiting]).tolist():
            self._assign(OPERATIONS[code], self._take(calls["operation"] == code))

    def _abandon(self, row: int) -> int:
        """After a crash, what the fatal call worked on is gone."""
        calls = self._calls
        if executable := calls.value("executable", row):
            self.handles.forget("executable", executable, destroyed=False)
        elif calls.operation(row).verb in ("add", "set"):
            self.handles.forget("graph", calls.value("graph", row), destroyed=False)
        return NOT_REPLAYED

    def _assign_set_up(self) -> None:
        calls = self._calls
        own = calls.where(lambda op: op.replay == "setup")
        # The driver was shutting down, and did nothing.
        own |= calls["result"] == RESULT["DEINITIALIZED"]
        if not self._has_virtual_memory:
            own |= calls.mask(*VIRTUAL_MEMORY)
        # A kernel that nothing launches has no stand-in.
        unused = self._kernels.stand_in_functions[calls["kernel"]] == 0
        own |= calls.mask("set_kernel_attribute") & unused
        # Lowering has said why a call's only attribute is gone.
        self._take(calls.mask(*_SETTINGS[:2]) & (calls.lists("attributes").lengths == 0))
        rows = self._take(own)
        fresh = rows[rows >= self.attempt.resume]
        self._board.columns["result"][fresh] = np.maximum(calls["result"][fresh], 0)
        for name in _NOTED_ONLY:
            step = self._allocating.own_step(calls, OPERATIONS[CODES[name]])
            self.steps[rows[calls.mask(name)[rows]]] = step

    def _assign_launches(self) -> None:
        calls, restoring = self._calls, self._restoring
        operation = OPERATIONS[CODES["launch_graph"]]
        for row in restoring.launches:
            if row >= self.attempt.resume and self._waiting[row]:
                self._waiting[row] = False
                if row in self._job.left_out:
                    self._leave_out("skipped", "it was left out on request", np.array([row]))
                    self.steps[row] = lambda row: 0
                else:
                    self._assign(operation, np.array([row]))
                self.steps[row] = self._launching.restored(self.steps[row], restoring)
        launches = calls.mask("launch_graph") & (calls["node"] == 0)
        if restoring.launches:
            why = "recorded code runs only where the memory before the launch was recorded"
            self._leave_out("skipped", why, self._take(launches))
            return
        watched = np.isin(np.arange(len(calls)), list(self._job.watched - self._job.left_out))
        rows = self._take(watched & launches & (np.arange(len(calls)) >= self.attempt.resume))
        self._assign(operation, rows, lambda step: self._launching.watched(step, self._watcher))

    def _assign(
        self, operation: Operation, rows: Array, wrap: Callable[[Step], Step] = lambda step: step
    ) -> None:
        if not len(rows):
            return
        backend, vendor = self._backend, self._backend.vendor
        chosen, blocked = choose_bindings(self.trace, operation, rows, vendor, backend.has)
        for binding, own in chosen.items():
            self.steps[own] = wrap(self._caller(operation, binding, own).step())
            self._board.columns["symbol"][own] = 1 + symbols_of(vendor).index(binding.symbol)
        for field, own in blocked.items():
            kind: RemarkKind = "dropped" if operation.name in _SETTINGS else "unsupported"
            for text, some in obstacle_texts(self._calls, operation, field, own):
                self._leave_out(kind, f"{backend.runtime.release} has no {text}", some)

    def _caller(self, operation: Operation, binding: Binding, rows: Array) -> Caller:
        caller = Caller(self._backend, self._calls, operation, binding, rows)
        caller.known["context"] = lambda rows: self._backend.context
        wire_handles(caller, self.handles, self._backend)
        self._captures.wire(caller)
        self._allocating.wire(caller)
        wire_transfers(caller, self._space)
        if "kernel" in binding.carried:
            self._kernels.wire(caller)
        if "attributes" in binding.carried:
            wire_attributes(caller, self.trace, self.handles)
        if operation.name == "set_capture_mode":
            modes = self._calls["capture_mode"].copy()
            caller.known["exchanged_mode"] = lambda rows: address_of(modes) + 4 * rows
        if DIAGNOSTICS & binding.carried:
            self._wire_diagnostics(caller)
        if operation.name in _SETTINGS and self.trace.header.vendor != binding.vendor:
            caller.after_failure.append(self._refuse_setting)
        return caller

    def _wire_diagnostics(self, caller: Caller) -> None:
        outputs = [(name, word) for name in DIAGNOSTICS if (word := caller.word(name)) is not None]

        def keep(row: int, result: int) -> None:
            for name, word in outputs if row >= self.attempt.resume else ():
                value, enum = caller.words[word], FIELDS[name].enum
                if enum:
                    value = enum.from_vendor(value & 0xFFFF, self._backend.vendor)
                elif value:
                    value = self.handles.name_of_node(value)
                self._board.columns[name][row] = value

        caller.after_failure.append(keep)

    def _refuse_setting(self, row: int, result: int) -> None:
        calls = self._calls
        if calls["result"][row]:
            return
        if attributes := calls.value("attributes", row):
            what = f"launch attribute {LAUNCH_ATTRIBUTE.name_of(attributes[0])}"
        elif calls.value("kernel", row):
            what = (
                f"kernel attribute {KERNEL_ATTRIBUTE.name_of(calls.value('kernel_attribute', row))}"
            )
        else:
            what = f"limit {calls.value('setting', row)}"
        release = self._backend.runtime.release
        raise Skip("dropped", f"{release} refuses the {what} ({RESULT.name_of(result)})")
