import os
import shutil
import socket

import msgpack
import pytest

from graphreel.analysis.checks.runner import check_run
from graphreel.format.container import Sections, map_file
from graphreel.format.reader import read_trace
from graphreel.format.records import Frame, ReplayOrigin
from graphreel.format.replayed import MemoryComparison, MemoryDifference, Replayed, RuntimeFailure
from graphreel.format.scrubbing import for_sharing
from graphreel.format.writer import write_trace
from graphreel.model.run import Run
from support.fake import PROGRAMS, build_driver, build_program, record
from support.graphs import Program
from support.replaying import sample
from support.running import TRACES, graphreel, graphreel_json


def decompressed(path):
    sections = Sections(path, map_file(path))
    return path.read_bytes() + b"".join(
        bytes(sections.read(label)) for label in sections.labels if label != "end"
    )


def test_the_sample_is_small_and_keeps_its_errors(tmp_path):
    done = graphreel("trim", "--share", TRACES / "stale-pointer.reel", cwd=tmp_path)
    shared = tmp_path / "stale-pointer-shared.reel"
    assert shared.stat().st_size < 200_000
    assert (
        graphreel("check", shared).stdout
        == graphreel("check", TRACES / "stale-pointer.reel").stdout
    )
    for remaining in "vectorized_elementwise_kernel", "torch_faults.py", "NVIDIA H", "CUDA 1":
        assert remaining in done.stdout


def test_no_planted_secret_is_left_in_a_real_recording(tmp_path):
    folder = tmp_path / "home of SECRET_USER" / "SECRET_PROJECT"
    shutil.copytree(PROGRAMS, folder)
    source = folder / "cases.c"
    source.write_text(source.read_text().replace(";\n", "; /* SECRET_SOURCE */\n"))
    program = build_program(source, build_driver(folder))
    environment = {"API_TOKEN": "SECRET_TOKEN", "CUDA_MODULE_LOADING": "LAZY"}
    options = {"options": ["--memory"], "cwd": folder, "env": os.environ | environment}
    _, trace = record(folder, program, "memory", "--key=SECRET_ARGUMENT", **options)
    planted = [b"SECRET_USER", b"SECRET_PROJECT", b"SECRET_SOURCE", b"SECRET_ARGUMENT"]
    planted += [b"secret code", b"\7" * 64, b"\xa4host" + msgpack.packb(socket.gethostname())]
    before = decompressed(trace.path)
    assert [secret for secret in planted if secret not in before] == []
    left = graphreel_json("trim", "--share", trace.path, "-o", tmp_path / "out.reel")["remains"]
    after = decompressed(tmp_path / "out.reel")
    assert [secret for secret in (*planted, b"SECRET") if secret in after] == []
    assert left["variables"]["CUDA_MODULE_LOADING"] == "LAZY" and "cases.c" in left["files"]


def test_no_secret_is_left_in_notes_marks_hashes_or_a_replays_account(tmp_path):
    program = Program()
    header = program.header
    header.host, header.origin = "SECRET", ReplayOrigin("SECRET-rank0.reel")
    header.environment = {"TOKEN": "SECRET", "PYTORCH_ALLOC_CONF": "a:/SECRET/x"}
    header.notes, header.stopped = ["cannot read /home/A SECRET/b SECRET"], "SECRET/run is full"
    program.call("push_range", text=b"request of SECRET")
    program.call("get_global", text=b"SECRET")
    program.call("memcpy", source_hashes=[4096, 4, 0x1122334455667788])
    program.definitions.frames.append(Frame("run<(lambda at /SECRET x/a.cu:3:4)>", "/SECRET/a.cu"))
    program.definitions.stacks.append((len(program.definitions.frames) - 1,))
    windows = Frame(
        "run<(lambda at C:\\SECRET x\\b.cu:3:4)>", "C:\\SECRET x\\b.cu", 3, module="D:\\SECRET\\b"
    )
    program.definitions.frames.append(windows)
    program.definitions.stacks.append((len(program.definitions.frames) - 1,))
    header.notes.append("cannot read \\\\SECRET\\share\\b.cu")
    memory = MemoryComparison(1, 8, [MemoryDifference(0, 8, "SECRET", 6, 0, b"SECRET", b"SECRET")])
    program.blobs |= Replayed(
        comparisons=[memory], faults=[RuntimeFailure(1, "crash", "in /SECRET/a.so")]
    ).as_blobs()
    program.blobs["from a later release"] = b"SECRET"
    write_trace(for_sharing(program.build()), tmp_path / "out.reel")
    assert b"SECRET" not in decompressed(tmp_path / "out.reel")
    assert read_trace(tmp_path / "out.reel").calls.value("source_hashes", 2) == [4096, 4, 1]


@pytest.mark.parametrize(
    "name", ["staging_overwritten", "learning_rate_frozen", "shared_pool_out_of_order"]
)
def test_findings_stay(name):
    before, after = (
        check_run(Run(each)).findings for each in (sample(name), for_sharing(sample(name)))
    )
    assert before and [(f.code, f.calls) for f in before] == [(f.code, f.calls) for f in after]
