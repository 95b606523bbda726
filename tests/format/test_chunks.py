"""A large trace is read in chunks and worked on in batches. Here both are tiny."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphreel.analysis.checks.runner import check_run
from graphreel.errors import TraceError
from graphreel.format import chunks
from graphreel.format.calls import DTYPES, LISTS
from graphreel.format.reader import read_trace
from graphreel.model import arrays
from graphreel.model.run import Run
from graphreel.report.updates import json_chunks
from support.chunks import in_chunks
from support.running import TESTS, TRACES

MIX = TESTS / "recorded" / "update_mix.reel"
SMALL = [path for path in (TESTS / "recorded").rglob("*.reel") if path.stat().st_size < 30_000]


@pytest.fixture(scope="module")
def both(tmp_path_factory):
    whole = read_trace(MIX)
    return whole.calls, in_chunks(whole, tmp_path_factory.mktemp("chunks") / "run.reel").calls


@given(st.data(), st.sampled_from(sorted(DTYPES)), st.sampled_from([1, 300]))
def test_rows_of_chunks_equal_those_of_whole_columns(both, data, name, repeats):
    whole, parted = both
    rows = data.draw(st.lists(st.integers(0, len(whole) - 1), max_size=20))
    rows = np.array(rows * repeats, np.int32)
    if name in LISTS:
        found, wanted = parted.lists_at(name, rows), whole.lists(name).take(rows)
        assert found.offsets.tolist() == wanted.offsets.tolist()
        found, wanted = found.items, wanted.items
    else:
        found, wanted = parted.at(name, rows - 1), whole[name][rows - 1]
        singly = [parted.at(name, row) for row in rows[:20] - 1]
        assert [(type(each), each) for each in singly] == [(type(n), n) for n in wanted[:20]]
    assert (found.dtype, found.tolist()) == (wanted.dtype, wanted.tolist())


def test_a_chunk_is_checked_when_a_row_of_it_is_read(tmp_path):
    trace = read_trace(TRACES / "stale-pointer.reel")
    graphs = trace.calls["graph"].copy()
    graphs[-1] = len(trace.handles["graph"])
    trace.calls = trace.calls.replace(graph=graphs)
    calls = in_chunks(trace, tmp_path / "run.reel").calls
    assert calls.at("graph", 0) == 0
    with pytest.raises(TraceError, match="'graph' holds a value out of range"):
        calls.at("graph", len(calls) - 1)


def reports(trace):
    run = Run(trace)
    return check_run(run), "".join(json_chunks(run))


def test_reports_do_not_depend_on_chunks_or_batches(tmp_path, monkeypatch):
    paths = [*sorted(SMALL)[::3], TRACES / "stale-pointer.reel"]
    wanted = [reports(read_trace(path)) for path in paths]
    assert sum(len(report.findings) for report, _ in wanted) > 10
    monkeypatch.setattr(arrays, "BATCH", 5)
    monkeypatch.setattr(chunks, "CACHE_BYTES", 20_000)
    for number, path in enumerate(paths):
        parted = in_chunks(read_trace(path), tmp_path / f"{number}.reel")
        assert reports(parted) == wanted[number], path
