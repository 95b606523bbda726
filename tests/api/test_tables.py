import re
import subprocess
import sys

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphreel
from graphreel.analysis.tables import TABLES
from graphreel.model.facts import ALLOCATION_FACTS, CALL_FACTS, NODE_FACTS
from support.graphs import BUFFER, Program
from support.running import TESTS, TRACES, table

RECORDINGS = [
    *sorted(TRACES.glob("*.reel")),
    *sorted((TESTS / "recorded").glob("update_faults/c*.reel")),
]


def types(frame):
    return [(name, dtype.name) for name, dtype in frame.dtypes.items()]


def test_importing_loads_nothing_and_checking_needs_no_pandas():
    script = f"""
import sys, graphreel
assert [name for name in sys.modules if name.startswith(("graphreel.", "numpy"))] == []
assert not graphreel.check({str(TRACES / "stale-pointer.reel")!r}).passed
assert "pandas" not in sys.modules
assert all(getattr(graphreel, name) for name in graphreel.__all__)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_tables_have_fixed_types_and_their_keys_join(path):
    trace, empty = graphreel.open(path), graphreel.open(Program().build())
    totals = trace.header.totals
    assert (len(trace.calls), len(trace.updates)) == (totals.calls, totals.updates)
    assert trace.calls["failed"].sum() == totals.failed
    assert trace.updates["refused"].sum() == totals.refused_updates
    assert trace.calls["call"].is_unique and trace.nodes["node"].is_unique
    for name in TABLES:
        frame = getattr(trace, name)
        assert types(frame) == types(getattr(empty, name))
        assert "object" not in dict(types(frame)).values()
        for key in (each for each in frame if each.endswith("call")):
            assert frame[key].dropna().isin(trace.calls["call"]).all()
    for end in "source", "target":
        joined = trace.edges.merge(trace.nodes, left_on=[end, "graph"], right_on=["node", "graph"])
        assert len(joined) == len(trace.edges)


def test_updates_agree_with_the_measured_table():
    updates = graphreel.open(TRACES / "update-cases.reel").updates
    measured = [row["result"] for row in table("update_cases.tsv")]
    assert list(updates["verdict"]) == list(updates["predicted_cuda"]) == measured


def test_rows_say_what_the_program_did():
    program = Program()
    program.call("allocate", address=BUFFER, size=8192, device=1, line=3)
    program.call("allocate_block", address=BUFFER + 512, size=512, device=1, line=4)
    graph = program.graph("scale", "memset 0")
    clone = program.clone(graph)
    executable = program.instantiate(graph)
    first = program.launch(executable, line=9)
    update = program.update(executable, clone)
    second = program.launch(executable, result="INVALID_VALUE")
    freed = program.call("free_block", address=BUFFER + 512, size=512)
    trace = graphreel.open(program.build())

    def rows(frame, columns):
        own = frame[columns.split()].astype(object)
        return own.where(own.notna(), None).to_numpy().tolist()

    assert rows(trace.nodes, "graph number kind kernel size copy_of") == [
        [graph, 0, "kernel", "scale", None, None],
        [graph, 1, "memset", None, 256, None],
        [clone, 0, "kernel", "scale", None, 1],
        [clone, 1, "memset", None, 256, 2],
    ]
    assert rows(trace.launches, "call graph changed_call result line") == [
        [first + 1, graph, first, "SUCCESS", 9],
        [second + 1, clone, update + 1, "INVALID_VALUE", None],
    ]
    assert rows(trace.allocations, "kind size device freed_call segment_call line") == [
        ["device", 8192, 1, None, None, 3],
        ["block", 512, 1, freed + 1, 1, 4],
    ]
    assert trace.stack(first + 1)[0].place == "program.cu:9"


def test_changing_a_table_leaves_the_trace_alone():
    trace = graphreel.open(TRACES / "stale-pointer.reel")
    before = graphreel.check(trace)
    for name in TABLES:
        frame = getattr(trace, name)
        for column in frame.select_dtypes("integer", exclude="timedelta"):
            frame.loc[:, column] = 0
    assert trace.calls is trace.calls and graphreel.check(trace) == before


STEPS = st.tuples(
    st.sampled_from(["push", "pop", "start", "end", "work"]), *[st.integers(0, 2)] * 2
)


@given(st.lists(STEPS, max_size=60))
def test_ranges_label_calls_as_a_walk_through_them_would(steps):
    program, stacks, started, expected = Program(), {}, {}, {}
    for row, (step, thread, key) in enumerate(steps):
        stack, text = stacks.setdefault((thread, key), []), f"range {row}".encode()
        if step == "push":
            stack.append(program.call("push_range", thread=thread, flags=key, text=text))
        elif step == "pop":
            program.call("pop_range", thread=thread, flags=key)
            del stack[-1:]
        elif step == "start":
            program.call("start_range", thread=thread, value=key, text=text)
            started.setdefault(key, []).append(row)
        elif step == "end":
            program.call("end_range", thread=thread, value=key)
            started.pop(key, None)
        else:
            program.call("synchronize_device", thread=thread)
            lists = [*started.values(), *(own for at, own in stacks.items() if at[0] == thread)]
            inside = max((begin for each in lists for begin in each), default=None)
            expected[row] = None if inside is None else f"range {inside}"
    labels = graphreel.open(program.build()).calls["range"]
    assert {row: None if pd.isna(labels[row]) else labels[row] for row in expected} == expected


def test_ranges_label_nodes_and_know_their_parents():
    program = Program()
    program.call("start_range", text=b"step", value=7)
    program.call("push_range", text=b"attention \xff")
    program.capture("scale")
    program.call("pop_range")
    program.capture("store")
    trace = graphreel.open(program.build())
    assert list(trace.nodes["range"]) == ["attention \ufffd", "step"]
    assert trace.ranges["parent_call"].tolist() == [pd.NA, 1]
    assert trace.ranges["end_call"].tolist() == [pd.NA, 6]
    assert trace.ranges["duration"].isna().tolist() == [True, False]


def test_diff_and_replay_take_paths_or_open_traces():
    trace = graphreel.open(str(TRACES / "update-effects.reel"))
    assert graphreel.diff(trace, TRACES / "update-effects.reel").divergences == []
    replay = graphreel.replay_trace(trace, "hip", device="soft")
    assert replay.diff.divergences == graphreel.diff(trace, replay.trace).divergences != []
    assert list(graphreel.open(replay.trace).calls["call"]) == list(trace.calls["call"])
    with pytest.raises(graphreel.GraphreelError, match="cannot replay on 'rocm'"):
        graphreel.replay_trace(trace, "rocm")
    with pytest.raises(graphreel.GraphreelError, match="No such file"):
        graphreel.open("nowhere.reel")


def test_the_docs_name_every_column():
    lines = (TESTS.parent / "docs" / "python.md").read_text().splitlines()
    trace, common = graphreel.open(Program().build()), "file line function range range_call"
    facts = {"calls": CALL_FACTS, "nodes": NODE_FACTS, "allocations": ALLOCATION_FACTS}
    assert all(f"| `{fact}` |" in "".join(lines) for each in facts.values() for fact in each)
    for name in TABLES:
        (row,) = (line for line in lines if line.startswith(f"| `{name}` |"))
        listed = re.findall(r"`(\w+)`", row.split("|")[3])
        assert list(getattr(trace, name)) in (
            listed,
            [*listed, *common.split(), *facts.get(name, ())],
        )
