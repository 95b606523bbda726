"""Gives each row of a trace the step that replays it."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from graphreel.format.array_types import CallRows, Mask
from graphreel.format.calls import NOT_REPLAYED
from graphreel.format.replayed import MemoryComparison, RemarkKind
from graphreel.replay.protocol import Attempt, Message, ReplayJob, SharedResults, SkipReason
from graphreel.replay.worker.caller import Caller, CallStep
from graphreel.replay.worker.context import ReplayContext, is_setting
from graphreel.replay.worker.dispatch_watchers import watch_launch
from graphreel.replay.worker.exclusions import BAD_ARGUMENT, calls_never_made
from graphreel.replay.worker.function_choice import choose_bindings, symbols_of, unsupported_texts
from graphreel.replay.worker.recent_launches import RecentLaunchReplayer
from graphreel.replay.worker.restored_launch import RestoredLaunch
from graphreel.spec import CODES, FIELDS, OPERATIONS, Operation
from graphreel.spec.effects import Effect
from graphreel.spec.enums import ARGUMENT_ERRORS, CAPTURE_STATUS, RESULT
from graphreel.spec.fields import DIAGNOSTICS

_LEFT_OUT = "it was left out on request"
_LAUNCH_GRAPH = OPERATIONS[CODES["launch_graph"]]


def _changes_device_addresses(operation: Operation) -> bool:
    """A framework's blocks lie inside the driver's allocations, and change nothing."""
    is_lookup = operation.replay == "setup" and "address" in operation.returned
    return not operation.marks and bool(operation.allocates or operation.frees or is_lookup)


class StepTable:
    """`steps[row]` is None for a row whose result is known without a call."""

    def __init__(
        self,
        context: ReplayContext,
        job: ReplayJob,
        attempt: Attempt,
        results: SharedResults,
        send: Callable[[Message], None],
    ) -> None:
        self.attempt, self._job, self._context = attempt, job, context
        self._results, self._send = results.columns, send
        self._calls = calls = context.trace.calls
        self.steps = np.full(len(calls), None, object)
        self._is_unassigned = self._mask(attempt.rows)
        self.steps[self._take(self._mask(attempt.crashed))] = self._forget_after_crash
        has_real_code = self._mask([*context.restorer.launches])
        for why, mask in calls_never_made(context.trace):
            self._leave_out("skipped", why, self._take(mask & ~has_real_code))
        self._assign_set_up()
        recent = RecentLaunchReplayer(context, send)
        self._assign_restored_launches(recent)
        self._assign_watched_launches()
        self._leave_out("skipped", _LEFT_OUT, self._take(self._mask([*job.left_out])))
        for code in np.flatnonzero(np.bincount(calls["operation"][self._is_unassigned])).tolist():
            self._assign(OPERATIONS[code], self._take(calls["operation"] == code))
        for row in recent.copies:
            if self.steps[row] and row >= attempt.resume:
                self.steps[row] = recent.with_copies(self.steps[row])

    def _mask(self, rows: CallRows | Sequence[int]) -> Mask:
        mask = np.zeros(len(self._calls), bool)
        mask[np.asarray(rows, np.int64)] = True
        return mask

    def _take(self, mask: Mask) -> CallRows:
        """The rows of the mask that have no step yet. The caller gives them one."""
        rows = np.flatnonzero(mask & self._is_unassigned)
        self._is_unassigned[rows] = False
        return rows

    def _leave_out(self, kind: RemarkKind, text: str, rows: CallRows) -> None:
        """An empty node takes the place of one that is not made, so that the rest can be."""
        if not len(rows):
            return
        calls = self._calls
        self._send(SkipReason(kind, text, rows))
        results, adds_node = calls["result"][rows], calls.where(lambda op: op.verb == "add")[rows]
        if len(nodes := rows[adds_node & (results == 0)]):
            empty = OPERATIONS[CODES["add_empty_node"]]
            binding = empty.bindings[self._context.backend.vendor][0]
            self.steps[nodes] = self._context.caller(empty, binding, nodes).step()
        was_capturing = calls["capture"][rows] == CAPTURE_STATUS["ACTIVE"]
        if kind == "skipped":
            self.steps[rows[was_capturing & (results > 0)]] = self._invalidate_capture

    def _invalidate_capture(self, row: int) -> int:
        self._context.captures.invalidate_as_recorded(self._calls, row)
        return NOT_REPLAYED

    def _forget_after_crash(self, row: int) -> int:
        """What the fatal call worked on is gone."""
        calls, handles = self._calls, self._context.handles
        if exec_id := calls.value("executable", row):
            handles.forget("executable", exec_id, destroyed=False)
        elif calls.operation(row).verb == "add":
            handles.forget("graph", calls.value("graph", row), destroyed=False)
        return NOT_REPLAYED

    def _assign_set_up(self) -> None:
        calls, allocator = self._calls, self._context.allocator
        is_set_up = calls.where(lambda op: op.replay == "setup")
        if not allocator.maps_virtual_memory:
            is_set_up |= calls.mask(Effect.VIRTUAL_MEMORY)
        is_noted = is_set_up & calls.where(_changes_device_addresses)
        # The driver was shutting down, and did nothing.
        is_set_up |= calls["result"] == RESULT["DEINITIALIZED"]
        # A kernel that nothing launches has no stand-in.
        is_unused = self._context.kernels.stand_in_functions[calls["kernel"]] == 0
        rows = self._take(is_set_up | calls.mask("set_kernel_attribute") & is_unused)
        new_rows = rows[rows >= self.attempt.resume]
        self._results["result"][new_rows] = np.maximum(calls["result"][new_rows], 0)
        self.steps[rows[is_noted[rows]]] = allocator.note_without_call
        # Lowering has said why a call's only attribute is gone.
        sets_attribute = calls.where(lambda op: is_setting(op) and "attributes" in op.fields)
        self._take(sets_attribute & (calls.lists("attributes").lengths == 0))

    def _assign_restored_launches(self, recent: RecentLaunchReplayer) -> None:
        calls, restorer, resume = self._calls, self._context.restorer, self.attempt.resume
        if not resume:
            for row, why in restorer.declined.items():
                self._send(MemoryComparison(calls.value("number", row), caveat=why))
        if not restorer.launches:
            return
        rows = self._take(self._mask([row for row in restorer.launches if row >= resume]))
        is_left_out = np.isin(rows, [*self._job.left_out])
        self._leave_out("skipped", _LEFT_OUT, rows[is_left_out])
        self._assign(_LAUNCH_GRAPH, rows[~is_left_out], may_skip_rows=True)
        for row in rows.tolist():
            launch = RestoredLaunch(self._context, row, self._send)
            self.steps[row] = partial(launch.run, self.steps[row])
        recent.say_what_is_restored()
        for reason in restorer.skipped_recent:
            self._leave_out(reason.kind, reason.text, self._take(self._mask(reason.rows)))
        is_recent = self._mask(recent.rows) & ~self._mask([*self._job.left_out])
        self._assign(_LAUNCH_GRAPH, self._take(is_recent), recent.launch)
        why = "recorded code runs only where the memory before the launch was recorded"
        self._leave_out("skipped", why, self._take(self._is_uncaptured_launch()))
        why = "it frees another graph's memory, which the replay keeps for its snapshots"
        self._leave_out("skipped", why, self._take(self._mask(self._job.frees_of_other_graphs)))

    def _is_uncaptured_launch(self) -> Mask:
        return np.asarray(self._calls.mask("launch_graph") & (self._calls["node"] == 0))

    def _assign_watched_launches(self) -> None:
        context, wanted = self._context, self._job.watched - self._job.left_out
        is_wanted = self._mask([row for row in wanted if row >= self.attempt.resume])
        numbers, captures = self._calls["number"], context.captures.open

        def watched(launch: CallStep) -> CallStep:
            return lambda row: watch_launch(
                context.backend,
                context.watcher,
                partial(launch, row),
                int(numbers[row]),
                bool(captures),
                self._send,
            )

        self._assign(_LAUNCH_GRAPH, self._take(self._is_uncaptured_launch() & is_wanted), watched)

    def _assign(
        self,
        operation: Operation,
        rows: CallRows,
        wrap: Callable[[CallStep], CallStep] = lambda step: step,
        may_skip_rows: bool = False,
    ) -> None:
        """A caller must be called for each of its rows. With `may_skip_rows`, each has its own."""
        if not len(rows):
            return
        context, backend = self._context, self._context.backend
        chosen, blocked = choose_bindings(
            context.trace, operation, rows, backend.rules, backend.has
        )
        for binding, own_rows in chosen.items():
            for some_rows in own_rows.reshape((-1, 1) if may_skip_rows else (1, -1)):
                caller = context.caller(operation, binding, some_rows)
                self._keep_diagnostics(caller)
                self.steps[some_rows] = wrap(caller.step())
            self._results["symbol"][own_rows] = 1 + symbols_of(backend.vendor).index(binding.symbol)
        kind: RemarkKind = "dropped" if is_setting(operation) else "unsupported"
        is_own_vendor = context.trace.header.vendor == backend.vendor
        for field, own_rows in blocked.items():
            # The runtime does not lack a flag that the program made up.
            is_bad = is_own_vendor & np.isin(self._calls.at("result", own_rows), ARGUMENT_ERRORS)
            self._leave_out("skipped", BAD_ARGUMENT, own_rows[is_bad])
            own_rows = own_rows[~is_bad]
            for text, some_rows in unsupported_texts(self._calls, operation, field, own_rows):
                self._leave_out(kind, f"{backend.runtime.release} has no {text}", some_rows)

    def _keep_diagnostics(self, caller: Caller) -> None:
        outputs = [(name, word) for name in DIAGNOSTICS if (word := caller.word(name)) is not None]

        def keep(row: int, result: int) -> None:
            if row < self.attempt.resume:
                return
            for name, word in outputs:
                value, enum = caller.words[word], FIELDS[name].enum
                if enum:
                    value = enum.from_vendor(value & 0xFFFF, caller.binding.vendor)
                elif value:
                    value = self._context.handles.id_of_node(value)
                self._results[name][row] = value

        if outputs:
            caller.after_failure.append(keep)
