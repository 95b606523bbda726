"""Steps through launches in worker processes."""

import copy
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.errors import GraphreelError
from graphreel.format.values import LaunchValues, StepFailure
from graphreel.model.run import Run
from graphreel.replay.process import failure_to_start, private_folder, run_worker
from graphreel.replay.protocol import ROW, Finished, Started, UnavailableError, WorkerFolder
from graphreel.replay.stepping.change_file import read_changes
from graphreel.replay.stepping.failure_causes import explain_failure
from graphreel.replay.stepping.flat_graph import members_of
from graphreel.replay.stepping.launch_selection import LaunchStart
from graphreel.replay.stepping.recent_uploads import with_pages
from graphreel.replay.stepping.step_plan import StepOptions, StepPlan, WorkerStage, plan_launch
from graphreel.replay.targets import SOFT, Target, candidate_targets
from graphreel.spec.enumeration import Vendor

Progress = Callable[[int, int], None]

# Starting a worker takes as long as some dozen small launches. Each worker gets twice as many as
# the last, so that an early error does not wait for the others.
_MOST_LAUNCHES_PER_WORKER = 64
_MOST_BYTES_PER_WORKER = 16 << 30


@dataclass(frozen=True)
class TargetOptions:
    on: Vendor | None = None
    device: int | str | None = None
    driver: Path | None = None
    timeout: float = 30.0
    """For one node."""
    version: str | None = None
    """A release of HIP."""


@dataclass(frozen=True)
class SteppedPasses:
    first: SteppedLaunch
    second: SteppedLaunch | None
    """The same again, if that was asked for."""


def _run_worker(
    folder: WorkerFolder, target: Target, timeout: float, show: Callable[[int], None]
) -> tuple[WorkerStage, StepFailure | None]:
    """Returns where the worker ended, and why if it hung or crashed."""
    shared = folder.shared_results(0)
    ended = run_worker(folder, target, "stepping", shared, timeout, show)
    messages = list(folder.take_messages())
    for error in (each for each in messages if isinstance(each, GraphreelError)):
        raise error
    if not any(isinstance(each, Started) for each in messages):
        raise failure_to_start(target, ended)
    has_finished, step = any(isinstance(e, Finished) for e in messages), int(shared.state[ROW])
    if not has_finished and step < 0:
        raise GraphreelError(f"the runtime failed before the first node ({ended.detail})")
    stage = cast(WorkerStage, folder.get("stage"))
    failure = StepFailure(step, "hang" if ended.hung else "crash", ended.detail, stage.name)
    return stage, None if has_finished else failure


def _read_passes(
    run: Run, folder: WorkerFolder, index: int, failure: StepFailure | None
) -> SteppedPasses:
    values, second = cast(LaunchValues, folder.get(f"values{index}")), None
    if (stop := values.stop or failure) and stop.stage == "values":
        for step in values.steps[stop.step :]:
            step.outcome, step.why, step.rewritten = "not run", "", []
    values.stop = stop
    if "repeat" in values.stages:
        again = copy.copy(values)
        again.steps = [copy.copy(each) for each in values.steps]
        second = SteppedLaunch(run, again, read_changes(folder.path / f"repeat{index}", again))
    changes = read_changes(folder.path / f"changes{index}", values)
    return SteppedPasses(SteppedLaunch(run, values, changes), second)


def _step_batch(
    run: Run, plans: list[StepPlan], where: TargetOptions, show: Callable[[int], None]
) -> list[SteppedPasses]:
    """It ends early if the device or the runtime does not survive a launch."""
    recorded, errors = run.trace, list[GraphreelError]()
    if pages := plans[0].pages:
        run = Run(with_pages(recorded, pages))
    with private_folder() as folder:
        folder.put("plans", plans)
        folder.put_trace(recorded, pages)
        for target in candidate_targets(
            run.vendor, where.on, where.device, where.driver, where.version
        ):
            if isinstance(target, GraphreelError) or (target.soft_gpu and where.device != SOFT):
                continue
            try:
                stage, failure = _run_worker(folder, target, where.timeout, show)
            except UnavailableError as error:
                errors.append(error)
                continue
            last = _read_passes(run, folder, stage.launch, failure)
            explain_failure(last.first, plans[stage.launch], stage.pointer)
            return [*(_read_passes(run, folder, n, None) for n in range(stage.launch)), last]
    causes = "; ".join(each.message for each in errors) or "this machine has no AMD GPU with ROCm"
    raise UnavailableError(
        f"values need a real GPU, and {causes}",
        "Run this where there is one. With -o, the result can be viewed and compared anywhere.",
    )


def _worker_needs(run: Run, plan: StepPlan) -> Hashable:
    """A worker maps its memory, loads its code and makes its conditional handles only once."""
    if plan.pages or plan.options.kernels:
        return id(plan)
    nodes = [each for group in plan.groups for each in members_of(group)]
    rows = [each.param_row for each in nodes]
    regions = [(r.address, r.size, r.on_host, r.is_pageable, r.array) for r in plan.values.regions]
    has_conditionals = any(each.kind == "conditional" for each in nodes)
    code = rows if has_conditionals else sorted({*run.calls.at("kernel", rows).tolist()})
    outcomes = [each.outcome for each in plan.values.steps]
    return tuple(map(tuple, (regions, plan.textures, code, outcomes)))


def step_through(
    run: Run,
    starts: Iterable[LaunchStart],
    options: StepOptions,
    where: TargetOptions,
    progress: Progress | None = None,
) -> Iterator[SteppedPasses]:
    """One for each launch, in order."""
    waiting, batch_size = deque(starts), 1
    while waiting:
        plans = [plan_launch(run, waiting[0], options)]
        needs, size = _worker_needs(run, plans[0]), sum(r.size for r in plans[0].values.regions)
        while len(plans) < min(batch_size, len(waiting), _MOST_BYTES_PER_WORKER // max(size, 1)):
            plan = plan_launch(run, waiting[len(plans)], options)
            if _worker_needs(run, plan) != needs:
                break
            plans.append(plan)

        def show(step: int, step_count: int = len(plans[0].groups)) -> None:
            if progress:
                progress(max(step, 0), step_count)

        for passes in _step_batch(run, plans, where, show):
            waiting.popleft()
            yield passes
        batch_size = min(2 * batch_size, _MOST_LAUNCHES_PER_WORKER)
