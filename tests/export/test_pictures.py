import html
import re
from xml.etree import ElementTree

import mermaidx
import pygraphviz
import pytest

from graphreel.analysis.trimming.reduce_targets import find_refusal
from graphreel.errors import GraphreelError
from graphreel.model.run import Run
from graphreel.report.export import dot
from graphreel.report.export.drawing import graph_diagram, update_diagram
from graphreel.report.export.mermaid import mermaid_text
from graphreel.text import plain
from support.graphs import Program
from support.hostile import NAMES, hostile_trace
from support.replaying import sample
from support.running import TRACES, table

SVG = "{http://www.w3.org/2000/svg}"


@pytest.fixture(scope="module")
def cases():
    run = Run(sample("update-cases"))
    rows = zip(table("update_cases.tsv"), run.calls.rows("update_graph").tolist(), strict=True)
    return {case["case"]: update_diagram(run, row) for case, row in rows}


def states(diagram):
    boxes = [(box.lines[0], box.state) for box in diagram.boxes if box.state != "same"]
    return boxes, [arrow.state for arrow in diagram.arrows if arrow.state != "same"]


def test_graphviz_reads_a_real_graph_with_all_its_nodes_and_edges(export):
    graph = Run(sample("decode-update")).graph(2)
    read = pygraphviz.AGraph(export(TRACES / "decode-update.reel", "g.dot", "--graph", 2))
    assert (len(read.nodes()), len(read.edges())) == (len(graph), len(graph.edge_data))
    assert "embed" in read.nodes()[1].attr["label"]


def test_each_difference_is_marked_for_what_it_is(cases):
    assert states(cases["identical"]) == ([], [])
    assert states(cases["chain_node_added"]) == ([("node 2 (add)", "added")], ["added"])
    assert states(cases["chain_node_removed"]) == ([("node 2 (add)", "removed")], ["removed"])
    assert states(cases["edge_moved"]) == ([], ["added", "removed"])
    assert states(cases["edge_made_programmatic"]) == ([], ["changed"])
    assert states(cases["child_node_added"]) == ([("node 1 (add)", "added")], ["added"])
    assert "argument 2: 1 → 2" in cases["kernel_scalar"].boxes[0].lines
    assert "cooperative changed" in cases["kernel_cooperative"].boxes[0].lines
    (blamed,) = (box for box in cases["kernel_became_memset"].boxes if box.is_blamed)
    assert blamed.lines[0] == "node 1 (memset)" and "was kernel" in blamed.lines


def test_graphviz_reads_every_case(cases):
    for diagram in cases.values():
        read = pygraphviz.AGraph(string=dot.dot_text(diagram))
        assert (len(read.nodes()), len(read.edges())) == (len(diagram.boxes), len(diagram.arrows))


def test_a_large_difference_folds_what_is_the_same():
    run = Run(sample("decode-update"))
    boxes = update_diagram(run, find_refusal(run)).boxes
    assert len(boxes) < 8 and {"removed", "folded"} <= {box.state for box in boxes}


def test_names_stay_text_in_svg(export, hostile):
    svg = ElementTree.parse(export(hostile, "g.svg", "--update", "refused"))
    nodes = [each for each in svg.iter(f"{SVG}g") if each.get("class") == "node"]
    texts = {text.text for node in nodes for text in node.iter(f"{SVG}text")}
    assert len(nodes) == len(NAMES) + 1
    assert {plain(f"{name}:7".rpartition("/")[2]) for name in NAMES} <= texts


def test_mermaid_draws_names_as_text_and_inner_graphs(cases):
    svg = mermaidx.render(mermaid_text(graph_diagram(Run(hostile_trace()), 1))).svg()
    text = html.unescape(re.sub("<[^>]*>|\u200b", "", svg))
    assert "<img" not in svg and len(re.findall(r"node\s*\d+\s*\(", text)) == len(NAMES)
    for name in NAMES:
        assert plain(f"{name}:7".rpartition("/")[2]) in text
    for case in "conditional_body_node_added", "edge_made_programmatic", "child_flattened":
        svg = mermaidx.render(mermaid_text(cases[case])).svg()
        assert svg.count('class="node ') == len(cases[case].boxes) + 1


def test_a_graph_past_the_limit_is_refused_before_it_is_laid_out(monkeypatch):
    program = Program()
    program.graph("a", "b 0", "c 1")
    monkeypatch.setattr(dot, "MAX_LAID_OUT", 4)
    with pytest.raises(GraphreelError, match="5 nodes and edges"):
        dot.svg_text(graph_diagram(program.run()))
