"""Holds the rules of a HIP release against what a replay on that release does."""

from collections import defaultdict

import numpy as np

from graphreel.analysis.updates.explanation import explain_updates, node_number, recorded_result
from graphreel.model.run import Run
from graphreel.spec.releases import MEASURED
from support.running import TESTS, TRACES

_WRONG_EFFECTS = {"arguments", "order"}

RECORDED = TESTS / "updates" / "recorded"
MEASURED_TRACES = [
    TRACES / "update-cases.reel",
    TRACES / "update-effects.reel",
    TESTS / "recorded" / "update_mix.reel",
    RECORDED / "hip_update_mix.reel",
    RECORDED / "hip_releases.reel",
]
HIP_RELEASES = ["{}.{}".format(*rules.number) for rules in MEASURED["hip"]]


def answers_path(release):
    """What that release answered to the updates of each of MEASURED_TRACES."""
    return RECORDED / f"answers-hip-{release}.json"


def replayed_answers(replay):
    """For each update: the result, the error node, and whether the next launch ran something else.

    The last is None unless both runtimes accepted the update, and a launch that can tell follows.
    """
    original, replayed = replay.original, Run(replay.trace)
    calls, rows = original.calls, original.executables.updates
    kinds = defaultdict(set)
    for each in replay.diff.divergences:
        kinds[calls.row_of(each.call)].add(each.kind)
    exec_ids, stops = calls.at("executable", rows), np.append(rows[1:], len(calls))
    earlier, earlier_counts = original.launches.between(exec_ids, np.zeros_like(rows), rows)
    later, later_counts = original.launches.between(exec_ids, rows, stops)
    answers = []
    for update, row in enumerate(rows.tolist()):
        own = replayed.calls.row_of(calls.value("number", row))
        result, node = recorded_result(replayed, own).replace("IN_FLIGHT", "CRASH"), None
        if (target := calls.value("node", row)) and not replayed.nodes.graph[target]:
            result = "NOT_REPLAYED"
        if replayed.calls["result"][own] > 0:
            node = node_number(replayed, replayed.calls.value("error_node", own))
        effects = kinds[later[update]]
        was_healthy = not (earlier_counts[update] and kinds[earlier[update]])
        tells = later_counts[update] and was_healthy and effects <= _WRONG_EFFECTS
        accepted = result == recorded_result(original, row) == "SUCCESS"
        answers.append([result, node, bool(effects) if accepted and tells else None])
    return answers


def compare_with_rules(trace, release, answers):
    """How many updates can be compared, and the call, answer and verdict of each wrong prediction.

    Left out are those that HIP cannot express or answers at random. So are the later updates of an
    executable graph that no longer holds what it held in the recording.
    """
    run = Run(trace, hip=release)
    compared, wrong, diverged = 0, [], set()
    explanations = explain_updates(run, np.arange(len(run.executables.updates)))
    for explanation, answer in zip(explanations, answers, strict=True):
        verdict, row = explanation.predicted["hip"], explanation.row
        executable = run.calls.value("executable", row)
        if verdict.varies or verdict.result == "UNSUPPORTED" or answer[0] == "NOT_REPLAYED":
            diverged.add(executable)
        if executable not in diverged:
            compared += 1
            unapplied = None if answer[2] is None else bool(verdict.hazards)
            # Two nodes without an edge can still happen to get the same queue.
            if {each.kind for each in verdict.hazards} == {"lost-dependency"}:
                unapplied = answer[2]
            if [verdict.result, verdict.error_node, unapplied] != answer:
                wrong.append((run.calls.value("number", row), answer, verdict))
        if (answer[0] == "SUCCESS") != (explanation.result == "SUCCESS") or verdict.hazards:
            diverged.add(executable)
    return compared, wrong
