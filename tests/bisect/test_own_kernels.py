"""`replay --kernels`: on AMD's runtime over the soft GPU, and on the fake CUDA driver."""

import struct
import subprocess

import numpy as np
import pytest
import zstandard

from graphreel.analysis.values.stepped import stepped_launches
from graphreel.errors import GraphreelError
from graphreel.format.writer import write_trace
from graphreel.model.run import Run
from graphreel.replay.own_kernels import containers
from graphreel.replay.stepping.replay_values import replay_with_values
from graphreel.replay.stepping.run_steps import TargetOptions
from support import pipeline
from support.hip import code_object
from support.replaying import sample
from support.running import graphreel_json

NAMES = ["_Z5weighPKfS0_Pfi", "_Z6squarePKfPfi", "offset", "_Z8subtractIfEvPKT_S2_PS0_i"]


@pytest.fixture(scope="module")
def built():
    return code_object(pipeline.KERNELS)


def on_fake(driver, folder, *words, trace="pipeline_hip"):
    (path := folder / "kernels.ptx").write_text(f".version 8.0\n{' '.join(words)}")
    replay = replay_with_values(sample(trace), (path,), TargetOptions("cuda", driver=driver))
    return replay, "\n".join(replay.labels)


def on_soft(path):
    replay = replay_with_values(sample("pipeline_hip"), (path,), TargetOptions(device="soft"))
    assert replay.diff.divergences == [] and replay.diff.differing_bytes is None
    return "\n".join(replay.labels)


def bundle(*entries):
    start = 32 + sum(24 + len(target) for target, _ in entries)
    head, body = containers.BUNDLE + struct.pack("<Q", len(entries)), b""
    for target, content in entries:
        head += struct.pack("<3Q", start + len(body), len(content), len(target)) + target
        body += content
    return head + body


def test_a_hip_recording_gives_numpys_values_and_is_not_held_against_the_soft_gpus(
    driver, tmp_path
):
    replay, labels = on_fake(driver, tmp_path, *NAMES)
    (stepped,) = stepped_launches(Run(replay.trace))
    assert np.array_equal(pipeline.outputs(stepped), pipeline.reference())
    assert "6 of 6 nodes ran on Fake GPU" in labels and replay.diff.differing_bytes is None
    assert any("recorded on the soft GPU" in note for note in replay.diff.notes)


@pytest.mark.parametrize(
    ("words", "why"),
    [
        ([NAMES[0], *NAMES[2:]], "the given kernels have no square (_Z6squarePKfPfi)"),
        ([*NAMES, "wide"], "argument 3 has 8 bytes at offset 16, where the trace has 4 at 16"),
    ],
)
def test_a_kernel_that_does_not_match_is_named_and_nothing_behind_it_runs(
    driver, tmp_path, words, why
):
    replay, labels = on_fake(driver, tmp_path, *words)
    assert why in labels and "4 of 6 nodes ran" in labels and "with 1 node after it" in labels
    (stepped,) = stepped_launches(Run(replay.trace))
    assert np.array_equal(pipeline.outputs(stepped), pipeline.reference()[::2])


def test_the_soft_gpu_dispatches_the_source_with_the_recorded_arguments(tmp_path):
    source = pipeline.KERNELS.read_text().rpartition("template __global__")[0]
    (path := tmp_path / "my kernels.hip").write_bytes(
        b"\xef\xbb\xbf#include <hip/hip_runtime.h>\r\n" + source.replace("\n", "\r\n").encode()
    )
    write_trace(sample("pipeline_hip"), tmp_path / "run.reel")
    options = "--device", "soft", "--kernels", path, "-o", tmp_path / "out.reel"
    result = graphreel_json("replay", tmp_path / "run.reel", *options)
    assert result["divergences"] == [] and result["compared_dispatches"] == 6
    assert "4 of 4 kernels are dispatched from my kernels.hip" in result["labels"]
    assert "no kernel values were compared: the soft GPU runs no kernel code" in result["labels"]


def test_a_shared_library_gives_up_the_code_object_for_this_gpu(tmp_path, built):
    prefix = b"hipv4-amdgcn-amd-amdhsa--"
    plain = bundle((prefix + b"gfx90a", b"not this"), (prefix + b"gfx942:xnack-", built))
    packed = zstandard.compress(plain)
    content = b"CCOB" + struct.pack("<HHII8x", 2, 1, 24 + len(packed), len(plain)) + packed
    (tmp_path / "fat").write_bytes(bundle((b"host-x86_64", b"")).ljust(4096, b"\0") + content)
    (tmp_path / "fat.s").write_text('.section .hip_fatbin,"a"\n.incbin "fat"\n')
    subprocess.run(["cc", "-shared", "-Wl,-z,noexecstack", "fat.s"], cwd=tmp_path, check=True)
    assert "4 of 4 kernels" in on_soft(tmp_path / "a.out")


def test_hips_layouts_are_the_recorded_ones(built):
    kernels = sample("pipeline_hip").definitions.kernels[1:]
    assert containers.amd_layouts(built) == {each.name: each.parameters for each in kernels}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"__global__ void k() { oops; }", r"(?s)cannot compile.*bad\.file:1:.*oops"),
        (b"\x7fELF\2\1", "damaged or cut short"),
        (b"\x50\xed\x55\xba" + bytes(60), "has no code for"),
        ("source".encode("utf-16"), "holds no kernels"),
    ],
)
def test_a_file_without_usable_kernels_is_refused(tmp_path, content, message):
    (path := tmp_path / "bad.file").write_bytes(content)
    with pytest.raises(GraphreelError, match=message):
        on_soft(path)
