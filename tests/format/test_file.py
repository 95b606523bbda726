import io

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphreel.errors import GraphreelError, TraceError
from graphreel.format import writer
from graphreel.format.calls import IN_FLIGHT
from graphreel.format.columns import decode_array, encode_array
from graphreel.format.container import MAGIC
from graphreel.format.header import read_header
from graphreel.format.reader import read_trace
from graphreel.format.user_lines import RULES_VERSION
from graphreel.format.writer import write_trace
from support.building import TraceBuilder


def sample(launches=10):
    made = TraceBuilder()
    stream, kernel = made.new("stream"), made.kernel("add")
    made.call("create_stream", stream=stream, priority=-1, line=3)
    for step in range(launches):
        made.call("launch_kernel", stream=stream, kernel=kernel, arguments=bytes([step] * 12))
    made.call("free", address=(1 << 64) - 1, result=IN_FLIGHT)
    made.blobs = {"image/1": b"code", "image/2": b"code", "pages/0": bytes(1 << 16)}
    trace = made.build()
    trace.header.user_code_rules = RULES_VERSION
    return trace


def every_call(trace):
    return [trace.calls.call(row) for row in range(len(trace.calls))]


@pytest.fixture
def written(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "CHUNK_ROWS", 4)
    write_trace(sample(), tmp_path / "run.reel")
    return tmp_path / "run.reel"


def test_a_trace_reads_back_as_it_was_written(written):
    trace, original = read_trace(written), sample()
    assert every_call(trace) == every_call(original)
    assert (trace.header, trace.definitions) == (original.header, original.definitions)
    assert dict(trace.blobs) == original.blobs
    assert trace.handles["stream"].tolist() == original.handles["stream"].tolist()
    assert trace.source(0).place == "program.cu:3"


def test_a_trace_without_calls_reads_back(tmp_path):
    write_trace(TraceBuilder().build(), tmp_path / "run.reel")
    calls = read_trace(tmp_path / "run.reel").calls
    assert len(calls) == len(calls["stream"]) == len(calls.lists("dependencies")) == 0


def test_stock_msgpack_walks_every_byte(written):
    unpacker = msgpack.Unpacker(io.BytesIO(written.read_bytes()))
    start, *sections = unpacker
    assert start == ["graphreel", 1]
    assert unpacker.tell() == written.stat().st_size
    labels = [label for label, _, _ in sections]
    assert (labels[0], labels[-1]) == ("header", "end")
    assert "blob/image/1" in labels and "blob/image/2" not in labels


def test_a_trace_is_private_and_overwrites_nothing(written):
    assert written.stat().st_mode & 0o777 == 0o600
    with pytest.raises(GraphreelError, match="exists"):
        write_trace(sample(1), written)
    assert len(read_trace(written).calls) == 12


@pytest.mark.parametrize("harm", ["cut", "flip"])
def test_the_calls_before_damage_stay_readable(written, harm):
    data = bytearray(written.read_bytes())
    place = data.index(b"calls/2/start") + 30
    data[place] ^= 1
    written.write_bytes(data[:place] if harm == "cut" else data)
    trace = read_trace(written)
    assert every_call(trace) == every_call(sample())[:8]
    assert not trace.header.complete
    assert trace.header.totals.calls == 8


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"", "is empty"), (b"hello\n", "not a graphreel trace"), (MAGIC + b"\x07", "version 7")],
)
@pytest.mark.parametrize("read", [read_trace, read_header])
def test_other_files_are_refused_by_cause(tmp_path, read, content, message):
    (tmp_path / "x.reel").write_bytes(content)
    with pytest.raises(TraceError, match=message):
        read(tmp_path / "x.reel")


def test_a_name_that_the_trace_does_not_define_is_refused(tmp_path):
    made = TraceBuilder()
    made.call("destroy_stream", stream=7)
    write_trace(made.build(), tmp_path / "x.reel")
    with pytest.raises(TraceError, match="'stream' holds a value out of range"):
        read_trace(tmp_path / "x.reel").calls["stream"]


@given(st.lists(st.integers(-(1 << 62), (1 << 62) - 1), min_size=1), st.booleans())
def test_columns_survive_encoding(values, rising):
    out = np.zeros(len(values), "<i8")
    decode_array(encode_array(np.array(values, "<i8"), rising), out, rising)
    assert out.tolist() == values


@pytest.mark.parametrize("section", ["header", "layout", "definitions", "handles/stream"])
@pytest.mark.parametrize("read", [read_trace, read_header])
def test_a_file_that_is_cut_before_its_calls_says_so(written, read, section):
    data = written.read_bytes()
    written.write_bytes(data[: data.index(section.encode() + b"\xcf") + 20])
    with pytest.raises(TraceError, match=f"is cut off before the end of its section '{section}'"):
        read(written)


def test_many_blobs_keep_their_order_and_bytes_while_the_disk_takes_them(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "_FLUSHED_AT_ONCE", 10_000)
    trace, random = sample(), np.random.default_rng(0)
    trace.blobs = {f"pages/{number}": random.bytes(6000) for number in range(50)}
    write_trace(trace, tmp_path / "run.reel")
    assert list(read_trace(tmp_path / "run.reel").blobs.items()) == list(trace.blobs.items())
