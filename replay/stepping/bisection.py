"""`bisect`: steps through the launches of one trace or two, and says what their values show."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from graphreel.analysis.findings import SEVERITIES, Finding, Severity
from graphreel.analysis.values import coverage, failure_findings, findings
from graphreel.analysis.values.elements import EXACT, Tolerance
from graphreel.analysis.values.final_state import compare_final_state
from graphreel.analysis.values.kept_pages import trace_with_values
from graphreel.analysis.values.launch_pairing import launch_number, pair_launches, unpaired_lines
from graphreel.analysis.values.memory_findings import memory_findings
from graphreel.analysis.values.node_diff import compare_steps
from graphreel.analysis.values.non_finite_origin import find_origin
from graphreel.analysis.values.stepped import SteppedLaunch, stepped_by_row
from graphreel.analysis.values.views import view_of_address
from graphreel.errors import GraphreelError
from graphreel.format.trace import Trace
from graphreel.model.run import Run
from graphreel.replay.protocol import UnavailableError
from graphreel.replay.stepping.launch_selection import (
    LaunchStart,
    choose_launches,
    faulted_launch,
    trace_name,
    triggered_launch,
)
from graphreel.replay.stepping.run_steps import Progress, SteppedPasses, TargetOptions, step_through
from graphreel.replay.stepping.step_plan import StepOptions
from graphreel.text import counted


@dataclass(frozen=True)
class BisectRequest:
    launch: int | None = None
    nan: bool = False
    tolerance: Tolerance = EXACT
    kernels: tuple[Path, ...] = ()
    target: TargetOptions = field(default_factory=TargetOptions)
    keeps_values: bool = True
    """If not, the launches of the result only say what ran."""


@dataclass
class Bisection:
    findings: list[Finding] = field(default_factory=list)
    """Worst first."""
    missed: list[str] = field(default_factory=list)
    """What it was asked to look at, and could not. With any of these, no launch is cleared."""
    notes: list[str] = field(default_factory=list)
    """What else it left out."""
    launches: tuple[list[SteppedLaunch], list[SteppedLaunch]] = field(
        default_factory=lambda: ([], [])
    )
    """Those that were looked into, of the trace and of the other."""
    compared_bytes: int = 0

    @property
    def has_errors(self) -> bool:
        return any(each.severity == "error" for each in self.findings)

    @property
    def unchecked(self) -> list[str]:
        return list(dict.fromkeys([*self.missed, *self.notes]))

    def trace_with_values(self, side: int = 0) -> Trace:
        return trace_with_values(self.launches[side])


def _stored(run: Run, request: BisectRequest) -> dict[int, SteppedLaunch]:
    """Values that the trace holds spare the GPU, unless other code or hardware is wanted."""
    target = request.target
    wants_replay = request.kernels or target.on or target.device is not None or target.driver
    return {} if wants_replay else run.derived(stepped_by_row)


def _starts(run: Run, request: BisectRequest, prefer_fault: bool) -> list[LaunchStart]:
    """A trace can have values, and no snapshot to make them from."""
    stored = _stored(run, request)
    own = [row for row in stored if request.launch in (None, launch_number(run, row))]
    if own and not run.trace.definitions.snapshots:
        return [LaunchStart(row, stored[row].values.regions) for row in own]
    return choose_launches(run, request.launch, prefer_fault)


class _Bisector:
    def __init__(self, request: BisectRequest, progress: Progress | None) -> None:
        self._request, self._progress, self.result = request, progress, Bisection()

    def _passes(
        self, run: Run, starts: Sequence[LaunchStart], options: StepOptions
    ) -> Iterator[SteppedPasses]:
        """Stored values lack the second replay, so a search for faults uses them only as needed."""
        stored = _stored(run, self._request)
        can_replay = bool(run.trace.definitions.snapshots)
        has_all = all(each.row in stored for each in starts)
        if not has_all or (options.finds_faults and can_replay):
            try:
                yield from step_through(run, starts, options, self._request.target, self._progress)
                return
            except UnavailableError:
                if not any(each.row in stored for each in starts[:1]):
                    raise
        for start in starts:
            if start.row not in stored:
                number = launch_number(run, start.row)
                self.result.missed.append(f"the launches from {number:,} on, which need a GPU")
                return
            yield SteppedPasses(stored[start.row], None, is_stored=True)

    def _add_launch(self, stepped: SteppedLaunch, side: int, prefix: str = "") -> None:
        result, values = self.result, stepped.values
        kept = stepped if self._request.keeps_values else replace(stepped, blobs={})
        result.launches[side].append(kept)
        result.missed += [prefix + line for line in coverage.missed_lines(stepped)]
        result.notes += [prefix + line for line in coverage.unchecked_lines(stepped)]
        if failure := stepped.failure:
            is_other_code = bool(self._request.kernels)
            result.findings.append(failure_findings.stop_finding(stepped, failure, is_other_code))
        elif stepped.launch_row == faulted_launch(stepped.run) and not values.stale_pointers:
            result.findings += failure_findings.freed_findings(stepped)
        elif not any(map(stepped.has_values, range(len(stepped)))) and any(
            each.why for each in values.steps
        ):
            why = next(coverage.unchecked_lines(stepped))
            raise GraphreelError(f"no node of launch {stepped.number:,} can run", prefix + why)

    def _non_finite(self, stepped: SteppedLaunch) -> Iterable[Finding]:
        trigger = stepped.run.trace.header.trigger
        is_triggered = stepped.launch_row == triggered_launch(stepped.run, "nan")
        address = trigger.address if trigger and is_triggered else 0
        origin = find_origin(stepped, self._request.tolerance.dtype, address)
        self.result.notes += coverage.non_finite_lines(stepped, origin)
        if origin.first:
            return [findings.non_finite_finding(stepped, origin)]
        # The steps run in only one order, and a race or an atomic can need another.
        ending = compare_final_state(stepped, self._request.tolerance)
        if ending.first and ending.first[1].is_one_side_non_finite:
            return findings.final_state_finding(stepped, ending, "error")
        if is_triggered or (ending.first and not ending.first[1].is_rounding):
            self.result.missed.append(
                f"launch {stepped.number:,} as it ran in the program: the replay gives other "
                "values, for which `bisect --launch` without --nan can find the cause"
            )
        return []

    def _against_recording(self, stepped: SteppedLaunch, is_explained: bool) -> Iterator[Finding]:
        ending = compare_final_state(stepped, self._request.tolerance)
        self.result.compared_bytes += ending.compared_bytes
        steps_over = any(each.outcome == "recorded" for each in stepped.values.steps)
        if steps_over and not ending.compared_bytes:
            self.result.missed.append(
                f"the result of launch {stepped.number:,}: no byte could be compared"
            )
        if is_explained or not ending.differences:
            return
        count = counted(sum(each.count for each in ending.differences), "byte")
        if doubts := stepped.values.doubts:
            self.result.notes.append(f"{count} that are not as recorded: {doubts[0]}")
        elif ending.first:
            severity: Severity = "note" if ending.first[1].is_rounding else "warning"
            severity = "error" if self._request.kernels else severity
            yield from findings.final_state_finding(stepped, ending, severity)
        elif self._request.tolerance == EXACT:
            first = ending.differences[0]
            where = view_of_address(stepped, first.address + first.offset).text(stepped)
            line = f"{count} that changed in the recording and not in the replay, first in {where}"
            self.result.notes.append(line)

    def _faults(self, passes: SteppedPasses) -> list[Finding]:
        first, second = passes.first, passes.second
        found = [*findings.race_findings(first), *memory_findings(first)]
        if second and not first.is_same_as(second):
            found += findings.repeat_finding(compare_steps(first, second, self._request.tolerance))
        if not first.values.stop and "poison" not in first.values.stages:
            self.result.missed.append(
                "races and reads of unwritten memory, which need the recording and a GPU"
            )
        elif passes.is_stored:
            self.result.notes.append("a second replay: these are the stored values")
        return [*found, *self._against_recording(first, is_explained=bool(found))]

    def one_trace(self, run: Run) -> None:
        request, starts = self._request, _starts(run, self._request, prefer_fault=True)
        is_triggered = request.launch is None and triggered_launch(run, "nan") is not None
        finds_nan = request.nan or is_triggered
        options = StepOptions(
            request.kernels,
            finds_faults=not finds_nan,
            needs_values=finds_nan or request.keeps_values,
        )
        for passes in self._passes(run, starts, options):
            self._add_launch(passes.first, 0)
            found = self._non_finite(passes.first) if finds_nan else self._faults(passes)
            self.result.findings += found
            if self.result.has_errors:
                break
        self._finish(len(starts))

    def _compare(self, one: SteppedLaunch, other: SteppedLaunch, names: tuple[str, str]) -> None:
        result, tolerance = self.result, self._request.tolerance
        for side, stepped in enumerate((one, other)):
            self._add_launch(stepped, side, f"in {names[side]}: ")
            result.missed += [f"in {names[side]}: {e}" for e in coverage.rewrite_lines(stepped)]
        diff = compare_steps(one, other, tolerance)
        if not diff.compared and not result.has_errors:
            raise GraphreelError(
                f"launch {one.number:,} of {names[0]} and launch {other.number:,} of {names[1]} "
                "have no node with values in common",
                "\n".join(each.message for each in result.findings)
                or "`graphreel diff` shows where the two traces first differ.",
            )
        result.compared_bytes += diff.compared_bytes
        result.notes += diff.notes
        result.missed += diff.missed
        result.findings += findings.difference_finding(diff, names)
        # Both ran here, so another GPU or driver shows only in what was recorded.
        for stepped in () if diff.first or diff.extra else (other, one):
            if (ending := compare_final_state(stepped, tolerance)).first:
                if doubts := stepped.values.doubts:
                    result.missed.append(f"results that are not as recorded: {doubts[0]}")
                else:
                    result.findings += findings.final_state_finding(stepped, ending, "error")
                break

    def two_traces(self, runs: tuple[Run, Run]) -> None:
        request, (name, other_name) = self._request, (Path(trace_name(run)).name for run in runs)
        names = (name, other_name) if name != other_name else ("the first", "the second")
        starts = [{each.row: each for each in _starts(run, request, False)} for run in runs]
        memories = [{row: each.regions for row, each in own.items()} for own in starts]
        found = pair_launches(runs[0], memories[0], runs[1], memories[1])
        unpaired = list(unpaired_lines(found, runs, names))
        if not found.pairs:
            raise GraphreelError("the traces have no launch in common", "\n".join(unpaired))
        self.result.missed += unpaired
        options = StepOptions(request.kernels, runs[0].vendor != runs[1].vendor)
        sides = (
            self._passes(run, [starts[side][pair[side]] for pair in found.pairs], options)
            for side, run in enumerate(runs)
        )
        for one, other in zip(*sides, strict=False):
            self._compare(one.first, other.first, names)
            if self.result.has_errors:
                break
        self._finish(len(found.pairs))

    def _finish(self, launch_count: int) -> None:
        result = self.result
        if result.has_errors and (left := launch_count - len(result.launches[0])):
            what = counted(left, "later launch")
            result.notes.append(f"{what} with recorded memory; --launch selects one")
        folded = findings.fold_repeats(result.findings)
        result.findings = sorted(folded, key=lambda each: SEVERITIES.index(each.severity))


def bisect_runs(
    run: Run, other: Run | None, request: BisectRequest, progress: Progress | None = None
) -> Bisection:
    """Takes launches in order, up to the first with an error."""
    if other and request.nan:
        raise GraphreelError("--nan looks into one trace", "Leave out the second.")
    bisector = _Bisector(request, progress)
    if other:
        bisector.two_traces((run, other))
    else:
        bisector.one_trace(run)
    return bisector.result
