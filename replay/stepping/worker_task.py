"""The worker's side: one pass for the values, and then whatever else was asked for."""

import gc
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np

from graphreel.analysis.values.memory import Span
from graphreel.errors import GraphreelError
from graphreel.format.trace import Pages, Trace
from graphreel.format.values import LaunchValues, Stage, StepFailure
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.protocol import ROW, Finished, WorkerFolder
from graphreel.replay.stepping.change_file import ChangeWriter
from graphreel.replay.stepping.change_scanner import HostScanner
from graphreel.replay.stepping.followed_pointers import find_followed_pointers
from graphreel.replay.stepping.kernel_code import prepare_code
from graphreel.replay.stepping.race_search import RaceSearch
from graphreel.replay.stepping.step_execs import StepExecs
from graphreel.replay.stepping.step_plan import StepPlan
from graphreel.replay.stepping.stepper import Stepper
from graphreel.replay.stepping.trials import Trials
from graphreel.replay.stepping.unchanged_outputs import find_unchanged_outputs
from graphreel.replay.stepping.unwritten_reads import find_unwritten_reads
from graphreel.replay.targets import Target
from graphreel.spec.enums import DEVICE_FAULTS, RESULT


def hold_back(values: LaunchValues, obstacles: dict[int, str]) -> None:
    """Real code runs only on real values, so all that waits for these steps is left out too."""
    for index, step in enumerate(values.steps):
        is_behind = any(values.steps[each].outcome == "not run" for each in step.after)
        if index in obstacles or (is_behind and step.outcome != "not run"):
            step.outcome, step.why, step.rewritten = "not run", obstacles.get(index, ""), []


class _StrayWrite(Exception):
    """Some step wrote where none of its arguments point, so each needs a look at all memory."""


class _Task:
    def __init__(
        self, backend: Backend, stepper: Stepper, plan: StepPlan, trace: Trace, folder: WorkerFolder
    ) -> None:
        self._stepper, self._plan, self._values = stepper, plan, plan.values
        self._backend, self._trace, self._folder = backend, trace, folder
        self._quiet: set[int] = set()

    def _recorded_output(self, index: int) -> list[Span]:
        """What a step that cannot run may have written. A host function writes host memory."""
        values = self._values
        if self._plan.groups[index][-1].kind == "host":
            own = [(r.address, r.size) for r in values.regions if r.on_host and r.after]
        else:
            pointed = (values.buffers[each.buffer] for each in values.steps[index].pointers)
            own = sorted({(each.address, each.size) for each in pointed})
        layout = self._stepper.layout
        return [
            (address, address + size)
            for address, size in own
            if values.regions[layout.region_at(address) or 0].after
        ]

    def _take_over(self) -> None:
        obstacles = {}
        for index, step in enumerate(self._values.steps):
            if step.outcome == "recorded":
                self._stepper.recorded_outputs[index] = spans = self._recorded_output(index)
                if not spans and self._plan.groups[index][-1].kind != "host":
                    obstacles[index] = f"{step.why}, and the trace lacks its output"
        hold_back(self._values, obstacles)

    def _try_pass(self, name: str) -> int | None:
        """Returns a step whose recorded output proved to be a later node's, if one did."""
        stepper, writer = self._stepper, ChangeWriter(self._folder.path / name)
        self._quiet = set()
        suppliers, spoiled = list[tuple[int, np.ndarray, np.ndarray]](), list[int]()
        for index, step in enumerate(self._values.steps):
            if step.outcome not in ("ran", "recorded"):
                continue
            if not stepper.scans_all_memory and len(stepper.scan(index).chunks):
                raise _StrayWrite
            effect = stepper.run(index)
            writer.write(index, (effect.chunks, effect.new))
            if not len(effect.chunks):
                self._quiet |= {index} if self._plan.groups[index][-1].kind == "kernel" else set()
            elif step.outcome == "recorded":
                suppliers.append((index, effect.chunks, effect.old != effect.new))
            elif suppliers:
                for supplier, chunks, mask in suppliers:
                    _, own, other = np.intersect1d(effect.chunks, chunks, True, True)
                    if np.any((effect.old[own] != effect.new[own]) & mask[other]):
                        spoiled.append(supplier)
        if not stepper.scans_all_memory and len(stepper.scan().chunks):
            raise _StrayWrite
        if suppliers and not spoiled:
            spoiled = self._unconfirmed([supplier for supplier, _, _ in suppliers])
        return min(spoiled, default=None)

    def _pass(self, name: str) -> int | None:
        if not self._stepper.scans_all_memory:
            with suppress(_StrayWrite):
                return self._try_pass(name)
            self._stepper.scans_all_memory = True
            self._stepper.start_over()
        return self._try_pass(name)

    def _unconfirmed(self, suppliers: list[int]) -> list[int]:
        """A node that did not run may have overwritten whatever it points to."""
        steps = self._values.steps
        if missing := [step for step in steps if step.outcome == "not run"]:
            reached = {each.buffer for step in missing for each in step.pointers}
            return [n for n in suppliers if any(p.buffer in reached for p in steps[n].pointers)]
        return [] if self._ends_as_recorded() else suppliers

    def _ends_as_recorded(self) -> bool:
        stepper = self._stepper
        spans = stepper.layout.spans(np.flatnonzero(stepper.is_dirty))
        return all(
            np.array_equal(stepper.now.read(span), stepper.recorded.read(span))
            for span in spans
            if self._values.regions[stepper.layout.region_at(span[0]) or 0].after
        )

    def values(self) -> None:
        self._take_over()
        while True:
            self._folder.put("values", self._values)
            started = time.perf_counter()
            spoiled = self._pass("changes")
            self._values.seconds = time.perf_counter() - started
            if spoiled is None:
                return
            why = self._values.steps[spoiled].why
            hold_back(self._values, {spoiled: f"{why}, and its output does not last to the end"})
            self._stepper.start_over()

    def repeat(self) -> None:
        self._stepper.start_over()
        self._pass("repeated")

    def races(self) -> None:
        if all(n in step.after for n, step in enumerate(self._values.steps[1:])):
            return
        calls, kernels = self._trace.calls, self._trace.definitions.kernels
        rows = [group[-1].param_row for group in self._plan.groups]
        own = (kernels[each] for each in calls["kernel"][rows].tolist())
        kinds = list(zip(own, calls["stack"][rows].tolist(), strict=True))
        search = RaceSearch(self._stepper, self._values, kinds)
        search.run(lambda: self._folder.put("values", self._values))

    def rewrites(self) -> None:
        if quiet := {each for each in self._quiet if self._values.steps[each].outcome == "ran"}:
            find_unchanged_outputs(self._stepper, self._values, quiet)

    def _trials(self) -> Trials:
        return Trials(self._stepper, self._values, self._plan.results)

    def pointers(self) -> None:
        if candidates := self._plan.stale_pointers:
            note = partial(self._folder.put, "pointer")
            find_followed_pointers(self._trials(), self._backend, self._values, candidates, note)

    def poison(self) -> None:
        if self._plan.unwritten:
            find_unwritten_reads(self._trials(), self._values, self._plan.unwritten)


