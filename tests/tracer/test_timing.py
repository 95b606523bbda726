"""`record --timing`, on fake drivers. The usual one cannot make a twin, so CUPTI is used there."""

import os

import pytest

from graphreel.format.reader import read_trace
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.run import Run
from support.fake import PROGRAMS, build_program, compile_c, record
from support.running import graphreel


@pytest.fixture(scope="module")
def cupti(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("toolkit") / "lib64").mkdir()
    return compile_c(PROGRAMS / "fake_cupti.c", folder / "libcupti.so", "-shared", "-fPIC")


@pytest.fixture(scope="module")
def timed(driver):
    return build_program(PROGRAMS / "timed.c", driver)


def record_times(folder, cupti, *command, **variables):
    env = os.environ | {"CUDA_HOME": str(cupti.parent.parent), **variables}
    done, trace = record(folder, *command, options=["--timing"], env=env)
    assert done.stdout == "x=60 buffers=0\n"
    return trace


def sampled_launches(trace):
    return sorted({*(Run(trace).derived(GpuTimes).launch + 1).tolist()})


def test_a_twin_does_the_same_work_and_its_timestamps_take_no_time(tmp_path):
    options = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"
    driver = compile_c(PROGRAMS / "fake_twins.c", tmp_path / "libcuda.so.1", *options)
    done, trace = record(
        tmp_path, build_program(PROGRAMS / "forked.c", driver), options=["--timing"]
    )
    assert done.stdout == f"work={20 * 200 + 11 * 10}\n" and not trace.header.notes
    run = Run(trace)
    times = run.derived(GpuTimes)
    for launch, last in {1: 40, 4: 40, 16: 50}.items():
        own = times.launch == launch - 1
        arguments = [
            int.from_bytes(each, "little")
            for each in run.calls.values("arguments", times.param_row[own])
        ]
        assert (times.duration[own] / 1000).tolist() == arguments
        starts = (times.start[own] - times.start[own].min()) / 1000
        assert dict(zip(arguments, starts, strict=True)) == {
            10: 0,
            100: 10,
            20: 10,
            30: 30,
            last: 110,
        }
    assert len(times) == 15 and times.unmatched == 0


def test_each_node_of_a_sampled_launch_gets_its_time(tmp_path, cupti, timed):
    trace = record_times(tmp_path, cupti, timed)
    run = Run(trace)
    times = run.derived(GpuTimes)
    assert (times.launch + 1).tolist() == [1] * 3 + [4] * 3 + [16] * 3
    assert times.median(run.executable(1).node_ids).tolist() == [1000, 2000, 3000]
    after_launch = times.start - trace.calls.at("start", run.launches.row[times.launch])
    assert after_launch.min() > 0 and times.unmatched == 0
    assert not trace.header.notes


def test_a_trimmed_and_shared_trace_keeps_the_times_of_its_launches(tmp_path, cupti, timed):
    trace, shared = record_times(tmp_path, cupti, timed), tmp_path / "shared.reel"
    graphreel("trim", trace.path, "--launch", "4", "--share", "-o", shared)
    assert Run(read_trace(shared)).derived(GpuTimes).duration.tolist() == [1000, 2000, 3000]


def test_a_program_keeps_its_own_profiler(tmp_path, cupti, timed):
    trace = record_times(tmp_path, cupti, timed, cupti)
    assert sampled_launches(trace) == [1, 4]
    assert any("own profiler" in note for note in trace.header.notes)


def test_the_program_runs_where_cupti_refuses(tmp_path, cupti, timed):
    trace = record_times(tmp_path, cupti, timed, FAKE_OTHER_PROFILER="1")
    assert sampled_launches(trace) == []
    assert any("another profiler" in note for note in trace.header.notes)
