import numpy as np
import pytest

from graphreel.model.arrays import NEVER
from graphreel.model.labels import node_label
from graphreel.spec.enums import LAUNCH_ATTRIBUTE, RESULT
from support.graphs import Program, attribute


def outline(graph):
    return [(graph.kind(place), each) for place, each in enumerate(graph.dependency_lists)]


def scalars(graph):
    lists = graph.calls.lists("arguments")
    return [int(lists[row][8]) for row in graph.param_rows if len(lists[row])]


def test_a_graph_at_each_call():
    p = Program()
    graph = p.graph("kernel", "memset", "empty 1 0")
    a, b, c = p.nodes[graph]
    built = p.row
    added = p.call("add_edges", graph=graph, dependencies=[a], dependents=[b], edge_data=[5])
    cut = p.call("remove_edges", graph=graph, dependencies=[b], dependents=[c])
    again = p.call("add_edges", graph=graph, dependencies=[b], dependents=[c])
    p.call("destroy_node", node=b, result="INVALID_VALUE")
    p.remove(graph, a)
    run = p.run()
    assert outline(run.graph(graph, built - 1)) == [("kernel", []), ("memset", [])]
    assert run.graph(graph, built).dependency_lists == [[], [], [1, 0]]
    assert run.graph(graph, added).edge_data.tolist() == [5, 0, 0]
    assert run.graph(graph, cut).dependency_lists == [[], [0], [0]]
    assert run.graph(graph, again).dependency_lists == [[], [0], [0, 1]]
    assert outline(run.graph(graph)) == [("memset", []), ("empty", [0])]
    assert run.graph(graph).numbers.tolist() == [1, 2]
    assert node_label(run, c) == "node 2 (empty)"


def test_clones_take_the_state_of_their_moment():
    p = Program()
    graph = p.graph("kernel", "kernel", "kernel 1 0")
    p.set(p.nodes[graph][0], scalar=7)
    priority = attribute(LAUNCH_ATTRIBUTE["PRIORITY"], 3)
    p.call("set_node_attribute", node=p.nodes[graph][1], attributes=priority)
    clone = p.clone(graph)
    p.set(p.nodes[graph][1], scalar=8)
    p.set(p.nodes[clone][2], scalar=9)
    p.add(clone, "memset", [p.nodes[clone][2]])
    p.call("copy_node_attributes", node=p.nodes[clone][0], source_node=p.nodes[clone][1])
    second = p.clone(clone)
    run = p.run()
    assert scalars(run.graph(graph)) == [7, 8, 1]
    assert scalars(run.graph(second)) == [7, 1, 9]
    assert run.graph(second).dependency_lists == [[], [], [1, 0], [2]]
    assert run.graph(second).attributes["PRIORITY"][:, 0].tolist() == [3, 3, 0, 0]


def test_inner_graphs():
    p = Program()
    leaf, middle, outer = p.graph("kernel", "memset 0"), p.graph("empty"), p.graph()
    p.child(middle, leaf)
    p.child(outer, middle)
    clone = p.clone(p.clone(outer))
    p.add(leaf, "empty")
    p.add(p.conditional(outer), "memcpy")
    run = p.run()
    assert [len(graph) for graph in run.graph(outer).walk()] == [2, 2, 1, 2]
    assert [graph.first_slot for graph in run.graph(outer).walk()] == [0, 2, 4, 5]
    assert outline(run.graph(clone).bodies[0][0].bodies[1][0]) == [("kernel", []), ("memset", [0])]


@pytest.mark.parametrize(("vendor", "expected"), [("cuda", [1, 3, 2, 4]), ("hip", [1, 2, 3, 4])])
def test_an_update_pairs_nodes_as_the_runtime_does(vendor, expected):
    p = Program(vendor)
    executable = p.instantiate(p.graph("kernel", "kernel 0", "kernel 0", "kernel 1 2"))
    new = p.graph("kernel", "kernel 0", "kernel 0", "kernel 2 1")
    for scalar, node in enumerate(p.nodes[new], 1):
        p.set(node, scalar=scalar)
    p.update(executable, new)
    assert scalars(p.run().executable(executable)) == expected


