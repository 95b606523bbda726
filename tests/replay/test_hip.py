"""Real CUDA recordings on AMD's real runtime, held against the measured tables."""

from collections import Counter

import pytest

from graphreel.analysis.diff import dispatches
from graphreel.analysis.diff.call_results import verdict_name
from graphreel.model.run import Run
from graphreel.report.diff import group_divergences
from support.replaying import kinds, on_soft, sample
from support.running import table


def answers(run, rows):
    """The verdict and the error node's number, as the tables have them."""
    nodes = run.calls["error_node"][rows]
    numbers = [int(run.nodes.number[node]) if node else -1 for node in nodes]
    return [(verdict_name(run, row), number) for row, number in zip(rows, numbers, strict=True)]


def test_the_65_cases_diverge_as_hips_table_says():
    replay = on_soft(sample("update-cases"))
    run, rows = Run(replay.trace), replay.trace.calls.rows("update_graph")
    found = {each.call: each.kind for each in replay.diff.divergences}
    seen = Counter()
    for row, cuda, hip in zip(
        rows, table("update_cases.tsv"), table("update_cases_hip.tsv"), strict=True
    ):
        kind = found.get(run.calls.value("number", row))
        if hip["result"] in ("unsupported", "crashed"):
            expected = "crash" if hip["result"] == "crashed" else "unsupported"
            seen[expected] += 1
        else:
            number = -1 if hip["error_node"] == "-" else int(hip["error_node"])
            assert answers(run, [row]) == [(hip["result"], number)], hip["case"]
            differing = [name for name in ("result", "error_node") if cuda[name] != hip[name]]
            expected = "verdict" if differing else None
            seen[differing[0] if differing else "same"] += 1
        assert kind == expected, hip["case"]
    assert seen == {"result": 8, "crash": 1, "error_node": 5, "unsupported": 9, "same": 42}
    assert "result" not in kinds(replay.diff)
    assert not run.calls["error_from_node"].any()


def test_launches_show_what_an_update_really_did():
    replay = on_soft(sample("update-effects"))
    child, refusal, edge = replay.diff.divergences
    assert kinds(replay.diff) == ["arguments", "arguments", "order"]
    assert "= 11 instead of 12" in child.message and "kept the old value" in child.message
    assert "= 23 instead of 21" in refusal.message and "refused" in refusal.message
    index = replay.original.nodes.number
    assert (index[edge.node], index[edge.other_node]) == (2, 0)
    assert replay.diff.compared_launches == 8


def test_all_3000_pairs_get_hips_verdicts():
    run = Run(on_soft(sample("update_pairs")).trace)
    expected = [(each["result"], each["error_node"]) for each in table("update_pairs_hip.jsonl")]
    assert answers(run, run.calls.rows("update_graph")) == expected and len(expected) == 3000


def test_every_kernel_node_of_gpt2_is_dispatched():
    replay = on_soft(sample("gpt2-decode"))
    run, (observation,) = replay.original, replay.account.observations
    graph = run.executable(1, run.launches.row[0])
    calls = [run.calls.call(row) for row in graph.param_rows if run.calls["kernel"][row]]
    shape = [f"{what}_{axis}" for what in ("grid", "block") for axis in "xyz"]
    wanted = [(each["kernel"], [each[name] for name in shape], each["arguments"]) for each in calls]
    kernels = [each for each in observation.dispatches if each.kind == "kernel"]
    names = [each.name for each in run.trace.definitions.kernels]
    assert len(wanted) > 200
    assert [(names[each.kernel], list(each.shape[:6]), each.content) for each in kernels] == [
        (names[kernel], *rest) for kernel, *rest in wanted
    ]
    assert replay.skipped == 0 and set(kinds(replay.diff)) == {"unsupported"}
    assert any("CLUSTER_DIMENSION" in each.message for each in replay.diff.divergences)


@pytest.mark.parametrize("name", ["decode-update", "end_on_other_thread", "freed_and_unmapped"])
def test_what_both_vendors_treat_alike_does_not_diverge(name):
    assert kinds(on_soft(sample(name)).diff) == []


def test_a_long_replay_counts_the_launches_that_agree_and_keeps_those_that_do_not(monkeypatch):
    monkeypatch.setattr(dispatches, "KEPT_DISPATCHES", 0)
    replay = on_soft(sample("update-effects"))
    assert (len(replay.account.observations), replay.account.agreed.launches) == (4, 4)
    assert (len(replay.diff.divergences), replay.diff.compared_launches) == (3, 8)


def test_what_follows_from_a_capture_error_is_folded_under_it():
    (group,) = group_divergences(on_soft(sample("wait_on_uncaptured_event")).diff)
    assert "STREAM_CAPTURE_ISOLATION" in group.first.message
    assert group.consequences == {"result": 1}


def test_a_probe_for_shareable_memory_that_failed_is_skipped():
    replay = on_soft(sample("healthy_buckets_expandable"))
    assert "result" not in kinds(replay.diff) and replay.skipped
