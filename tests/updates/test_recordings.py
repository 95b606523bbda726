"""Predictions and explanations against real recordings, and against the measured tables."""

from functools import cache

import numpy as np
import pytest

from graphreel.analysis.updates.explanation import explain_update, node_number, recorded_result
from graphreel.analysis.updates.history import UpdateHistory
from graphreel.analysis.updates.predict_batch import predict_batch
from graphreel.analysis.updates.verdict import RESULTS
from graphreel.format.reader import read_trace
from graphreel.model.run import Run
from support.running import TESTS, TRACES, WORKLOADS, graphreel, graphreel_json, table

CASES = [row["case"] for row in table("update_cases.tsv")]
MIX = TESTS / "recorded" / "update_mix.reel"


@cache
def run_of(path):
    return Run(read_trace(path), hip="6.3")


@cache
def explained(case):
    run = run_of(TRACES / "update-cases.reel")
    return explain_update(run, int(run.executables.updates[CASES.index(case)]))


def cell(verdict, node):
    return "other" if verdict.inside and node is not None else "-" if node is None else str(node)


def line_of(text):
    lines = (WORKLOADS / "decode_update.cu").read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if text in line)


@pytest.mark.parametrize("row", table("update_cases.tsv"), ids=CASES)
def test_a_named_case_on_cuda(row):
    explanation = explained(row["case"])
    verdict = explanation.predicted["cuda"]
    assert verdict.result == explanation.result == row["result"]
    assert cell(verdict, verdict.error_node) == row["error_node"]
    assert cell(verdict, verdict.error_from_node) == row["error_from_node"]
    assert row["result"] == "SUCCESS" or explanation.reasons


@pytest.mark.parametrize("row", table("update_cases_hip.tsv"), ids=CASES)
def test_a_named_case_on_hip(row):
    verdict = explained(row["case"]).predicted["hip"]
    if special := {"crashed": "CRASH", "unsupported": "UNSUPPORTED"}.get(row["result"]):
        assert verdict.result == special
        return
    assert (verdict.result, cell(verdict, verdict.error_node)) == (row["result"], row["error_node"])
    if row["result"] == "SUCCESS":
        # After `edge_moved` the old edges stay too, but they imply the new ones.
        unapplied = row["after_launch"] in ("old", "mix") and row["case"] != "edge_moved"
        assert bool(verdict.hazards) == unapplied


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("chain_node_added", "1 add node was added"),
        ("edge_added", "an edge was added from node 1 (add) to node 2 (add)"),
        ("edge_removed", "the edge from node 1 (add) to node 2 (add) was removed"),
        ("edge_moved", "the edge to node 2 (add) now comes from node 0 (add), not from node 1"),
        ("sinks_created_in_other_order", "the same graph, but its nodes were created in another"),
        ("join_order_swapped_mixed_types", "node 3 (add) lists its dependencies in another order"),
        ("edge_made_programmatic", "was ordinary, and is now programmatic"),
        ("kernel_cooperative", "cooperative"),
        ("memset_2d_height", "height 4 -> 8"),
        ("memcpy_d2d_to_h2d", "source type device -> host"),
        ("child_type_changed", "inside node 0 (child): node 0 changed its kind"),
        ("conditional_body_node_added", "inside node 0 (conditional): 1 add node was added"),
        ("conditional_if_to_while", "if -> while"),
    ],
)
def test_the_one_reason_of_a_named_case(case, words):
    (reason,) = explained(case).reasons
    assert words in reason.message


def test_both_changed_kinds_are_named():
    reasons = explained("two_types_changed").reasons
    assert [reason.message[:6] for reason in reasons] == ["node 0", "node 2"]


@pytest.mark.parametrize("name", ["update_mix", "update_pairs", "jax_mlp"])
def test_the_forecast_is_what_the_driver_answered(name):
    run = run_of(TESTS / "recorded" / f"{name}.reel")
    predicted, rows = predict_batch(run, "cuda"), run.executables.updates
    assert len(rows) > 1000
    assert [RESULTS[each] for each in predicted.result] == [
        recorded_result(run, row) for row in rows
    ]
    assert predicted.error_node.tolist() == run.calls["error_node"][rows].tolist()
    assert predicted.error_from_node.tolist() == run.calls["error_from_node"][rows].tolist()


