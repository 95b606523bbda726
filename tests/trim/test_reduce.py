import signal
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphreel.analysis.trimming.editor import Removal, TraceEditor
from graphreel.analysis.trimming.reduce_targets import (
    ReduceTarget,
    find_refusal,
    finding_target,
    verdict_target,
)
from graphreel.analysis.trimming.reduction import reduce_trace
from graphreel.analysis.trimming.subset import with_calls
from graphreel.analysis.trimming.trim import trim_to_rows
from graphreel.analysis.updates.explanation import explain_update, prediction_agrees
from graphreel.errors import GraphreelError
from graphreel.format.reader import read_trace
from graphreel.model.run import Run
from support.graphs import Program
from support.replaying import kinds, on_soft, sample
from support.running import GRAPHREEL, TESTS, TRACES, graphreel, graphreel_json


def edited(run, *rows):
    done = TraceEditor(run).apply(Removal(frozenset(rows)))
    return done and Run(with_calls(run.trace, done[1]))


def test_a_refused_update_comes_down_to_its_reason(tmp_path):
    done = graphreel_json(
        "reduce", TRACES / "decode-update.reel", "--verdict", "refused", cwd=tmp_path
    )
    assert done["after"]["nodes"] <= 5 and done["before"]["nodes"] > 40
    (update,) = graphreel_json("updates", tmp_path / done["output"])["updates"]
    assert update["result"] == update["predicted"]["cuda"]["result"] == "TOPOLOGY_CHANGED"
    assert "memset node was removed" in str(update["reasons"])
    assert not kinds(on_soft(read_trace(tmp_path / done["output"])).diff)


def test_hips_crash_comes_down_to_one_node_in_a_child(tmp_path):
    options = "--device", "soft", "--divergence", "crash"
    done = graphreel_json("reduce", TRACES / "update-cases.reel", *options, cwd=tmp_path)
    assert done["after"]["nodes"] == 1 and "soft GPU" in done["judged_by"]
    assert kinds(on_soft(read_trace(tmp_path / done["output"])).diff) == ["crash"]


def test_random_refusals_shrink_and_their_verdicts_stay_true():
    run = Run(sample("update_pairs"))
    rows = run.executables.updates
    rows = rows[(run.calls["result"][rows] > 0) & (run.calls["error_node"][rows] != 0)][::150]
    run = Run(trim_to_rows(run, rows))
    for row in run.executables.updates.tolist():
        reduction = reduce_trace(run, verdict_target(run, row))
        smaller = Run(reduction.trace)
        (own,) = smaller.executables.updates.tolist()
        assert prediction_agrees(smaller, own, explain_update(smaller, own).predicted["cuda"])
        assert smaller.calls["update_result"][own] == run.calls["update_result"][row]
        assert reduction.size.nodes <= 5


def test_a_finding_keeps_only_what_it_rests_on():
    run = Run(sample("stale-pointer"))
    fault = finding_target(run, "stale-pointer")
    smaller = Run(reduce_trace(run, fault).trace)
    assert len(smaller.calls) <= 12 and fault.holds(smaller)


def test_edges_go_too():
    program = Program()
    old, new = (program.graph("a", "b 0", "c 0 1", f"{last} 0 1 2") for last in ("d", "memset"))
    row = program.update(program.instantiate(old), new, "NODE_TYPE_CHANGED")
    keeps_all = ReduceTarget("", (row + 1,), lambda run: np.count_nonzero(run.nodes.graph) == 8, "")
    size = reduce_trace(program.run(), keeps_all).size
    assert (size.nodes, size.edges) == (4, 0)


def test_a_removed_nodes_dependents_inherit_its_dependencies_and_its_copies_go():
    program = Program()
    inner = program.graph("a", "b", "c 0 1", "d 2")
    outer = program.graph()
    program.child(outer, inner)
    clone = program.clone(outer)
    run = program.run()
    smaller = edited(run, int(run.nodes.created[program.nodes[inner][2]]))
    assert smaller.graph(inner).dependency_lists == [[], [], [0, 1]]
    assert smaller.graph(clone).bodies[0][0].dependency_lists == [[], [], [0, 1]]


