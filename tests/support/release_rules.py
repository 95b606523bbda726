"""Holds the rules of a HIP release against what a replay on that release does."""

import numpy as np

from graphreel.analysis.updates.explanation import explain_updates, node_number, recorded_result
from graphreel.model.run import Run

_WRONG_EFFECTS = {"arguments", "order", "topology"}


def replayed_answers(replay):
    """For each update: the result, the error node, and whether the next launch ran something else.

    The last is None if no launch follows, or if the recording's runtime gave another result.
    """
    original, replayed = replay.original, Run(replay.trace)
    kinds = {}
    for each in replay.diff.divergences:
        kinds.setdefault(each.call, set()).add(each.kind)
    rows, numbers = original.executables.updates, original.calls["number"]
    exec_ids = original.calls.at("executable", rows)
    stops = np.append(rows[1:], len(numbers))
    launches, counts = original.launches.between(exec_ids, rows, stops)
    answers = []
    for row, launch, count in zip(rows.tolist(), launches.tolist(), counts.tolist(), strict=True):
        own = replayed.calls.row_of(int(numbers[row]))
        result = recorded_result(replayed, own).replace("IN_FLIGHT", "CRASH")
        node = node_number(replayed, int(replayed.calls.at("error_node", own)))
        is_comparable = count and result == recorded_result(original, row) == "SUCCESS"
        differs = (
            bool(_WRONG_EFFECTS & kinds.get(numbers[launch], set())) if is_comparable else None
        )
        answers.append([result, None if result in ("SUCCESS", "CRASH") else node, differs])
    return answers


def mispredictions(trace, release, answers):
    """The call number, the answer and the verdict of each update that the rules get wrong."""
    run = Run(trace, hip=release)
    wrong = []
    explanations = explain_updates(run, np.arange(len(run.executables.updates)))
    for explanation, answer in zip(explanations, answers, strict=True):
        verdict = explanation.predicted["hip"]
        predicted = [
            verdict.result,
            verdict.error_node,
            None if answer[2] is None else bool(verdict.hazards),
        ]
        if predicted != answer and not verdict.varies and verdict.result != "UNSUPPORTED":
            wrong.append((int(run.calls["number"][explanation.row]), answer, verdict))
    return wrong
