"""Replays a trace, and says how the replay differs from it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from graphreel.analysis.diff.divergence import Diff
from graphreel.analysis.diff.runs import diff_runs
from graphreel.errors import GraphreelError
from graphreel.format.calls import NOT_REPLAYED
from graphreel.format.records import Device, Runtime
from graphreel.format.replayed import Replayed, read_replayed
from graphreel.format.trace import Trace
from graphreel.model.run import Run
from graphreel.replay.plan import plan_job
from graphreel.replay.process import private_folder
from graphreel.replay.protocol import UnavailableError
from graphreel.replay.result_trace import replay_as_trace
from graphreel.replay.supervisor import WorkerReports, supervise
from graphreel.replay.targets import candidate_targets
from graphreel.replay.unreplayable import unrecorded_launches
from graphreel.spec.enumeration import Vendor
from graphreel.spec.releases import nearest_rules

DEFAULT_TIMEOUT = 30.0


@dataclass(frozen=True, eq=False)
class Replay:
    original: Run
    trace: Trace
    """The replay's own. Its calls carry the original's numbers."""

    @property
    def device(self) -> Device:
        return self.trace.header.devices[0]

    @property
    def runtime(self) -> Runtime:
        return self.trace.header.runtimes[0]

    @property
    def labels(self) -> list[str]:
        assert self.trace.header.origin
        return self.trace.header.origin.labels

    @cached_property
    def account(self) -> Replayed:
        return read_replayed(self.trace)

    @cached_property
    def diff(self) -> Diff:
        return diff_runs(self.original, Run(self.trace))

    @cached_property
    def skipped(self) -> int:
        """The calls that were not made. One that only sets what the runtime lacks is dropped."""
        skips = [each.numbers for each in self.account.remarks if each.kind != "dropped"]
        return len(np.unique(np.concatenate(skips))) if skips else 0

    @cached_property
    def replayed(self) -> int:
        """The calls that were made. They name their function after the original's symbols."""
        calls, known = self.trace.calls, len(self.original.trace.definitions.symbols)
        return int(np.count_nonzero((calls["result"] != NOT_REPLAYED) & (calls["symbol"] >= known)))

    @property
    def set_up(self) -> int:
        """The calls, such as loading a module, whose job the replay does in its own way."""
        return int(np.count_nonzero(self.trace.calls["result"] != NOT_REPLAYED)) - self.replayed


def _nowhere(errors: list[GraphreelError]) -> GraphreelError:
    if len(errors) == 1:
        return errors[0]
    causes = "; ".join(error.message for error in errors)
    return GraphreelError(f"nothing here can replay the trace: {causes}", errors[-1].advice)


def _release_notes(reports: WorkerReports) -> Iterator[str]:
    if reports.started and (runtime := reports.started.runtime).vendor == "hip":
        rules = nearest_rules(runtime.vendor, runtime.version)
        if rules.name != runtime.release:
            yield f"{runtime.release} has not been measured: what {rules.name} lacks is left out"


def replay_trace(
    trace: Trace,
    on: Vendor | None = None,
    device: int | str | None = None,
    driver: Path | None = None,
    memory: bool = True,
    relocate: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
    left_out: frozenset[int] = frozenset(),
    progress: Callable[[int], None] = lambda row: None,
    kernels: tuple[Path, ...] = (),
    version: str | None = None,
) -> Replay:
    """Makes the trace's calls again in a worker process.

    `device` is a GPU's number or "soft". `left_out` holds the numbers of calls not to make.
    `progress` hears the row in flight, or -1 during set-up. `version` is a release of HIP.
    """
    run = Run(trace)
    errors: list[GraphreelError] = []
    passed_over: list[str] = []
    targets = candidate_targets(trace.header.vendor, on, device, driver, version)
    with private_folder() as folder:
        folder.put("job", replace(plan_job(run, memory, relocate, left_out), kernels=kernels))
        folder.put_trace(trace)
        for target in targets:
            if isinstance(target, GraphreelError):
                errors.append(target)
                continue
            try:
                outcome = supervise(run, folder, target, timeout, progress)
            except UnavailableError as error:
                errors.append(error)
                if target.vendor == "hip":
                    passed_over.append(f"not used: {target.library}: {error.message}")
            else:
                notes = [*target.notes, *passed_over, *_release_notes(outcome)]
                outcome.labels = dict.fromkeys(notes) | outcome.labels
                if memory and target.vendor == trace.header.vendor:
                    outcome.replayed.comparisons += unrecorded_launches(run)
                return Replay(run, replay_as_trace(run, outcome))
    raise _nowhere(errors)
