"""Compares two runs that were recorded with --values."""

from collections.abc import Callable

from graphreel.analysis.compare.coverage import (
    check_comparable,
    check_has_values,
    coverages,
    is_in_reverse,
    problems,
    unchecked_lines,
)
from graphreel.analysis.compare.findings import Judgement, cause_finding
from graphreel.analysis.compare.outputs import PairedOutputs
from graphreel.analysis.compare.parallel import map_in_threads
from graphreel.analysis.compare.results import CauseKind, Comparison, Outcome
from graphreel.analysis.compare.run_pair import RunPair
from graphreel.analysis.compare.search import find_first_difference
from graphreel.analysis.compare.way_back import WayBack
from graphreel.analysis.compare.wording import Wording
from graphreel.analysis.compare.work import WorkLog
from graphreel.model.arrays import NONE
from graphreel.model.run import Run

_RunAgain = Callable[[], Run | None]
_STEPS_SHOWN = 200
_BY_CHANCE: dict[CauseKind, Judgement] = {"unknown": "undecided", "other-argument": "inputs"}
"""What these causes mean in a program that does not repeat itself."""
_RUNS_THAT_SHOW_REPEATING = 2


def _judge_alone(words: Wording, way: WayBack) -> Judgement:
    """From the two runs, without knowing whether the program repeats itself."""
    runs, kind, work = words.runs, way.cause.kind, way.origin.trace_work
    if kind in ("inputs", "random", "rounding", "atomics", "amplified", "jump"):
        return kind
    if kind == "unobserved":
        is_unpaired = runs.pairs.partner_in_reference[:work] == NONE
        return "unseen" if (is_unpaired & ~runs.trace.is_observed[:work]).any() else "fault"
    if kind == "unknown":
        has_agreed = len(runs.earlier_runs(work)) >= _RUNS_THAT_SHOW_REPEATING
        return "fault" if has_agreed and runs.trace.launch[work] else "undecided"
    # No graph has run yet, so none is to blame for a seed that is passed by value.
    precedes_graphs = words.is_eager_against_graph and not runs.trace.launches_until(work)
    return "inputs" if kind == "other-argument" and precedes_graphs else "fault"


def _repeats_itself(reference: WorkLog, again: Run, way: WayBack) -> bool:
    """Whether another run like the reference agrees with it, up to where the trace does not."""
    runs = RunPair(reference, WorkLog(again))
    work = way.origin.reference_work
    fault = find_first_difference(runs, PairedOutputs(runs)).fault
    has_got_there = (runs.pairs.reference_works >= work).any()
    return bool(has_got_there and (not fault or fault.origin.reference_work > work))


def _judge(words: Wording, way: WayBack, run_again: _RunAgain) -> Judgement:
    judgement = _judge_alone(words, way)
    is_doubtful = judgement in ("inputs", "undecided") or way.cause.kind in _BY_CHANCE
    if not is_doubtful or not (again := run_again()):
        return judgement
    if _repeats_itself(words.runs.reference, again, way):
        return "fault"
    return _BY_CHANCE.get(way.cause.kind, judgement)


def compare_runs(reference: Run, trace: Run, run_again: _RunAgain = lambda: None) -> Comparison:
    """`reference` is taken to be right. If only one run has no graphs, it is always that one.

    `run_again` makes another run like it. It is called only if chance could explain a difference.
    """
    if is_in_reverse(reference.trace, trace.trace):
        reference, trace = trace, reference
    logs = map_in_threads(WorkLog, (reference, trace))
    for log in logs:
        check_has_values(log)
    runs = RunPair(*logs)
    outputs = PairedOutputs(runs)
    check_comparable(runs, outputs)
    result, words = find_first_difference(runs, outputs), Wording(runs)
    judged = [(way, _judge_alone(words, way)) for way in result.notes]
    outcome: Outcome = "rounding" if judged else "same"
    if result.fault:
        judged.insert(0, (result.fault, _judge(words, result.fault, run_again)))
        outcome = "differs" if judged[0][1] == "fault" else "inconclusive"
    steps = judged[0][0].steps[-_STEPS_SHOWN:] if judged else []
    covered = coverages(words, outputs, result)
    problem = "" if result.fault else next(problems(words, outputs, result, covered[1]), "")
    return Comparison(
        "inconclusive" if problem else outcome,
        [cause_finding(words, *each) for each in judged],
        judged[0][0].cause.kind if judged else None,
        [words.differing_buffer(step) for step in steps if step.trace_record != NONE],
        *covered,
        list(unchecked_lines(words, outputs, result)),
        problem,
    )
