"""Holds predictions against pairs of graphs as update_pairs.cu prints them."""

from graphreel import Graph, predict_update


def graphs(pair):
    return Graph.from_nodes(pair["old"]), Graph.from_nodes(pair["new"])


def mispredicted(pairs, verdicts, vendor):
    wrong = []
    for pair, measured in zip(pairs, verdicts, strict=True):
        verdict = predict_update(*graphs(pair), vendor=vendor)
        nodes = measured["error_node"], measured.get("error_from_node", -1)
        expected = measured["result"], *(None if node == -1 else node for node in nodes)
        if (verdict.result, verdict.error_node, verdict.error_from_node) != expected:
            wrong.append((pair, measured, verdict))
    return wrong
