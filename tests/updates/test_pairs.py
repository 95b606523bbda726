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


def test_hip_loses_a_dependency_in_61_pairs():
    lost = [
        line
        for line, pair in enumerate(PAIRS, 1)
        if any(
            each.kind == "lost-dependency" for each in predict_update(*graphs(pair), "hip").hazards
        )
    ]
    assert len(lost) == 61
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


def lost_dependencies(old, new):
    verdict = predict_update(Graph.from_nodes(old), Graph.from_nodes(new), "hip")
    assert verdict.result == "SUCCESS"
    return [each.message for each in verdict.hazards if each.kind == "lost-dependency"]


def test_an_empty_node_only_passes_dependencies_on():
    start = [("kernel", []), ("empty", [0]), ("empty", [0])]
    assert lost_dependencies([*start, ("kernel", [1])], [*start, ("kernel", [2])]) == []
    roots = [("kernel", []), ("memset", [])]
    assert lost_dependencies([*roots, ("empty", [0])], [*roots, ("empty", [1])]) == []
    old, new = ([*roots, ("empty", [source]), ("kernel", [2])] for source in (0, 1))
    (message,) = lost_dependencies(old, new)
    assert message.startswith("node 3 ") and "does not wait for node 1 " in message


def test_lost_dependencies_are_those_between_work_that_had_no_path():
    def waits(nodes):
        before = []
        for _, sources in nodes:
            before.append({*sources, *(each for source in sources for each in before[source])})
        work = [node for node, (kind, _) in enumerate(nodes) if kind != "empty"]
        return {(node, source) for node in work for source in work if source in before[node]}

    chance, verdicts = random.Random(1), []
    while len(verdicts) < 60:
        kinds = chance.choices(["kernel", "empty"], k=6)
        counts = [chance.randint(0, min(node, 2)) for node in range(6)]
        old, new = (
            [(kinds[node], chance.sample(range(node), counts[node])) for node in range(6)]
            for _ in range(2)
        )
        if all(Graph.from_nodes(each).topological_order == [*range(6)] for each in (old, new)):
            verdicts.append(bool(lost_dependencies(old, new)))
            assert verdicts[-1] == bool(waits(new) - waits(old)), (old, new)
    assert set(verdicts) == {False, True}