def test_an_executable_at_each_call():
    p = Program()
    graph = p.capture("kernel", "kernel")
    a, b = p.nodes[graph]
    executable = p.instantiate(graph)
    other = p.capture(("kernel", {"scalar": 2}), ("kernel", {"scalar": 3}))
    states = {
        p.set(a, scalar=9): [1, 1],
        p.update(executable, other): [2, 3],
        p.update_node(executable, b, scalar=4): [2, 4],
        p.update_node(executable, a, scalar=5, result="INVALID_VALUE"): [2, 4],
        p.update(executable, p.capture("kernel"), "TOPOLOGY_CHANGED"): [2, 4],
        p.call("enable_node", executable=executable, node=a, enabled=0): [2, 4],
        p.update(executable, other): [2, 3],
        p.set(p.nodes[other][0], scalar=6): [2, 3],
        (last := p.update(executable, other)): [6, 3],
    }
    launch = p.launch(executable)
    destroyed = p.call("destroy_executable", executable=executable)
    run = p.run()
    assert {row: scalars(run.executable(executable, row)) for row in states} == states
    assert run.executable(executable).enabled.tolist() == [False, True]
    assert run.launches.last_change.tolist() == [last]
    contents = run.exec_nodes
    first, counts = run.launches.between(contents.executable, contents.start, contents.stop)
    assert first[counts > 0].tolist() == [launch, launch]
    assert contents.stop.max() == destroyed


def test_updating_a_child_node():
    p = Program()
    outer = p.graph("kernel")
    child = p.child(outer, p.graph("kernel", "kernel 0"))
    executable = p.instantiate(outer)
    other = p.capture(("kernel", {"scalar": 2}), ("kernel", {"scalar": 3}))
    row = p.update_node(executable, child, "child", source_graph=other)
    p.update_node(executable, p.nodes[p.children[child]][1], scalar=4)
    run = p.run()
    assert scalars(run.executable(executable, row).bodies[1][0]) == [2, 3]
    assert scalars(run.executable(executable).bodies[1][0]) == [2, 4]


def test_equal_structures_share_a_shape():
    p = Program()
    plans = ["kernel,kernel 0", "kernel,kernel", "kernel,memset 0", "kernel,kernel 0"]
    for plan in plans:
        p.instantiate(p.graph(*plan.split(",")))
    assert p.run().exec_versions.graph_versions.topology.tolist() == [0, 1, 2, 0]


def test_captures():
    p = Program()
    p.capture("kernel")
    graph, side = p.new("graph"), p.new("stream")
    begin = p.call("begin_capture", stream=p.stream, graph=graph)
    join = p.call("wait_event", stream=side, graph=graph, event=p.new("event"))
    p.call("end_capture", stream=side, result="STREAM_CAPTURE_UNMATCHED")
    end = p.call("end_capture", stream=p.stream, result="STREAM_CAPTURE_UNJOINED")
    last = p.call("begin_capture", stream=p.stream, graph=p.new("graph"))
    captures = p.run().captures
    assert captures.begin.tolist() == [0, begin, last]
    assert captures.end.tolist() == [2, end, NEVER]
    assert captures.result[1] == RESULT["STREAM_CAPTURE_UNJOINED"]
    assert captures.streams(1) == [p.stream, side]
    assert captures.of_rows(np.array([1, join])).tolist() == [0, 1]


def test_a_trace_without_graphs():
    run = Program().run()
    assert len(run.exec_nodes) == len(run.edges) == len(run.captures) == len(run.launches) == 0
    assert len(run.graph(0)) == len(run.executable(0)) == 0


@pytest.mark.parametrize(("vendor", "expected"), [("cuda", [2, 0, 1]), ("hip", [0, 1, 2])])
def test_cuda_fills_a_removed_dependency_with_the_last(vendor, expected):
    p = Program(vendor)
    graph = p.graph("empty", "kernel", "kernel", "kernel", "empty 0 1 2 3")
    row = p.remove(graph, p.nodes[graph][0])
    clone = p.clone(graph)
    run = p.run()
    assert run.graph(graph, row - 1).dependency_lists[4] == [0, 1, 2, 3]
    assert run.graph(graph).dependency_lists[3] == run.graph(clone).dependency_lists[3] == expected
