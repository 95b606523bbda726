"""The public prediction, and explanations of cases that no recording has."""

import json
import subprocess
import sys

import pytest

from graphreel import Graph, GraphreelError, UpdateResult, match_graphs, predict_update
from graphreel.analysis.checks.stale_exec_refusals import launches_after_refusals
from graphreel.analysis.updates.evidence import cite_predicted_crash
from graphreel.analysis.updates.explanation import explain_update
from graphreel.analysis.updates.topology_diff import topology_differences
from graphreel.format.records import Kernel
from graphreel.model.kernels import contrasting_names
from graphreel.report.updates import json_chunks, text_lines
from graphreel.spec.enums import LAUNCH_ATTRIBUTE
from support.graphs import Program, attribute
from support.named_model import OUTPUT, named_program
from support.running import table


def one(kind, **parameters):
    return Graph.from_nodes([(kind, [], parameters)])


def child(*nodes):
    return one("child", bodies=[Graph.from_nodes(nodes)])


def reasons(program):
    return [each["reasons"] for each in json.loads("".join(json_chunks(program.run())))["updates"]]


def test_the_documented_call():
    old = Graph.from_nodes([("kernel", []), ("memset", [0])])
    new = Graph.from_nodes([("kernel", []), ("kernel", [0])])
    verdict = predict_update(old, new, vendor="cuda")
    assert (verdict.result, verdict.error_node, verdict.error_from_node) == (
        "NODE_TYPE_CHANGED",
        1,
        None,
    )
    assert verdict.result is UpdateResult.NODE_TYPE_CHANGED
    assert (verdict.rules, predict_update(old, new, "HIP").rules) == ("CUDA 13.0", "HIP 7.2")
    with pytest.raises(GraphreelError, match="unknown vendor 'metal'"):
        predict_update(old, new, "metal")


def test_importing_the_package_loads_nothing():
    code = "import sys, graphreel; print([m for m in sys.modules if 'numpy' in m or 'reel.' in m])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"


def test_parameters_attributes_and_edge_data():
    assert predict_update(one("memset"), one("memset", height=4)).result == "PARAMETERS_CHANGED"
    assert (
        predict_update(one("memcpy"), one("memcpy", source_type="host")).result
        == "PARAMETERS_CHANGED"
    )
    urgent = one("kernel", attributes={"priority": -1})
    assert predict_update(one("kernel"), urgent).result == "SUCCESS"
    assert (
        predict_update(one("kernel"), urgent, flags="USE_NODE_PRIORITY").result
        == "ATTRIBUTES_CHANGED"
    )
    plain, early = (
        Graph.from_nodes([("kernel", []), ("kernel", [edge])]) for edge in (0, (0, "programmatic"))
    )
    assert predict_update(plain, early).error_from_node == 0
    assert predict_update(early, early, "hip").result == "SUCCESS"


EXTRA = {
    "fork_became_chain": [
        Graph.from_nodes([("kernel", []), ("kernel", [0]), ("kernel", [n])]) for n in (0, 1)
    ],
    "child_node_removed": [child(("kernel", []), ("kernel", [0])), child(("kernel", []))],
    "memset_2d_identical": [one("memset", height=4)] * 2,
    "memcpy_1d_to_3d": [one("memcpy"), one("memcpy", height=4)],
    "memcpy_3d_to_1d": [one("memcpy", height=4), one("memcpy")],
}


@pytest.mark.parametrize("row", table("update_extra_hip.tsv"), ids=lambda row: row["case"])
def test_the_hazards_of_hip(row):
    verdict = predict_update(*EXTRA[row["case"]], "hip", version="6.3")
    assert (verdict.result, str(verdict.error_node).replace("None", "-")) == (
        row["result"],
        row["error_node"],
    )
    assert bool(verdict.hazards) == (row["result"] == "SUCCESS")


def test_a_child_written_out_in_python():
    old, new = (child(("kernel", [], {"grid_x": size})) for size in (1, 2))
    assert [each.kind for each in predict_update(old, new, "hip").hazards] == ["child-kept"]
    assert predict_update(old, child(("kernel", [], {"grid_x": 1})), "hip").hazards == ()


def test_faults_that_the_driver_never_reached_are_named_too():
    p = Program()
    executable = p.instantiate(p.capture("a", "memset", "b"))
    p.update(executable, p.capture("a", ("memset", {"height": 2}), "c", "b"), "TOPOLOGY_CHANGED")
    assert [each.kind for each in explain_update(p.run(), p.row).reasons] == [
        "nodes-added",
        "fill-shape",
    ]


def test_the_line_tells_which_of_equal_kernels_is_new():
    p = Program()
    executable = p.instantiate(p.capture(*[("a", {"line": line}) for line in (1, 3, 4)]))
    p.update(
        executable, p.capture(*[("a", {"line": line}) for line in (1, 2, 3, 4)]), "TOPOLOGY_CHANGED"
    )
    assert reasons(p) == [["1 a node was added, at program.cu:2 (node 1)"]]


def test_the_recording_overrules_a_prediction():
    p = Program()
    executable = p.instantiate(p.capture("a"))
    graph = p.capture("b")
    p.update(executable, graph, "UNSUPPORTED_FUNCTION_CHANGE", error_node=p.nodes[graph][0])
    (update,) = json.loads("".join(json_chunks(p.run())))["updates"]
    assert (update["result"], update["predicted"]["cuda"]["result"]) == (
        "UNSUPPORTED_FUNCTION_CHANGE",
        "SUCCESS",
    )
    assert "kernel changed in node 0 (b)" in update["reasons"][0]
    assert "the rules of CUDA 13.0 predict SUCCESS, but CUDA 13.0 gave" in update["reasons"][1]