def test_each_update_gets_what_its_case_says_of_it():
    run = run_of(MIX)
    history = run.derived(UpdateHistory)
    assert len(history.examples) < len(history)
    for update, row in enumerate(history.rows.tolist()):
        own, shared = (
            explain_update(run, row),
            history.explanation(int(history.examples[history.case[update]])),
        )
        assert list(map(str, own.reasons)) == list(map(str, shared.reasons)), row
        assert own.result == "SUCCESS" or own.reasons
        for vendor, verdict in own.predicted.items():
            bulk = predict_batch(run, vendor)
            assert verdict.result == RESULTS[bulk.result[update]] == shared.predicted[vendor].result
            assert verdict.error_node == node_number(run, bulk.error_node[update])
            assert (verdict.result == "SUCCESS" and bool(verdict.hazards)) == bulk.has_hazards[
                update
            ]


def test_decode_update_is_explained_in_one_screen():
    done = graphreel("updates", TRACES / "decode-update.reel")
    assert done.returncode == 0
    assert len(done.stdout.splitlines()) <= 24
    assert max(map(len, done.stdout.splitlines())) <= 120
    fill, merge = (
        f"at decode_update.cu:{line_of(each)}" for each in ("cudaMemsetAsync", "merge_parts<<<")
    )
    blocks = [block.splitlines() for block in done.stdout.split("\n\n")]
    assert "988 accepted, 11 refused" in blocks[0][0]
    assert [
        [block[0].split(":")[0], *(line.split(" (")[0].strip() for line in block[1:])]
        for block in blocks[1:4]
    ] == [
        ["4 updates refused", f"1 memset node was removed, {fill}"],
        ["4 updates refused", f"8 merge_parts nodes were added, {merge}"],
        [
            "3 updates refused",
            f"1 memset node was added, {fill}",
            f"8 merge_parts nodes were removed, {merge}",
        ],
    ]
    accepted = "\n".join(blocks[4])
    assert "argument 3 (position) changed in 1 embed node" in accepted
    assert "bytes 0-7 of argument 1 (view) changed in 8 attend nodes" in accepted
    assert "destination changed in 8 memcpy nodes" in accepted


def test_json_lists_every_update_in_call_order():
    updates = graphreel_json("updates", TRACES / "decode-update.reel")["updates"]
    assert len(updates) == 999
    assert np.all(np.diff([each["call"] for each in updates]) > 0)
    refused = [step for step, each in enumerate(updates, 1) if each["result"] != "SUCCESS"]
    assert refused == [step for step in range(1, 1000) if step % 256 in (0, 1, 128)]
    for each in updates:
        assert each["reasons"]
        for verdict in each["predicted"].values():
            assert all(
                verdict[key] == each[key] for key in ("result", "error_node", "error_from_node")
            )


def test_selecting_updates():
    path = TRACES / "decode-update.reel"
    refused = graphreel_json("updates", path, "--refused")["updates"]
    assert len(refused) == 11
    assert graphreel_json("updates", path, "--call", f"{refused[1]['call']:,}")["updates"] == [
        refused[1]
    ]
    assert len(graphreel_json("updates", path, "--executable", 2)["updates"]) == 127
    done = graphreel("updates", path, "--call", 1)
    assert done.returncode == 2
    assert f"call 1 is not an update\n  The nearest updates: {refused[0]['call']}" in done.stderr


def test_a_long_report_is_cut_and_says_so():
    done = graphreel("updates", MIX)
    assert done.stdout.count("\n") < 300
    assert "more updates: --all shows them" in done.stdout


def test_a_trace_without_updates():
    assert graphreel("updates", TRACES / "gpt2-decode.reel").stdout.startswith("No updates")
    assert graphreel_json("updates", TRACES / "gpt2-decode.reel")["updates"] == []
