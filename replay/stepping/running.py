"""Steps through one launch in a worker process."""

import copy
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from graphreel.analysis.values.stepped import Stepped
from graphreel.errors import GraphreelError
from graphreel.format.values import Stage, Stop, Values
from graphreel.model.run import Run
from graphreel.replay.job import ROW, Finished, Folder, Started, UnavailableError
from graphreel.replay.process import failure_to_start, private_folder, run_worker
from graphreel.replay.stepping.choosing import Start
from graphreel.replay.stepping.planning import Wishes, plan_launch
from graphreel.replay.stepping.streams import read_changes
from graphreel.replay.targets import SOFT, Target, candidates
from graphreel.spec.enumeration import Vendor

Progress = Callable[[int, int], None]


@dataclass(frozen=True)
class Where:
    on: Vendor | None = None
    device: int | str | None = None
    driver: Path | None = None
    timeout: float = 30.0
    """For one node."""


@dataclass(frozen=True)
class Passes:
    first: Stepped
    second: Stepped | None
    """The same again, if that was asked for."""


def _attempt(folder: Folder, target: Target, timeout: float, show: Callable[[int], None]) -> Values:
    board = folder.board(0)
    ended = run_worker(folder, target, "stepping", board, timeout, show)
    messages = list(folder.take_messages())
    for error in (each for each in messages if isinstance(each, GraphreelError)):
        raise error
    if not any(isinstance(each, Started) for each in messages):
        raise failure_to_start(target, ended)
    has_finished = any(isinstance(each, Finished) for each in messages)
    if not has_finished and board.state[ROW] < 0:
        raise GraphreelError(f"the runtime failed before the first node ({ended.detail})")
    values = cast(Values, folder.get("values"))
    if not has_finished:
        values.stop = Stop(int(board.state[ROW]), "hang" if ended.hung else "crash", ended.detail)
    if values.stop:
        values.stop.stage = cast(Stage, folder.get("stage"))
        for step in values.steps[values.stop.step :] if values.stop.stage == "values" else ():
            step.outcome, step.why, step.rewritten = "not run", "", []
    return values


def _passes(run: Run, folder: Folder, values: Values, wishes: Wishes) -> Passes:
    second = None
    if wishes.repeat and not (values.stop and values.stop.stage in ("values", "repeat")):
        again = copy.copy(values)
        again.steps = [copy.copy(each) for each in values.steps]
        second = Stepped(run, again, read_changes(folder.path / "repeated", again))
    return Passes(Stepped(run, values, read_changes(folder.path / "changes", values)), second)


def step_through(
    run: Run, start: Start, wishes: Wishes, where: Where, progress: Progress | None = None
) -> Passes:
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
        for target in candidates(run.vendor, where.on, where.device, where.driver):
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
