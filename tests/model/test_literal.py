import pytest

from graphreel import Graph, GraphreelError


@pytest.mark.parametrize(
    ("nodes", "words"),
    [
        ([("kernel", [1]), ("kernel", [2]), ("kernel", [1])], "cycle: 1 -> 2 -> 1"),
        ([("kernel", [0])], "cycle: 0 -> 0"),
        ([("kernel", []), ("kernal", [])], "node 1 has the unknown kind 'kernal'"),
        ([("kernel", [1])], "node 0 depends on 1, an index out of range"),
        ([("kernel", []), ("kernel", [-1])], "node 1 depends on -1, an index out of range"),
        ([("kernel", [1 << 70])], "out of range"),
        ([("kernel", []), ("kernel", [0.5])], "out of range"),
        ([("kernel", []), ("kernel", [0, 0])], "lists a dependency twice"),
        ([("kernel", 0)], "not \\(kind, dependencies\\)"),
        (["kernel"], "not \\(kind, dependencies\\)"),
        ([("memset", [], {"grid_x": 1})], "unknown parameter 'grid_x'"),
        ([("memset", [], {"height": -1})], "'height' does not fit"),
        ([("kernel", [], {"attributes": {"speed": 1}})], "unknown attribute 'SPEED'"),
        ([("child", [], {"bodies": [[]]})], "not a list of graphs"),
    ],
)
def test_what_is_no_graph(nodes, words):
    with pytest.raises(GraphreelError, match=words) as caught:
        Graph.from_nodes(nodes)
    assert isinstance(caught.value, ValueError)


def test_a_node_can_depend_on_a_later_one():
    graph = Graph.from_nodes([("memset", [1]), ("kernel", ())])
    assert (graph.topological_order, graph.cycle, len(Graph.from_nodes([]))) == ([1, 0], [], 0)
