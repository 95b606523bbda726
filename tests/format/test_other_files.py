"""Files that are not a plain trace, and traces that change while they are open."""

import bz2
import gzip
import io
import lzma
import shutil
import tarfile
import zipfile

import pytest
import zstandard

import graphreel
from graphreel.errors import TraceError
from graphreel.format.header import read_header
from graphreel.format.reader import read_trace
from support.jobs import write_job
from support.running import TESTS, TRACES

STALE = TRACES / "stale-pointer.reel"


def zipped(content):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("run.reel", content)
    return file.getvalue()


def tarred(_):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        archive.add(STALE, "run.reel")
    return file.getvalue()


CHANGES = {
    "gzip -dc": gzip.compress,
    "bzip2 -dc": bz2.compress,
    "xz -dc": lzma.compress,
    "zstd -dc": zstandard.compress,
    "unzip": zipped,
    "tar xf": tarred,
    "git lfs pull": lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\n",
    "web page": lambda _: b"\n<!DOCTYPE html>\n<html>",
    "as if it were text": lambda content: content.decode(errors="replace").encode(),
    "binary mode": lambda content: content.decode("latin-1").encode("utf-16"),
}


@pytest.mark.parametrize("read", [read_trace, read_header])
@pytest.mark.parametrize("words", CHANGES)
def test_the_message_names_what_the_file_is(tmp_path, words, read):
    (tmp_path / "run.reel").write_bytes(CHANGES[words](STALE.read_bytes()))
    with pytest.raises(TraceError, match=words):
        read(tmp_path / "run.reel")


def test_a_compressed_trace_in_a_job_is_named_until_it_is_unpacked(tmp_path):
    path = write_job(tmp_path / "job") / "node1-rank3.reel"
    path.with_suffix(".reel.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert graphreel.open_job(path.parent).problems == []
    path.unlink()
    (problem,) = graphreel.open_job(path.parent).problems
    assert problem.ranks == (3,) and "gzip" in problem.message


def test_an_open_trace_keeps_its_calls_when_its_file_is_overwritten(tmp_path):
    trace = graphreel.open(path := shutil.copy(TRACES / "gpt2-decode.reel", tmp_path))
    shutil.copyfile(STALE, path)
    assert trace.nodes.equals(graphreel.open(TRACES / "gpt2-decode.reel").nodes)


def test_memory_of_an_overwritten_trace_is_an_error_that_names_the_cause(tmp_path):
    path = tmp_path / "run.reel"
    shutil.copyfile(TESTS / "recorded" / "values" / "pipeline.reel", path)
    trace = read_trace(path)
    path.write_bytes(b"")
    with pytest.raises(TraceError, match="overwritten while it was open"):
        dict(trace.blobs)