def run(backend: Backend, target: Target, folder: WorkerFolder) -> None:
    gc.disable()
    plan, progress = folder.get("plan"), folder.shared_results(0)
    assert isinstance(plan, StepPlan)
    values, options = plan.values, plan.options
    values.device = backend.device
    trace, obstacles = prepare_code(folder.get_trace(), plan, backend)
    hold_back(values, obstacles)
    groups = {n: group for n, group in enumerate(plan.groups) if values.steps[n].outcome == "ran"}
    execs = StepExecs(trace, groups, backend, target, progress.heartbeat, folder.path)
    hold_back(values, execs.obstacles)
    stepper = Stepper(backend, execs, values, Pages(trace), progress)
    if execs.memory.is_relocated:
        values.notes.append("pointers that a scan cannot find: memory is relocated")
    values.is_hashed_on_device = not isinstance(stepper.scanner, HostScanner)
    task = _Task(backend, stepper, plan, trace, folder)
    # The last three alter the program's data, so a kernel may fault in them.
    stages: list[tuple[Stage, Callable[[], None], bool]] = [
        ("values", task.values, True),
        ("repeat", task.repeat, options.repeat),
        ("races", task.races, options.races),
        ("pointers", task.pointers, options.memory_faults),
        ("poison", task.poison, options.memory_faults),
        ("rewrites", task.rewrites, True),
    ]
    for name, stage, _ in (each for each in stages if each[2]):
        folder.put("stage", name)
        try:
            stage()
            values.stages.append(name)
        except OSError as error:
            raise GraphreelError(
                f"the values cannot be kept in a temporary file: {error.strerror}",
                "Set TMPDIR to a folder with room.",
            ) from error
        except RuntimeCallError as error:
            if error.result not in DEVICE_FAULTS:
                raise
            values.stop = StepFailure(
                int(progress.state[ROW]), "fault", RESULT.name_of(error.result)
            )
        folder.put("values", values)
        if values.stop:
            break
    folder.send(Finished(0))