def test_what_accepted_updates_change():
    p = Program()
    graph = p.graph("a", "a 0", "memset 1")
    first, _, fill = p.nodes[graph]
    executable = p.instantiate(graph)
    p.update_node(executable, first, "a", scalar=2, grid_x=2)
    p.update_node(executable, first, "a", scalar=2, grid_x=2)
    p.call("enable_node", executable=executable, node=fill, enabled=0)
    p.update(executable, graph)
    p.call("set_node_attribute", node=first, attributes=attribute(LAUNCH_ATTRIBUTE["PRIORITY"], -1))
    p.update(executable, graph)
    changed = ["grid x changed in 1 a node", "argument 2 changed in 1 a node"]
    assert reasons(p) == [
        changed,
        [],
        ["1 memset node was disabled"],
        changed,
        ["attribute PRIORITY changed in 1 a node"],
    ]


def test_an_update_that_never_returned():
    p = Program("hip")
    old, new = p.graph(), p.graph()
    p.child(old, p.graph("a")), p.child(new, p.graph("a", "a 0"))
    p.update(p.instantiate(old), new, result=-1)
    text = "\n".join(text_lines(p.run()))
    assert "1 update unanswered: IN_FLIGHT" in text
    assert "HIP 6.3 usually crashes when a child graph has gained a node" in text
    (line,) = cite_predicted_crash(p.run(), p.row)
    assert line.detail.endswith("HIP 6.3 usually crashes when a child graph has gained a node")


def test_matching_a_long_chain_of_repeated_layers():
    def chain(kinds):
        return Graph.from_nodes(
            [(kind, [place - 1] if place else []) for place, kind in enumerate(kinds)]
        )

    layer = ["kernel", "kernel", "memcpy"]
    matching = match_graphs(chain(layer * 3000), chain([*layer, "memset"] * 3000))
    assert matching.added == list(range(3, 12000, 4))
    assert [each.kind for each in topology_differences(matching)] == ["nodes-added"]


def layers(program, count, edge_data):
    """Each layer is two kernels, with an edge between them that has this data."""
    graph, last = program.graph(), []
    for _ in range(count):
        first = program.add(graph, "a", last)
        last = [program.add(graph, "b", [first], edge_data=[edge_data])]
    return graph


def test_a_reason_that_holds_for_every_layer_is_one_line():
    p = Program()
    p.update(p.instantiate(layers(p, 12, 0x10001)), layers(p, 12, 0), "TOPOLOGY_CHANGED")
    found = explain_update(p.run(), p.row).reasons
    (first,) = (each for each in found if each.kind == "edge-data")
    assert "was programmatic (from port 1), and is now ordinary" in first.message
    assert first.message.endswith("the same for 11 more nodes (3, 5, 7 and 8 more)")
    assert len(first.nodes) == 24


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("void f<true, 256>(int)", "void f<true, 512>(int)", ("f<true, 256>", "f<true, 512>")),
        ("void f<1>(int)", "void g<2>(int)", ("f", "g")),
        ("f(int)", "f(float)", ("f […int…]", "f […float…]")),
        ("f(int)", "f(int)", ("f", "f of another module")),
        (
            f"void f<{'x, ' * 40}half, 8>(int)",
            f"void f<{'x, ' * 40}float, 8>(int)",
            ("f<…half…>", "f<…float…>"),
        ),
    ],
)
def test_two_kernels_never_get_the_same_name(old, new, expected):
    assert contrasting_names(Kernel(old), Kernel(new)) == expected


def test_a_changed_kernel_shows_the_template_arguments_that_differ():
    p = Program()
    old, new = p.graph(), p.graph()
    p.add(old, "void soft_max<true, 256>(float*, int)")
    p.add(new, "void soft_max<true, 512>(float*, int)")
    p.update(p.instantiate(old), new)
    assert "soft_max<true, 256> -> soft_max<true, 512>" in "\n".join(text_lines(p.run()))


def test_more_than_100_kinds_of_ignored_refusal_are_all_found():
    p = Program()
    for size in range(2, 105):
        executable = p.instantiate(p.graph("a"))
        p.update(executable, p.graph(*["a"] * size), "TOPOLOGY_CHANGED")
        p.launch(executable)
    assert sum(each.count for each in launches_after_refusals(p.run())) == 103


def test_reasons_and_changes_name_modules_ops_and_tensors():
    p, executable = named_program(layers=3)
    captured = [row for row in p.rows if row.get("scope")]

    def capture_again(steps):
        nodes = [(p.definitions.kernels[row["kernel"]].name, {"line": 9}) for row in steps]
        graph = p.capture(*[(name, {**values, "pointer": OUTPUT}) for name, values in nodes])
        for new, old in zip(p.rows[-1 - len(steps) :], steps, strict=False):
            new["scope"], new["tensors"] = old["scope"], old["tensors"]
        return graph

    p.update(executable, capture_again(captured))
    silu = p.kernel("activate")
    p.update(
        executable, capture_again([r for r in captured if r["kernel"] != silu]), "TOPOLOGY_CHANGED"
    )
    text = "\n".join(text_lines(p.run()))
    assert (
        "3 activate nodes were removed, at program.cu:9, aten::silu in model.layers.*.mlp (" in text
    )
    assert "argument 1 changed in 1 gemm node, at program.cu:9, aten::mm in head (" in text
    assert " in head.weight bf16[32, 64] -> " in text
