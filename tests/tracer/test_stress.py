"""The recorder under stress: the program must not notice, and the trace must hold its calls."""

import os
import random
import resource
import subprocess
import sys
from functools import partial

import pytest

from graphreel.format.calls import IN_FLIGHT
from graphreel.format.container import map_file
from graphreel.format.journal.definitions import JournalDefinitions, NativeStackDefinition
from graphreel.format.reader import read_trace
from graphreel.tracer.environment import MemoryOptions
from support.fake import PROGRAMS, build_program, calls_of, compile_c, record, run_under_shim
from support.killing import VICTIMS, kill_and_check
from support.running import GRAPHREEL, graphreel

# The sizes that each of a case's processes allocates, in the order in which they start.
ALLOCATED = {
    "execs": [[1, 2], [3], [3]],
    "forks_without_handlers": [[1, 2]],
    "forks_inside_a_call": [[2], [7]],
    "jumps_out_of_a_call": [[1]],
    "short_threads": [[1, 2] * 200],
    "cancelled": [[1] * 4],
    "exit_handlers": [[1, 2, 3]],
    "exits_among_threads": [[1]],
    "closes_descriptors": [[1, 1, 1]],
}

KEEP_OR_NOT = ["", "--keep=64M"]


def sizes(trace):
    return trace.calls["size"][trace.calls.rows("allocate")].tolist()


def run_alike(folder, *command, env=os.environ, **options):
    bare = subprocess.run(command, capture_output=True, text=True, check=True, env=env)
    done, traces = run_under_shim(folder, *command, env=env, **options)
    assert (done.stdout, done.stderr, done.returncode) == (bare.stdout, bare.stderr, 0)
    return traces


@pytest.mark.parametrize("case", ALLOCATED)
@pytest.mark.parametrize("keep", [0, 64 << 20])
def test_the_program_is_unchanged_and_its_calls_are_there(tmp_path, stress, case, keep):
    traces = run_alike(tmp_path, stress, case, keep=keep)
    assert [*map(sizes, traces)] == ALLOCATED[case]
    assert not any(trace.header.stopped for trace in traces)


@pytest.mark.parametrize("keep", [0, 64 << 20])
def test_forks_among_busy_threads_neither_hang_nor_mix_their_calls(tmp_path, stress, keep):
    parent, *children = run_alike(tmp_path, stress, "forks_among_threads", keep=keep)
    assert set(sizes(parent)) == {64} and [*map(sizes, children)] == [[7]] * 20
    assert {child.definitions.kernels[1].name for child in children} == {"idle"}
    assert all(len(call["source_hashes"]) == 3 for call in calls_of(parent, "launch_graph"))


def test_calls_from_signal_handlers_do_not_damage_those_they_interrupt(tmp_path, stress):
    (trace,) = run_alike(tmp_path, stress, "calls_in_handlers")
    launches = trace.calls.rows("launch_kernel")
    values = trace.calls.lists("arguments").items.view("<f4")[2::3]
    assert values.tolist() == [*range(50_000)] and len(launches) == 50_000
    assert IN_FLIGHT not in trace.calls["result"]


@pytest.mark.parametrize("keep", [0, 1 << 20])
def test_threads_that_come_and_go_take_only_the_disk_that_their_calls_need(tmp_path, stress, keep):
    (trace,) = run_alike(tmp_path, stress, "short_threads", keep=keep)
    assert sum(path.stat().st_size for path in tmp_path.rglob("*")) < 512 << 10
    threads = trace.calls["thread"][trace.calls.rows("allocate")]
    assert threads.tolist() == [thread for thread in range(1, 201) for _ in range(2)]
    assert len(JournalDefinitions(map_file(trace.path))[NativeStackDefinition]) < 10, (
        "each thread defines its stacks"
    )


@pytest.mark.parametrize("memory", [None, MemoryOptions(every=1)])
def test_registered_memory_that_is_gone_is_not_read(tmp_path, stress, memory):
    (trace,) = run_alike(tmp_path, stress, "unmaps_registered", memory=memory)
    assert [len(call["source_hashes"]) for call in calls_of(trace, "launch_graph")] == [3, 0]
    assert len(trace.definitions.snapshots) == bool(memory)


def test_another_preloaded_tool_sees_what_it_sees_bare(tmp_path, cases):
    options = "-shared", "-fPIC", "-Wl,-Bsymbolic", "-ldl"
    tool = compile_c(PROGRAMS / "other_tool.c", tmp_path / "tool.so", *options)
    variables = {**os.environ, "LD_PRELOAD": str(tool)}
    (trace,) = run_alike(tmp_path, cases, "found_at_run_time", env=variables)
    assert sizes(trace)[:2] == [256, 111]
    assert len(trace.header.runtimes) == 1


