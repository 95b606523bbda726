"""`bisect`: steps through the launches of one trace or two, and says what their values show."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from graphreel.analysis.findings import SEVERITIES, Finding
from graphreel.analysis.values import findings
from graphreel.analysis.values.elements import EXACT, Tolerance
from graphreel.analysis.values.final_state import compare_final_state
from graphreel.analysis.values.kept_pages import trace_with_values
from graphreel.analysis.values.launch_pairing import launch_number, pair_launches
from graphreel.analysis.values.memory_findings import memory_findings
from graphreel.analysis.values.node_diff import compare_steps
from graphreel.analysis.values.non_finite import find_origin
from graphreel.analysis.values.stepped import SteppedLaunch, stepped_launches
from graphreel.errors import GraphreelError
from graphreel.format.trace import Trace
from graphreel.model.run import Run
from graphreel.replay.protocol import UnavailableError
from graphreel.replay.stepping.launch_selection import (
    LaunchStart,
    choose_launches,
    faulted_launch,
    trace_name,
)
from graphreel.replay.stepping.run_steps import Progress, SteppedPasses, TargetOptions, step_through
from graphreel.replay.stepping.step_plan import StepOptions
from graphreel.text import counted

MOST_LAUNCHES = 8


@dataclass(frozen=True)
class BisectRequest:
    launch: int | None = None
    nan: bool = False
    tolerance: Tolerance = EXACT
    kernels: tuple[Path, ...] = ()
    target: TargetOptions = field(default_factory=TargetOptions)


@dataclass
class Bisection:
    findings: list[Finding] = field(default_factory=list)
    """Worst first."""
    unchecked: list[str] = field(default_factory=list)
    launches: tuple[list[SteppedLaunch], list[SteppedLaunch]] = field(
        default_factory=lambda: ([], [])
    )
    """Those that were looked into, of the trace and of the other."""
    compared_bytes: int = 0

    @property
    def has_errors(self) -> bool:
        return any(each.severity == "error" for each in self.findings)

    def trace_with_values(self, side: int = 0) -> Trace:
        return trace_with_values(self.launches[side])


def _stored(run: Run, question: BisectRequest) -> dict[int, SteppedLaunch]:
    """Values that the trace holds spare the GPU, unless other code or hardware is wanted."""
    where = question.target
    if question.kernels or where.on or where.device is not None or where.driver:
        return {}
    return {each.launch_row: each for each in run.derived(stepped_launches)}


def _starts(run: Run, question: BisectRequest, prefer_fault: bool) -> list[LaunchStart]:
    """A replay's trace has values, and no snapshot to make them from."""
    own = [
        row for row in _stored(run, question) if question.launch in (None, launch_number(run, row))
    ]
    if own and not run.trace.definitions.snapshots:
        return [LaunchStart(row, []) for row in own]
    return choose_launches(run, question.launch, prefer_fault)


