"""Predictions against the drivers' own verdicts on random pairs of graphs."""

import random

from graphreel import Graph, match_graphs, predict_update
from graphreel.analysis.updates.topology_diff import topology_differences
from support.pairs import graphs, mispredicted
from support.running import table

PAIRS = table("update_pairs.jsonl")


def test_cuda():
    assert len(PAIRS) == 3000
    assert mispredicted(PAIRS, PAIRS, "cuda") == []


def test_hip():
    assert mispredicted(PAIRS, table("update_pairs_hip.jsonl"), "hip") == []


def test_hip_loses_a_dependency_in_72_pairs():
    lost = [
        line
        for line, pair in enumerate(PAIRS, 1)
        if any(
            each.kind == "lost-dependency" for each in predict_update(*graphs(pair), "hip").hazards
        )
    ]
    assert len(lost) == 72
    assert 1932 in lost


def test_every_refusal_has_a_reason_and_equal_graphs_have_none():
    for pair in PAIRS:
        reasons = list(topology_differences(match_graphs(*graphs(pair))))
        assert bool(reasons) == (pair["old"] != pair["new"]), pair


def test_a_matching_turns_the_old_graph_into_the_new():
    def edges(nodes):
        return {(source, target) for target, (_, sources) in enumerate(nodes) for source in sources}

    for pair in PAIRS[:1000]:
        matching = match_graphs(*graphs(pair))
        changed = {
            kind: {(e.source, e.target) for e in matching.edges if e.kind == kind}
            for kind in ("added", "removed")
        }
        kept = {
            (matching.new_of[a], matching.new_of[b])
            for a, b in edges(pair["old"]) - changed["removed"]
        }
        assert kept | changed["added"] == edges(pair["new"])
        assert len(pair["old"]) - len(matching.removed) + len(matching.added) == len(pair["new"])


def test_a_shuffled_graph_is_the_same_graph():
    rng = random.Random(1)
    for pair in PAIRS[:1000]:
        order = rng.sample(range(len(pair["old"])), len(pair["old"]))
        shuffled = [
            (pair["old"][was][0], [order.index(each) for each in pair["old"][was][1]])
            for was in order
        ]
        assert match_graphs(
            Graph.from_nodes(pair["old"]), Graph.from_nodes(shuffled)
        ).same_structure, (pair["old"], order)