@settings(max_examples=25)
@given(st.sets(st.integers(0, 60), max_size=25))
def test_whatever_is_taken_out_of_a_capture_the_rest_is_joined_and_whole(chosen):
    run = Run(sample("decode-update"))
    run = Run(trim_to_rows(run, run.calls.rows("instantiate")[:1]))
    inside = np.flatnonzero((run.calls["capture"] != 0) & ~run.calls.mask("end_capture"))
    if smaller := edited(run, *{int(inside[each % len(inside)]) for each in chosen}):
        graph = smaller.graph(1)
        assert len(graph.topological_order) == len(graph) == np.count_nonzero(smaller.calls["node"])
        assert len(graph.edge_data) == len(smaller.calls.lists("dependencies").items)


def test_a_capture_cannot_lose_its_join_but_can_lose_its_whole_branch():
    run = Run(sample("fault_cases/healthy_fork_join"))
    fork, join = (row for row in run.calls.rows("wait_event").tolist() if run.calls["graph"][row])
    assert edited(run, join) is None
    smaller = edited(run, fork)
    assert len(smaller.graph(1)) < len(run.graph(1)) and not len(smaller.calls.rows("wait_event"))
    assert not kinds(on_soft(smaller.trace).diff)


def test_a_graph_that_fails_for_no_known_reason_stays_whole():
    program = Program()
    row = program.call("instantiate", graph=program.graph("a", "b 0"), result="UNKNOWN", line=1)
    size = reduce_trace(program.run(), ReduceTarget("", (row + 1,), lambda run: True, "")).size
    assert (size.nodes, size.edges) == (2, 1)


def test_a_refusal_that_the_rules_do_not_predict_needs_a_runtime():
    program = Program()
    row = program.update(program.instantiate(program.graph("a")), program.graph("a"), "ERROR")
    with pytest.raises(GraphreelError, match="--on cuda"):
        verdict_target(program.run(), row)


def test_an_interrupt_keeps_the_best_so_far():
    run = Run(sample("decode-update"))
    fault, passed = verdict_target(run, find_refusal(run)), []

    def holds(smaller):
        if len(passed) == 2:
            raise KeyboardInterrupt
        passed.extend([len(smaller.calls)] * fault.holds(smaller))
        return fault.holds(smaller)

    reduction = reduce_trace(run, replace(fault, holds=holds))
    assert reduction.interrupted and len(reduction.trace.calls) == passed[1] < passed[0]


def test_the_command_writes_its_best_on_ctrl_c(tmp_path):
    command = [*GRAPHREEL, "reduce", TRACES / "decode-update.reel", "--finding", "update-churn"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "-o", tmp_path / "out.reel"], **pipes) as process:
        assert process.stderr.readline().startswith("keeping")
        assert process.stderr.readline().startswith("test 1: ")
        process.send_signal(signal.SIGTERM)
        assert "interrupted" in process.stdout.read() and process.wait() == 130
    assert "update-churn" in graphreel("check", tmp_path / "out.reel").stdout


@pytest.mark.parametrize(
    ("trace", "options", "cause"),
    [
        ("stale-pointer", ["--verdict", "refused"], "no refusals"),
        ("stale-pointer", ["--finding", "hang"], "1. error[stale-pointer]"),
        ("decode-update", ["--verdict", "function-changed"], "TOPOLOGY_CHANGED at call"),
        ("stale-pointer", ["--device", "soft", "--divergence", "crash"], "show no divergence"),
        (TESTS / "recorded/fault_cases/healthy_fork_join", [], "no finding and no refused update"),
    ],
)
def test_a_trace_without_the_fault_says_so_before_any_test(tmp_path, trace, options, cause):
    done = graphreel("reduce", f"{TRACES / trace}.reel", *options, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr and "keeping" not in done.stderr
    assert not list(tmp_path.iterdir())


def test_a_finding_that_counts_shrinks_and_is_worded_as_the_small_trace_has_it(tmp_path):
    words = "reduce", TRACES / "decode-update.reel", "--finding", "update-churn", "-o", "small.reel"
    done = graphreel(*words, cwd=tmp_path)
    headline = graphreel("check", "small.reel", cwd=tmp_path).stdout.splitlines()[0]
    assert f"still has  {headline}" in done.stdout and "5 of 5 updates" in headline
    assert len(read_trace(tmp_path / "small.reel").calls) < 100
