"""--trigger against the fake driver, for which the host does the work of the recorder's kernels."""

import hashlib

import numpy as np
import pytest

from graphreel.format.trace import Pages
from graphreel.tracer.environment import MemoryOptions
from support.fake import PROGRAMS, build_program, record, run_under_shim
from support.running import TESTS, graphreel

BOTH = MemoryOptions(triggers=["nan", "fault"], is_only_triggered=True)
COUNTER, A = 16, 32


@pytest.fixture(scope="module")
def program(driver):
    return build_program(PROGRAMS / "triggers.c", driver)


def floats(trace, size, side):
    (snapshot,) = trace.definitions.snapshots
    (region,) = (each for each in snapshot.regions if each.size == size)
    pages = np.frombuffer(getattr(region, side), "<u4")[:1]
    return Pages(trace).read(pages).view("<f4")[:2].tolist()


@pytest.mark.parametrize(
    ("uploads", "launch", "first_harmless"),
    [
        ("", 0, 0),
        ("9:a:nan", 9, 0),
        ("9:a:nan crash", 9, 0),
        ("1:a:nan", 1, 0),
        ("100:a:inf", 100, 0),
        ("3:a:inf 6:a:1", 0, 3),
        ("3:a:inf 6:a:1 20:a:nan", 20, 3),
        ("3:a:inf 6:a:1 20:a:inf 21:b:nan", 21, 3),
        ("3:a:nan 5:b:nan 6:a:1", 3, 0),
        ("3:a:nan 90:a:1", 3, 0),
        ("9:a:-inf", 0, 0),
        ("8:a:-3e38 9:a:-inf", 9, 0),
        ("1:a:inf", 0, 1),
        ("1:a:inf 9:a:nan", 9, 1),
        ("3:a:nan 4:a:1 download 30:b:nan", 30, 3),
    ],
)
def test_the_first_lasting_nan_fires(tmp_path, program, uploads, launch, first_harmless):
    _, (trace,) = run_under_shim(tmp_path, program, 100, 0, *uploads.split(), memory=BOTH)
    trigger = trace.header.trigger
    assert (trigger.launch, trigger.first_harmless, trigger.lasted) == (
        launch,
        first_harmless,
        True,
    )
    assert [each.call for each in trace.definitions.snapshots] == ([trigger.call] if launch else [])
    if launch:
        assert trigger.call == trace.calls["number"][trace.calls.rows("launch_graph")[launch - 1]]
        assert floats(trace, COUNTER, "before")[0] == launch - 1
        assert floats(trace, COUNTER, "after")[0] == launch


def test_a_passing_nan_that_the_program_downloads_is_kept_if_none_lasts(tmp_path, program):
    uploads = "3:a:nan 4:a:1 7:a:nan 8:a:1 download".split()
    _, (trace,) = run_under_shim(tmp_path, program, 20, 0, *uploads, memory=BOTH)
    assert (trace.header.trigger.launch, trace.header.trigger.lasted) == (3, False)
    assert np.isnan(floats(trace, A, "before")).tolist() == [True, False]


@pytest.mark.parametrize("mebibytes", [0, 260])
def test_a_fault_keeps_what_the_dead_device_held(tmp_path, program, mebibytes):
    _, (trace,) = run_under_shim(tmp_path, program, 9, mebibytes, "3:w:666", memory=BOTH)
    trigger = trace.header.trigger
    assert (trigger.kind, trigger.launch, trigger.problem) == ("fault", 3, "")
    assert floats(trace, COUNTER, "before")[0] == 2
    assert floats(trace, (mebibytes << 20) + 64, "before")[0] == 666


def test_overflows_that_pass_take_no_room(tmp_path, program):
    uploads = [f"{launch}:a:{'inf' if launch % 2 else launch}" for launch in range(3, 99)]
    memory = MemoryOptions(1 << 20, triggers=["nan"], is_only_triggered=True)
    _, (trace,) = run_under_shim(tmp_path, program, 100, 0, *uploads, "99:b:nan", memory=memory)
    assert (trace.header.trigger.launch, trace.header.trigger.problem) == (99, "")


def test_a_trigger_that_never_fires_says_so_and_leaves_an_ordinary_trace(tmp_path, program):
    done, trace = record(tmp_path, program, 9, 0, "3:a:inf", "4:a:1", options=["--trigger", "NaN"])
    assert "did not fire" in done.stderr and "--memory --launch 3 --" in done.stderr
    assert not trace.blobs and not trace.definitions.snapshots


def test_memory_that_cannot_be_kept_gives_the_command(tmp_path, program):
    options = "--trigger", "nan", "--memory-limit", "1K"
    done, trace = record(tmp_path, program, 9, 0, "5:a:nan", options=options)
    assert f"graphreel record --memory --launch 5 -- {program} 9 0 5:a:nan" in done.stderr
    assert trace.header.trigger.problem and not trace.definitions.snapshots


def test_the_launch_outlives_what_keep_drops(tmp_path, program):
    options = "--trigger", "nan,fault", "--keep", "1M"
    done, trace = record(tmp_path, program, 60_000, 0, "15000:a:nan", options=options)
    assert "launch 15,000 made a NaN" in done.stderr and "graphreel bisect" in done.stderr
    assert trace.header.totals.launches < 20_000
    assert floats(trace, COUNTER, "before")[0] == 14_999


def test_an_unknown_trigger_is_refused():
    done = graphreel("record", "--trigger", "nan,hang", "--", "true")
    assert done.returncode == 2 and "'hang' is no trigger" in done.stderr


def test_the_committed_kernels_are_those_of_the_source():
    folder = TESTS.parent / "tracer" / "csrc"
    source = b"".join((folder / name).read_bytes() for name in ("non_finite.h", "shadow.cu"))
    assert hashlib.sha256(source).hexdigest() in (folder / "shadow.ptx").read_text()
