"""Gives each row of a trace the step that replays it."""

from collections.abc import Callable

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.calls import NOT_REPLAYED
from graphreel.format.replayed import RemarkKind
from graphreel.replay.protocol import Attempt, Message, ReplayJob, SharedResults, SkipReason
from graphreel.replay.worker.allocator import VIRTUAL_MEMORY
from graphreel.replay.worker.caller import Caller, CallStep
from graphreel.replay.worker.context import ATTRIBUTE_SETTINGS, SETTINGS, ReplayContext
from graphreel.replay.worker.exclusions import exclusions
from graphreel.replay.worker.function_choice import choose_bindings, symbols_of, unsupported_texts
from graphreel.replay.worker.graph_launcher import GraphLauncher
from graphreel.replay.worker.recent_launches import RecentLaunchReplayer
from graphreel.spec import CODES, FIELDS, OPERATIONS, Operation
from graphreel.spec.enums import RESULT
from graphreel.spec.fields import DIAGNOSTICS

_NOTED_ONLY = ("get_global", "import_memory", "close_memory", "map_memory", "unmap_memory")
_LEFT_OUT = "it was left out on request"


class StepTable:
    """`steps[row]` is None for a row whose result is known without a call."""

    def __init__(
        self,
        wiring: ReplayContext,
        job: ReplayJob,
        attempt: Attempt,
        board: SharedResults,
        send: Callable[[Message], None],
    ) -> None:
        self.attempt, self._job, self._wiring = attempt, job, wiring
        self._board, self._send = board.columns, send
        self._calls = calls = wiring.trace.calls
        self.steps = np.full(len(calls), None, object)
        self._waiting = self._mask(attempt.rows)
        self.steps[self._take(self._mask(list(attempt.crashed)))] = self._abandon
        for why, mask in exclusions(calls):
            self._leave_out("skipped", why, self._take(mask))
        self._assign_set_up()
        rerunning = RecentLaunchReplayer(wiring, send)
        self._assign_launches(rerunning)
        self._leave_out("skipped", _LEFT_OUT, self._take(self._mask(list(job.left_out))))
        for code in np.flatnonzero(np.bincount(calls["operation"][self._waiting])).tolist():
            self._assign(OPERATIONS[code], self._take(calls["operation"] == code))
        for row in rerunning.copies:
            if self.steps[row] and row >= attempt.resume:
                self.steps[row] = rerunning.with_copies(self.steps[row])

    def _mask(self, rows: Array | list[int]) -> Array:
        mask = np.zeros(len(self._calls), bool)
        mask[rows] = True
        return mask

    def _take(self, mask: Array) -> Array:
        """The rows of the mask that nothing has claimed yet."""
        rows = np.flatnonzero(mask & self._waiting)
        self._waiting[rows] = False
        return rows

    def _leave_out(self, kind: RemarkKind, text: str, rows: Array) -> None:
        """An empty node takes the place of one that is not made, so that the rest can be."""
        if not len(rows):
            return
        self._send(SkipReason(kind, text, rows))
        adds = self._calls.where(lambda op: op.verb == "add")[rows]
        if len(rows := rows[adds & (self._calls["result"][rows] == 0)]):
            empty = OPERATIONS[CODES["add_empty_node"]]
            binding = empty.bindings[self._wiring.backend.vendor][0]
            self.steps[rows] = self._wiring.caller(empty, binding, rows).step()

    def _abandon(self, row: int) -> int:
        """After a crash, what the fatal call worked on is gone."""
        calls, handles = self._calls, self._wiring.handles
        if executable := calls.value("executable", row):
            handles.forget("executable", executable, destroyed=False)
        elif calls.operation(row).verb == "add":
            handles.forget("graph", calls.value("graph", row), destroyed=False)
        return NOT_REPLAYED

    def _assign_set_up(self) -> None:
        calls, allocating = self._calls, self._wiring.allocator
        own = calls.where(lambda op: op.replay == "setup")
        # The driver was shutting down, and did nothing.
        own |= calls["result"] == RESULT["DEINITIALIZED"]
        if not allocating.maps_virtual_memory:
            own |= calls.mask(*VIRTUAL_MEMORY)
        # A kernel that nothing launches has no stand-in.
        unused = self._wiring.kernels.stand_in_functions[calls["kernel"]] == 0
        rows = self._take(own | calls.mask("set_kernel_attribute") & unused)
        fresh = rows[rows >= self.attempt.resume]
        self._board["result"][fresh] = np.maximum(calls["result"][fresh], 0)
        self.steps[rows[calls.mask(*_NOTED_ONLY)[rows]]] = allocating.note_only
        # Lowering has said why a call's only attribute is gone.
        self._take(calls.mask(*ATTRIBUTE_SETTINGS) & (calls.lists("attributes").lengths == 0))

    def _assign_launches(self, rerunning: RecentLaunchReplayer) -> None:
        calls, wiring, resume = self._calls, self._wiring, self.attempt.resume
        operation, restoring = OPERATIONS[CODES["launch_graph"]], wiring.restorer
        launching = GraphLauncher(
            wiring.trace, wiring.backend, wiring.handles, wiring.captures, self._send
        )
        for row, why in {} if resume else restoring.declined.items():
            restoring.decline(row, why)
        restored = self._mask([row for row in restoring.launches if row >= resume])
        for row in self._take(restored).tolist():
            self.steps[row] = lambda row: 0
            if row in self._job.left_out:
                self._leave_out("skipped", _LEFT_OUT, np.array([row]))
            else:
                self._assign(operation, np.array([row]))
            self.steps[row] = launching.restored(self.steps[row], restoring)
        rerunning.say_what_is_restored()
        for reason in restoring.without_rerun:
            self._leave_out(reason.kind, reason.text, self._take(self._mask(reason.rows)))
        reruns = self._mask(rerunning.rows) & ~self._mask(list(self._job.left_out))
        self._assign(operation, self._take(reruns), rerunning.launch)
        launches = calls.mask("launch_graph") & (calls["node"] == 0)
        if restoring.launches:
            why = "recorded code runs only where the memory before the launch was recorded"
            self._leave_out("skipped", why, self._take(launches))
        watched = [row for row in self._job.watched - self._job.left_out if row >= resume]
        rows = self._take(launches & self._mask(watched))
        self._assign(operation, rows, lambda step: launching.watched(step, wiring.watcher))

    def _assign(
        self,
        operation: Operation,
        rows: Array,
        wrap: Callable[[CallStep], CallStep] = lambda step: step,
    ) -> None:
        if not len(rows):
            return
        wiring, backend = self._wiring, self._wiring.backend
        chosen, blocked = choose_bindings(
            wiring.trace, operation, rows, backend.vendor, backend.has
        )
        for binding, own in chosen.items():
            caller = wiring.caller(operation, binding, own)
            self._keep_diagnostics(caller)
            self.steps[own] = wrap(caller.step())
            self._board["symbol"][own] = 1 + symbols_of(backend.vendor).index(binding.symbol)
        kind: RemarkKind = "dropped" if operation.name in SETTINGS else "unsupported"
        for field, own in blocked.items():
            for text, some in unsupported_texts(self._calls, operation, field, own):
                self._leave_out(kind, f"{backend.runtime.release} has no {text}", some)

    def _keep_diagnostics(self, caller: Caller) -> None:
        outputs = [(name, word) for name in DIAGNOSTICS if (word := caller.word(name)) is not None]

        def keep(row: int, result: int) -> None:
            for name, word in outputs if row >= self.attempt.resume else ():
                value, enum = caller.words[word], FIELDS[name].enum
                if enum:
                    value = enum.from_vendor(value & 0xFFFF, caller.binding.vendor)
                elif value:
                    value = self._wiring.handles.id_of_node(value)
                self._board[name][row] = value

        caller.after_failure += [keep] * bool(outputs)
