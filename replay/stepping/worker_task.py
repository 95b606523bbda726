"""The worker's side: for each launch one pass for the values, and then whatever was asked for."""

import gc
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import cast

from msgspec import structs

from graphreel.errors import GraphreelError
from graphreel.format.container import encode
from graphreel.format.records import Snapshot
from graphreel.format.trace import Pages, Trace
from graphreel.format.values import Stage, StalePointer, StepFailure
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.protocol import ROW, Finished, SharedResults, WorkerFolder
from graphreel.replay.stepping.change_scanner import HostScanner
from graphreel.replay.stepping.flat_graph import FlatNode, members_of
from graphreel.replay.stepping.followed_pointers import find_followed_pointers
from graphreel.replay.stepping.kernel_code import prepare_code
from graphreel.replay.stepping.race_search import RaceSearch
from graphreel.replay.stepping.step_execs import StepExecs
from graphreel.replay.stepping.step_plan import StepPlan, WorkerStage
from graphreel.replay.stepping.stepper import Stepper
from graphreel.replay.stepping.trials import Trials
from graphreel.replay.stepping.unchanged_outputs import clear_stale_outputs, find_unchanged_outputs
from graphreel.replay.stepping.unwritten_reads import find_unwritten_reads
from graphreel.replay.stepping.value_pass import ValuePass, leave_out
from graphreel.replay.targets import Target
from graphreel.spec.enums import DEVICE_FAULTS, RESULT


class _LaunchTask:
    def __init__(
        self, index: int, plan: StepPlan, stepper: Stepper, trace: Trace, folder: WorkerFolder
    ) -> None:
        self._index, self._plan, self._values = index, plan, plan.values
        self._stepper, self._trace, self._folder = stepper, trace, folder
        self._pass = ValuePass(stepper, plan)
        self._trials = Trials(stepper, plan.values, plan.results)

    def _save(self) -> None:
        self._folder.put(f"values{self._index}", encode(self._values))

    def _first_pass(self) -> None:
        self._pass.run(self._folder.path / f"changes{self._index}", self._save)

    def _repeat(self) -> None:
        self._pass.repeat(*(self._folder.path / f"{n}{self._index}" for n in ("repeat", "changes")))

    def _is_chain(self) -> bool:
        return all(n in step.after for n, step in enumerate(self._values.steps[1:]))

    def _races(self) -> None:
        if not self._is_chain():
            calls, kernels = self._trace.calls, self._trace.definitions.kernels
            rows = [group[-1].param_row for group in self._plan.groups]
            own = (kernels[each] for each in calls["kernel"][rows].tolist())
            origins = list(zip(own, calls["stack"][rows].tolist(), strict=True))
            RaceSearch(self._stepper, self._values, origins).run(self._save)

    def _hidden_races(self) -> None:
        """A node that runs too early gets the right values if the launch before left them."""
        is_open = not self._is_chain() and not self._values.races
        if is_open and clear_stale_outputs(self._stepper, self._values):
            self._races()

    def _pointers(self) -> None:
        def announce(stale: StalePointer) -> None:
            self._folder.put("stage", WorkerStage(self._index, "pointers", stale))

        if candidates := self._plan.stale_pointers:
            find_followed_pointers(self._trials, self._values, candidates, announce)

    def _poison(self) -> None:
        if self._plan.unwritten:
            find_unwritten_reads(
                self._trials, self._values, self._plan.unwritten, self._pass.varies
            )

    def _rewrites(self) -> None:
        is_needed = self._plan.options.needs_values or not self._is_chain()
        if is_needed and (steps := self._pass.unchanged_kernels):
            find_unchanged_outputs(self._stepper, self._values, steps)

    def _stages(self) -> Iterator[tuple[Stage, Callable[[], None]]]:
        """Those that alter the program's data come late, since a kernel may not survive them."""
        yield "values", self._first_pass
        if searches := self._plan.options.finds_faults:
            yield from (("repeat", self._repeat), ("races", self._races))
            yield from (("pointers", self._pointers), ("poison", self._poison))
        yield "rewrites", self._rewrites
        if searches:
            yield "hidden races", self._hidden_races

    def run(self, shared: SharedResults) -> None:
        values = self._values
        for name, stage in self._stages():
            self._save()
            self._folder.put("stage", WorkerStage(self._index, name))
            try:
                stage()
            except RuntimeCallError as error:
                if error.result not in DEVICE_FAULTS:
                    raise
                detail = RESULT.name_of(error.result)
                values.stop = StepFailure(int(shared.state[ROW]), "fault", detail, name)
                break
            values.stages.append(name)
        self._save()


def _distinct_groups(plans: list[StepPlan]) -> tuple[list[list[FlatNode]], list[dict[int, int]]]:
    """Launches share most of their steps. Also returns which group each launch's steps have."""
    groups: list[list[FlatNode]] = []
    indices: dict[str, int] = {}
    of_steps: list[dict[int, int]] = [{} for _ in plans]
    for plan, own in zip(plans, of_steps, strict=True):
        for step, group in enumerate(plan.groups):
            if plan.values.steps[step].outcome == "ran":
                key = repr([(e.node, e.param_row, e.kind, e.attributes) for e in members_of(group)])
                own[step] = indices.setdefault(key, len(groups))
                if own[step] == len(groups):
                    groups.append(group)
    return groups, of_steps


def _wait_for_plans(folder: WorkerFolder) -> list[StepPlan]:
    """If planning failed, this fails too, and the other process reports its own error."""
    while not (folder.path / "planned").exists():
        time.sleep(0.005)
    return cast(list[StepPlan], folder.get("plans"))


def _step_launches(backend: Backend, target: Target, folder: WorkerFolder) -> None:
    plans, shared = _wait_for_plans(folder), folder.shared_results(0)
    trace = folder.get_trace()
    for plan in plans:
        plan.values.device = backend.device
        trace, unreplayable = prepare_code(trace, plan, backend)
        leave_out(plan.values, unreplayable)
    snapshots = [Snapshot(each.values.call, each.values.regions, each.textures) for each in plans]
    trace = replace(trace, definitions=structs.replace(trace.definitions, snapshots=snapshots))
    groups, of_steps = _distinct_groups(plans)
    execs = StepExecs(
        trace, dict(enumerate(groups)), backend, target, shared.heartbeat, folder.path
    )
    memory, pages, stepper = execs.memory, Pages(trace), None
    for index, (plan, own) in enumerate(zip(plans, of_steps, strict=True)):
        values = plan.values
        leave_out(
            values, {n: execs.unreplayable[at] for n, at in own.items() if at in execs.unreplayable}
        )
        if memory.is_relocated:
            values.doubts.append("its memory is relocated, and a scan can miss a pointer")
        shared.state[ROW] = -1
        handles = {step: execs.executables[group] for step, group in own.items()}
        stepper = Stepper(
            backend, memory, snapshots[index], handles, values, pages, shared, stepper
        )
        values.is_hashed_on_device = not isinstance(stepper.scanner, HostScanner)
        _LaunchTask(index, plan, stepper, trace, folder).run(shared)
        if values.stop:
            return


def run(backend: Backend, target: Target, folder: WorkerFolder) -> None:
    gc.disable()
    try:
        _step_launches(backend, target, folder)
    except OSError as error:
        raise GraphreelError(
            f"the values cannot be kept in a temporary file: {error.strerror}",
            "Set TMPDIR to a folder with room.",
        ) from error
    folder.send(Finished(0))
