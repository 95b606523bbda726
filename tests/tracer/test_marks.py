"""What libraries above the driver tell the recorder."""

import os
import subprocess

import pytest

from graphreel.tracer.environment import find_recorder
from graphreel.tracer.source_lines import resolve_sources
from support.fake import PROGRAMS, build_program, calls_of, compile_c, line_with, run_under_shim

ANNOTATIONS = "push_range", "pop_range", "start_range", "end_range", "mark"


def test_ranges_and_marks_of_every_library_are_recorded(tmp_path):
    source = PROGRAMS / "annotated.c"
    roctx = compile_c(PROGRAMS / "fake_roctx.c", tmp_path / "libroctx64.so", "-shared", "-fPIC")
    program = compile_c(source, tmp_path / "annotated", roctx, "-ldl")
    injected = {**os.environ, "NVTX_INJECTION64_PATH": str(find_recorder())}
    done, (trace,) = run_under_shim(tmp_path, program, env=injected)
    assert done.stdout == subprocess.check_output([program], text=True) == "-2 -2 1 11 12\n"
    calls = calls_of(trace, *ANNOTATIONS)
    assert [(c.operation.name, c.values.get("text", b"").decode()) for c in calls] == [
        *(("push_range", "step"), ("mark", "größe")),
        *(("push_range", "registered"), ("pop_range", ""), ("push_range", ""), ("pop_range", "")),
        *(("start_range", "registered"), ("end_range", ""), ("pop_range", "")),
        *(("push_range", "amd"), ("mark", "here")),
        *(("start_range", "long"), ("end_range", ""), ("pop_range", "")),
        *(("start_range", "test"), ("end_range", "")),
    ]
    assert calls[0]["flags"] == calls[8]["flags"] != calls[2]["flags"] == calls[3]["flags"]
    started, ended = ([c["value"] for c in calls_of(trace, each)] for each in ANNOTATIONS[2:4])
    assert started == ended and len(set(started)) == 3
    assert line_with(source, "in a domain") in [f.line for f in resolve_sources(trace).stack(2)]


@pytest.mark.parametrize("variant", ["KNOWN", "OTHER_LAYOUT", "OTHER_METHODS"])
def test_pinned_blocks_are_recorded_only_from_a_layout_that_is_known(tmp_path, driver, variant):
    source, options = PROGRAMS / "fake_torch.cpp", (f"-D{variant}", "-lstdc++")
    library = compile_c(source, tmp_path / "libtorch.so", "-shared", "-fPIC", "-DLIBRARY", *options)
    program = build_program(source, driver, library, *options, name=f"torch_{variant}")
    done, (trace,) = run_under_shim(tmp_path, program)
    assert done.stdout == "too large 2 15 1\n"
    memory = calls_of(trace, "allocate_pinned")[0]["address"]
    blocks = [(memory, 100, -1), (memory, 200, -1)] if variant == "KNOWN" else []
    for operation in "allocate_block", "free_block":
        seen = [(c["address"], c["size"], c["device"]) for c in calls_of(trace, operation)]
        assert seen == [*blocks, (4096, 64, 3)]
