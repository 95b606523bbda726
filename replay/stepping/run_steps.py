"""Steps through launches in worker processes."""

import copy
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from msgspec import msgpack

from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.errors import GraphreelError
from graphreel.format.values import LaunchValues, StepFailure
from graphreel.model.run import Run
from graphreel.replay.process import failure_to_start, private_folder, run_worker
from graphreel.replay.protocol import ROW, Finished, Started, UnavailableError, WorkerFolder
from graphreel.replay.stepping.batches import plan_batch
from graphreel.replay.stepping.change_file import read_changes
from graphreel.replay.stepping.failure_causes import explain_failure
from graphreel.replay.stepping.launch_selection import LaunchStart
from graphreel.replay.stepping.recent_uploads import with_pages
from graphreel.replay.stepping.step_plan import StepOptions, StepPlan, WorkerStage
from graphreel.replay.targets import SOFT, Target, candidate_targets
from graphreel.spec.enumeration import Vendor

Progress = Callable[[int, int], None]

# Starting a worker takes as long as several small launches. The first workers get few launches,
# so that an early error does not wait for the others.
_FIRST_BATCH, _LARGEST_BATCH = 8, 256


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
    """A second pass, if the launch does not always end the same."""
    is_stored: bool = False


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
    values = msgpack.decode(cast(bytes, folder.get(f"values{index}")), type=LaunchValues)
    second = None
    if (stop := values.stop or failure) and stop.stage == "values":
        for step in values.steps[stop.step :]:
            step.outcome, step.why, step.rewritten = "not run", "", []
    values.stop = stop
    if "repeat" in values.stages and (folder.path / f"repeat{index}").exists():
        again = copy.copy(values)
        again.steps = [copy.copy(each) for each in values.steps]
        second = SteppedLaunch(run, again, read_changes(folder.path / f"repeat{index}", again))
    changes = read_changes(folder.path / f"changes{index}", values)
    return SteppedPasses(SteppedLaunch(run, values, changes), second)


def _plan_for_worker(
    folder: WorkerFolder, run: Run, starts: Sequence[LaunchStart], options: StepOptions
) -> list[StepPlan]:
    """The worker starts meanwhile, and waits for the file `planned`."""
    try:
        plans = plan_batch(run, starts, options)
        folder.put_trace(run.trace, plans[0].pages)
        folder.put("plans", plans)
        return plans
    finally:
        (folder.path / "planned").touch()


def _step_batch(
    run: Run,
    starts: Sequence[LaunchStart],
    options: StepOptions,
    where: TargetOptions,
    progress: Progress | None,
) -> list[SteppedPasses]:
    """Takes as many of the first launches as one worker can, and survives."""
    errors: list[GraphreelError] = []

    def show(step: int) -> None:
        if progress and planned.done():
            progress(max(step, 0), max(len(plan.groups) for plan in planned.result()))

    with private_folder() as folder, ThreadPoolExecutor(1) as pool:
        planned = pool.submit(_plan_for_worker, folder, run, starts, options)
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
            finally:
                plans = planned.result()
            run = Run(with_pages(run.trace, plans[0].pages)) if plans[0].pages else run
            last = _read_passes(run, folder, stage.launch, failure)
            explain_failure(last.first, plans[stage.launch], stage.pointer)
            return [*(_read_passes(run, folder, n, None) for n in range(stage.launch)), last]
    causes = "; ".join(each.message for each in errors) or "this machine has no AMD GPU with ROCm"
    raise UnavailableError(
        f"values need a real GPU, and {causes}",
        "Run this where there is one. With -o, the result can be viewed and compared anywhere.",
    )


def step_through(
    run: Run,
    starts: Sequence[LaunchStart],
    options: StepOptions,
    where: TargetOptions,
    progress: Progress | None = None,
) -> Iterator[SteppedPasses]:
    """One for each launch, in order."""
    done, most = 0, _FIRST_BATCH
    while done < len(starts):
        batch = _step_batch(run, starts[done : done + most], options, where, progress)
        yield from batch
        done, most = done + len(batch), min(4 * most, _LARGEST_BATCH)
