"""Steps through one launch in a worker process."""

import copy
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.errors import GraphreelError
from graphreel.format.values import LaunchValues, Stage, StepFailure
from graphreel.model.run import Run
from graphreel.replay.process import failure_to_start, private_folder, run_worker
from graphreel.replay.protocol import ROW, Finished, Started, UnavailableError, WorkerFolder
from graphreel.replay.stepping.change_file import read_changes
from graphreel.replay.stepping.launch_selection import LaunchStart
from graphreel.replay.stepping.step_plan import StepOptions, plan_launch
from graphreel.replay.targets import SOFT, Target, candidate_targets
from graphreel.spec.enumeration import Vendor

Progress = Callable[[int, int], None]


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


def _attempt(
    folder: WorkerFolder, target: Target, timeout: float, show: Callable[[int], None]
) -> LaunchValues:
    board = folder.shared_results(0)
    ended = run_worker(folder, target, "stepping", board, timeout, show)
    messages = list(folder.take_messages())
    for error in (each for each in messages if isinstance(each, GraphreelError)):
        raise error
    if not any(isinstance(each, Started) for each in messages):
        raise failure_to_start(target, ended)
    has_finished = any(isinstance(each, Finished) for each in messages)
    if not has_finished and board.state[ROW] < 0:
        raise GraphreelError(f"the runtime failed before the first node ({ended.detail})")
    values = cast(LaunchValues, folder.get("values"))
    if not has_finished:
        values.stop = StepFailure(
            int(board.state[ROW]), "hang" if ended.hung else "crash", ended.detail
        )
    if values.stop:
        values.stop.stage = cast(Stage, folder.get("stage"))
        for step in values.steps[values.stop.step :] if values.stop.stage == "values" else ():
            step.outcome, step.why, step.rewritten = "not run", "", []
    return values


def _passes(
    run: Run, folder: WorkerFolder, values: LaunchValues, wishes: StepOptions
) -> SteppedPasses:
    second = None
    if wishes.repeat and not (values.stop and values.stop.stage in ("values", "repeat")):
        again = copy.copy(values)
        again.steps = [copy.copy(each) for each in values.steps]
        second = SteppedLaunch(run, again, read_changes(folder.path / "repeated", again))
    return SteppedPasses(
        SteppedLaunch(run, values, read_changes(folder.path / "changes", values)), second
    )


def step_through(
    run: Run,
    start: LaunchStart,
    wishes: StepOptions,
    where: TargetOptions,
    progress: Progress | None = None,
) -> SteppedPasses:
    recorded = run.trace
    if start.pages:
        run = Run(replace(recorded, blobs=ChainMap(start.pages, recorded.blobs)))  # type: ignore[arg-type]
    plan, errors = plan_launch(run, start, wishes), list[GraphreelError]()

    def show(step: int) -> None:
        if progress:
            progress(max(step, 0), len(plan.groups))

    with private_folder() as folder:
        folder.put("plan", plan)
        folder.put_trace(recorded, start.pages)
        for target in candidate_targets(
            run.vendor, where.on, where.device, where.driver, where.version
        ):
            if isinstance(target, GraphreelError) or (target.soft_gpu and where.device != SOFT):
                continue
            try:
                return _passes(run, folder, _attempt(folder, target, where.timeout, show), wishes)
            except UnavailableError as error:
                errors.append(error)
    causes = "; ".join(each.message for each in errors) or "this machine has no AMD GPU with ROCm"
    raise UnavailableError(
        f"values need a real GPU, and {causes}",
        "Run this where there is one. With -o, the result can be viewed and compared anywhere.",
    )