@pytest.mark.parametrize("sanitizer", ["address", "thread"])
def test_a_program_with_a_sanitizer_of_its_own(tmp_path, driver, sanitizer):
    program = build_program(
        PROGRAMS / "stress.c", driver, f"-fsanitize={sanitizer}", name=sanitizer
    )
    variables = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0"}
    (trace,) = run_alike(tmp_path, program, "exit_handlers", env=variables)
    assert sizes(trace) == [1, 2, 3]


SHUTDOWN = """
import atexit, ctypes, sys, threading
driver = ctypes.CDLL(sys.argv[1])
def allocate(size, call=driver.cuMemAlloc_v2, out=ctypes.byref(ctypes.c_size_t())):
    call(out, size)
class Holder:
    def __del__(self, allocate=allocate):
        allocate(3)
def for_ever():
    while True:
        driver.cuStreamSynchronize(None)
holder = Holder()
sys.holder = holder
del holder
atexit.register(allocate, 2)
threading.Thread(target=for_ever, daemon=True).start()
allocate(1)
"""


def test_calls_during_the_interpreters_shutdown(tmp_path, driver):
    (trace,) = run_alike(tmp_path, sys.executable, "-c", SHUTDOWN, driver)
    assert sizes(trace) == [1, 2, 3] and trace.header.complete


def test_a_recording_inside_a_recording_takes_over(tmp_path, stress):
    inner = " ".join(map(str, [*GRAPHREEL, "record -o inner.reel --", stress, "exit_handlers"]))
    _, outer = record(tmp_path, "sh", "-c", f"{inner} && {stress} allocates", cwd=tmp_path)
    assert (sizes(outer), sizes(read_trace(tmp_path / "inner.reel"))) == ([3], [1, 2, 3])
    assert len([*tmp_path.iterdir()]) == 2


@pytest.mark.parametrize("victim", VICTIMS)
def test_a_kill_loses_no_call_that_had_returned(tmp_path_factory, stress, victim):
    choose, new_folder = random.Random(victim), partial(tmp_path_factory.mktemp, "kill")
    assert sum(kill_and_check(stress, new_folder(), victim, choose, keep) for keep in (0, 8 << 20))


@pytest.mark.parametrize("options", KEEP_OR_NOT)
def test_a_folder_that_disappears_does_not_stop_the_program(tmp_path, stress, options):
    folder = tmp_path / "out"
    command = stress, "long_run", f"rm -r {folder}"
    done = graphreel("record", *options.split(), "-o", f"{folder}/", "--", *command)
    assert (done.stdout, done.returncode) == ("done\n", 5)
    assert "is gone" in done.stderr


def test_a_limit_on_file_size_stops_only_the_recording(tmp_path, stress):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (8 << 20, 8 << 20))

    done, trace = record(tmp_path, stress, "long_run", "true", preexec_fn=limit)
    assert (done.stdout, done.returncode) == ("done\n", 5)
    assert "File too large" in trace.header.stopped and len(trace.calls) > 10_000


def in_container(*command):
    """As the first process of namespaces of its own, with the right to mount."""
    unshare = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if subprocess.run([*unshare, "true"], capture_output=True).returncode:
        pytest.skip("this machine allows no user namespaces")
    return subprocess.run(
        [*unshare, *map(str, command)], capture_output=True, text=True, timeout=60
    )


def test_record_as_a_containers_first_process(tmp_path, stress):
    script = f"{stress} allocates; (sleep 0.1 &); trap 'exit 9' TERM; kill 1; sleep 5 & wait"
    done = in_container(*GRAPHREEL, "record", "-o", tmp_path / "run.reel", "--", "sh", "-c", script)
    assert done.returncode == 9, done.stderr
    assert sizes(read_trace(tmp_path / "run.reel")) == [3]


@pytest.mark.parametrize("filled_by", ["the journal", "the program"])
@pytest.mark.parametrize("options", KEEP_OR_NOT)
def test_a_full_disk_stops_only_the_recording(tmp_path, stress, filled_by, options):
    (disk := tmp_path / "disk").mkdir()
    filling = f"cat /dev/zero > {disk}/other; true" if filled_by == "the program" else "true"
    recording = " ".join(
        [*GRAPHREEL, f"record {options} -o {disk}/ -- {stress} long_run '{filling}'"]
    )
    kept = f"cp -r {disk}/*.reel {disk}/*.journal* {tmp_path}"
    script = f"mount -t tmpfs -o size=48m none {disk} && {recording}; echo $?; {kept}"
    done = in_container("sh", "-c", script)
    assert done.stdout == "done\n5\n", done.stderr
    (path,) = (path for path in tmp_path.iterdir() if path.is_file() and path.stat().st_size)
    trace = read_trace(path)
    assert "No space left" in trace.header.stopped and len(trace.calls) > 1000