class _Bisector:
    def __init__(self, question: BisectRequest, progress: Progress | None) -> None:
        self._question, self._progress, self.result = question, progress, Bisection()

    def _obtain(self, run: Run, start: LaunchStart, wishes: StepOptions) -> SteppedPasses:
        """Stored values lack the second replay, so they serve for that only without a GPU."""
        stored = _stored(run, self._question).get(start.row)
        if stored and not (wishes.repeat and run.trace.definitions.snapshots):
            return SteppedPasses(stored, None)
        try:
            return step_through(run, start, wishes, self._question.target, self._progress)
        except UnavailableError:
            if not stored:
                raise
            return SteppedPasses(stored, None)

    def _passes(
        self, run: Run, start: LaunchStart, wishes: StepOptions, side: int, name: str = ""
    ) -> SteppedPasses:
        passes = self._obtain(run, start, wishes)
        stepped, stop = passes.first, passes.first.values.stop
        self.result.launches[side].append(stepped)
        self.result.unchecked += [f"{name}{line}" for line in findings.unchecked_lines(stepped)]
        if stop and stepped.failure:
            self.result.findings.append(findings.stop_finding(stepped, stop, bool(wishes.kernels)))
        elif start.row == faulted_launch(run):
            self.result.findings += findings.freed_findings(stepped)
        elif not any(map(stepped.has_values, range(len(stepped)))) and any(
            each.why for each in stepped.values.steps
        ):
            why = next(findings.unchecked_lines(stepped))
            raise GraphreelError(f"no node of launch {stepped.number:,} can run", f"{name}{why}")
        return passes

    def _non_finite(self, stepped: SteppedLaunch) -> Iterator[Finding]:
        origin = find_origin(stepped, self._question.tolerance.dtype)
        if masks := origin.masks:
            self.result.unchecked.append(
                f"the infinities of {counted(len(masks), 'node')}, from {stepped.label(masks[0])} "
                "on, which are constants or act as masks"
            )
        return findings.non_finite_findings(stepped, origin)

    def _against_recording(self, stepped: SteppedLaunch, is_explained: bool) -> Iterator[Finding]:
        ending = compare_final_state(stepped, self._question.tolerance)
        self.result.compared_bytes += ending.compared_bytes
        if is_explained:
            return
        if ending.differences and not ending.first and self._question.tolerance == EXACT:
            count = counted(sum(each.count for each in ending.differences), "byte")
            self.result.unchecked.append(f"{count} that the recording changed, and no node does")
        rounds = ending.first is not None and ending.first[1].is_rounding
        is_asked = bool(self._question.kernels)
        severity = SEVERITIES[0 if is_asked else 2 if rounds else 1]
        yield from findings.final_state_finding(stepped, ending, severity)

    def alone(self, run: Run, start: LaunchStart) -> None:
        question, found = self._question, list[Finding]()
        is_plain = not question.nan and start.is_recorded
        wishes = StepOptions(
            question.kernels, repeat=is_plain, races=is_plain, memory_faults=not question.nan
        )
        passes = self._passes(run, start, wishes, 0)
        if question.nan:
            found += self._non_finite(passes.first)
        else:
            found += findings.race_findings(passes.first)
            found += memory_findings(passes.first)
            if passes.second and not passes.first.is_same_as(passes.second):
                diff = compare_steps(passes.first, passes.second, question.tolerance)
                found += findings.repeat_finding(diff)
            elif not passes.second and not passes.first.values.stop:
                self.result.unchecked.append(
                    "a second replay, and more races: these are the stored values"
                )
            found += self._against_recording(passes.first, is_explained=bool(found))
        self.result.findings += found

    def together(self, runs: tuple[Run, Run], starts: tuple[LaunchStart, LaunchStart]) -> None:
        names = [Path(trace_name(run)).name for run in runs]
        sides = (names[0], names[1]) if names[0] != names[1] else ("the first", "the second")
        wishes = StepOptions(self._question.kernels, runs[0].vendor != runs[1].vendor)
        one, other = (
            self._passes(runs[n], starts[n], wishes, n, f"in {sides[n]}: ").first for n in (0, 1)
        )
        diff = compare_steps(one, other, self._question.tolerance)
        if not diff.compared and not self.result.has_errors:
            raise GraphreelError(
                f"launch {one.number:,} of {sides[0]} and launch {other.number:,} of {sides[1]} "
                "have no node with values in common",
                "\n".join(each.message for each in self.result.findings)
                or "`graphreel diff` says where the two traces part.",
            )
        self.result.compared_bytes += diff.compared_bytes
        self.result.unchecked += diff.notes
        self.result.findings += findings.difference_finding(diff, sides)
        # Both ran here, so another GPU or driver shows only in what was recorded.
        for stepped in () if diff.first else (other, one):
            ending = compare_final_state(stepped, self._question.tolerance)
            if ending.first:
                self.result.findings += findings.final_state_finding(stepped, ending, "error")
                break

    def finish(self, left: int) -> Bisection:
        if left:
            what = counted(left, "more launch")
            self.result.unchecked.append(f"{what} with recorded memory, which --launch picks")
        self.result.findings.sort(key=lambda each: SEVERITIES.index(each.severity))
        self.result.unchecked = list(dict.fromkeys(self.result.unchecked))
        return self.result


def bisect_runs(
    run: Run, other: Run | None, question: BisectRequest, progress: Progress | None = None
) -> Bisection:
    """Takes launches in order, up to the first with an error."""
    if other and question.nan:
        raise GraphreelError("--nan looks into one trace", "Leave out the second.")
    bisector, starts = _Bisector(question, progress), _starts(run, question, not other)
    others = _starts(other, question, False) if other else starts
    if other:
        rows, other_rows = ({each.row: each.regions for each in side} for side in (starts, others))
        pairs = [
            (list(rows).index(a), list(other_rows).index(b))
            for a, b in pair_launches(run, rows, other, other_rows).pairs
        ]
    else:
        pairs = [(place, place) for place in range(len(starts))]
    done = 0
    for left, right in pairs[:MOST_LAUNCHES]:
        if other:
            bisector.together((run, other), (starts[left], others[right]))
        else:
            bisector.alone(run, starts[left])
        done += 1
        if bisector.result.has_errors:
            break
    return bisector.finish(len(starts) - done)
