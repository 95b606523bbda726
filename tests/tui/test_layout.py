"""The pure parts: lanes, repeats, outlines and alignment."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphreel.errors import GraphreelError
from graphreel.format.ragged import Ragged
from graphreel.tui.drawing import draw
from graphreel.tui.layout.alignment import interleaved
from graphreel.tui.layout.lanes import Lanes, cells, drawing_order
from graphreel.tui.layout.outline import GraphOutline, GraphTree
from graphreel.tui.layout.repeats import find_repeats
from graphreel.tui.layout.search import typed_row
from graphreel.tui.lines import line, text_of, width_of, wrapped
from graphreel.tui.rows.graph import GraphRows
from support.graphs import Program

UP, DOWN, JOINS = "│╰╯┴├┤┼", "│├┤┼╭╮", "╰╯┴├┤┼╭╮"


def read_edges(lines):
    """The edges between rows as a person reads them, by the rules in the help."""
    edges, lanes = set(), {}
    for row, text in enumerate(lines):
        at = next(place for place, sign in enumerate(text) if sign in "●┋")
        is_arrow = {-1: text[at - 1 : at] == "◂", 1: text[at + 1] == "▸"}
        below = {
            place: lanes[place] for place, sign in enumerate(text) if sign in DOWN and sign in UP
        }
        for place, sources in lanes.items():
            # A lane goes on, or it hung from a node and has nothing below it.
            assert text[place] in UP + "●┋" or lines[row - 1][place] in "●┋", lines
            edges |= {(source, row) for source in sources if place == at}
        for way in -1, 1:
            place = at
            while place + way >= 0 and text[place + way] != " ":
                place += 2 * way
                if text[place] in JOINS and is_arrow[way]:
                    below[place] = below.get(place, set()) | {row}
                elif text[place] in JOINS:
                    edges |= {(source, row) for source in lanes[place]}
        lanes = below if any(is_arrow.values()) else below | {at: {row}}
    return edges


@st.composite
def dependency_lists(draw):
    """Chains, scattered edges, and layers that all wait for the same nodes."""
    lists = []
    for _ in range(draw(st.integers(1, 8))):
        count, before = draw(st.integers(1, 6)), len(lists)
        earlier = (
            st.lists(st.integers(0, before - 1), max_size=4, unique=True) if before else st.just([])
        )
        style = draw(st.sampled_from(["chain", "scattered", "layer", "barrier"]))
        shared = draw(earlier) if style == "layer" else list(range(max(before - 5, 0), before))
        for _ in range(count):
            chained = [len(lists) - 1] * bool(lists)
            lists.append({"chain": chained, "scattered": draw(earlier)}.get(style, shared))
    return lists


def built(lists, order):
    program = Program()
    graph = program.graph(*["kernel"] * len(lists))
    nodes = [program.nodes[graph][each] for each in order]
    pairs = [(nodes[source], nodes[target]) for target, own in enumerate(lists) for source in own]
    program.call(
        "add_edges",
        graph=graph,
        dependencies=[a for a, _ in pairs],
        dependents=[b for _, b in pairs],
    )
    run = program.run()
    return run, run.graph(graph)


@settings(max_examples=150)
@given(dependency_lists(), st.randoms(use_true_random=False), st.booleans())
def test_the_drawn_edges_are_exactly_the_graphs(lists, random, is_open):
    order = list(range(len(lists)))
    if random.random() < 0.3:
        random.shuffle(order)
    run, graph = built(lists, order)
    drawing = draw(run, graph, {})
    drawing = drawing.with_open(drawing.tree.all_folds()) if is_open else drawing
    rows = GraphRows(drawing)
    rows.fit(1000, 0)
    lines = [text_of(rows.line(y))[: 2 * drawing.outline.width] + "  " for y in range(len(rows))]
    row_of = [drawing.outline.index_of(position) for position in order]
    edges = {(row_of[source], row_of[target]) for target, own in enumerate(lists) for source in own}
    assert read_edges(lines) == {(a, b) for a, b in edges if a != b}, "\n".join(lines)
    assert len(rows) == len(lists) or not is_open


def picture(lists):
    dependencies = Ragged.from_lists(lists, np.int64)
    lanes = Lanes(len(lists), dependencies.items, dependencies.owners)
    rows = (cells(lanes[row], range(lanes.width)) for row in range(len(lists)))
    return ["".join((sign or "●") + gap for sign, gap in row).rstrip() for row in rows]


def test_a_fork_and_join_looks_like_gits():
    assert picture([[], [0], [0], [1, 2], [3]]) == ["●", "├─●", "● │", "●─╯", "●"]


def test_a_wide_fan_and_repeated_barriers_take_few_lanes():
    fan = [[], *[[0]] * 1000, list(range(1, 1001))]
    barriers = [
        list(range(max(start - 8, 0), start)) for start in range(0, 400, 8) for _ in range(8)
    ]
    assert max(map(len, picture(fan))) == 5
    assert max(map(len, picture(barriers))) <= 7


def test_branches_are_drawn_one_after_another():
    order = drawing_order(Ragged.from_lists([[], [0], [0], [1], [2], [3, 4]], np.int64))
    assert order.tolist() == [0, 1, 3, 2, 4, 5]


def test_a_cycle_is_drawn_with_its_closing_edge_named():
    run, graph = built([[2], [0], [1]], range(3))
    rows = GraphRows(draw(run, graph, {}))
    assert "↺ cycle: waits for 2" in text_of(rows.line(0))


def chain_repeats(keys):
    chain = Ragged.from_lists([[each - 1] * bool(each) for each in range(len(keys))], np.int64)
    return find_repeats(np.array([ord(each) for each in keys]), chain)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("xy" + "abacadaa" * 12 + "z", [(2, 8, 12)]),
        ("abc" * 12, [(0, 3, 12)]),
        ("x" + "ab" * 5 + "y" + "cde" * 4, [(1, 2, 5), (12, 3, 4)]),
        ("abcdefghijklmnop", []),
        ("xaabbccy", []),
    ],
)
def test_repeats_are_found(keys, expected):
    assert [repeat[:3] for repeat in chain_repeats(keys)] == expected


def test_repeats_nest():
    (outer,) = chain_repeats("s" + ("a" + "b" * 6 + "c") * 5)
    assert outer[:3] == (1, 8, 5)
    assert [each[:3] for each in outer.inner] == [(2, 1, 6)]


def test_a_round_with_another_edge_is_no_repeat():
    lists = [[each - 1] * bool(each) for each in range(40)]
    lists[21] = [18]
    repeats = find_repeats(np.arange(40) % 4, Ragged.from_lists(lists, np.int64))
    assert repeats and not any(each.start < 21 < each.stop for each in repeats)


@given(dependency_lists(), st.integers(2, 5))
def test_each_node_of_an_open_outline_has_one_row(lists, copies):
    program = Program()
    inner = program.graph(*(" ".join(map(str, ["kernel", *own])) for own in lists))
    outer = program.graph()
    for _ in range(copies):
        program.child(outer, inner, program.nodes[outer][-1:])
    tree = GraphTree(program.run().graph(outer))
    outline, slots = GraphOutline(tree, tree.all_folds()), range(copies * (len(lists) + 1))
    assert [outline[outline.index_of(slot)].slot for slot in slots] == list(slots)
    assert len(outline) == len(slots) + copies
    for slot in slots[::7]:
        least = GraphOutline(tree, frozenset(tree.folds_over(slot)))
        spot = least[least.index_of(slot)]
        assert spot.slot == slot and not spot.repeat


def test_calls_of_one_side_lie_between_the_pairs():
    left, right = interleaved((5, 6), np.array([0, 2]), np.array([1, 4]))
    assert list(zip(left, right, strict=True)) == [
        (-1, 0),
        (0, 1),
        (1, 2),
        (-1, 3),
        (2, 4),
        (3, 5),
        (4, -1),
    ]


@given(st.text(), st.integers(4, 30))
def test_wrapping_keeps_the_words_and_the_width(text, width):
    spans = line(text)
    lines = list(wrapped(spans, width))
    assert "".join(text_of(line(*lines)).split()) == "".join(text_of(spans).split())
    assert all(width_of(each) <= width for each in lines)


def test_a_time_of_day_finds_its_call_past_midnight():
    program = Program()
    program.header.started = (20 * 86400 - 2) * 10**9
    for second in range(5):
        program.call("synchronize_stream", start=second * 10**9, number=1000 * second + 1)
    trace = program.build()
    typed = "23:59:59", "23:59:58.5", "0:00", "00:00:02", "1970-01-21 00:00:01", "2,001", "call 2"
    assert [typed_row(trace, each) for each in typed] == [1, 1, 2, 4, 3, 2, 1]
    assert typed_row(trace, "1.5s") == 2
    for wrong, why in (
        ("12:00", "calls run from"),
        ("25:00", "neither"),
        ("5000", "last call"),
        ("x", "neither"),
    ):
        with pytest.raises(GraphreelError, match=why):
            typed_row(trace, wrong)
