"""A run's output is that run, whole; and if there is none, `record` gives the true reason."""

import os
import signal
import subprocess
import sys

import pytest

import graphreel as api
from graphreel.format.reader import read_trace
from graphreel.tracer.supervisor import supervise
from support.fake import build_program, compile_c
from support.jobs import fake_gpu_environment
from support.running import graphreel

WORKERS = """\
import multiprocessing, os, signal, subprocess, sys, time
import fake_gpu as gpu

def work(_=None):
    buffer = gpu.allocate()
    gpu.launch(gpu.instantiate(gpu.capture(lambda: gpu.work(buffer))))

def serve(ready):
    work()
    ready.set()
    time.sleep(60)

def start(**options):
    ready = multiprocessing.Event()
    worker = multiprocessing.Process(target=serve, args=[ready], **options)
    worker.start()
    ready.wait()
    return worker

multiprocessing.set_start_method("fork")
"""
# What the parent does, and then its worker's signal and whether that was on request.
ENDS = {
    "pool": (
        "pool = multiprocessing.Pool(1); pool.apply(work); pool.apply_async(time.sleep, [60]);"
        "time.sleep(.2); pool.terminate()",
        (signal.SIGTERM, True),
    ),
    "daemon": ("start(daemon=True)", (signal.SIGTERM, True)),
    "killed, with no wait": ("start().kill(); os._exit(0)", (signal.SIGKILL, True)),
    "stopped as the job fails": ("start(daemon=True); sys.exit(1)", (signal.SIGTERM, False)),
    "killed from outside": (
        "worker = start(); os.system(f'LD_PRELOAD= sh -c \"kill -9 {worker.pid}\"'); worker.join()",
        (signal.SIGKILL, False),
    ),
    "crashed": (
        "worker = start(); os.kill(worker.pid, signal.SIGSEGV); worker.join()",
        (signal.SIGSEGV, False),
    ),
}


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    return fake_gpu_environment(tmp_path_factory.mktemp("driver"))


def record_script(folder, script, *options, **more):
    return graphreel("record", *options, "--", "sh", "-c", script, cwd=folder, **more)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.mark.parametrize("end", ENDS)
def test_a_worker_that_its_parent_ends_passes_and_one_that_dies_does_not(
    tmp_path, environment, end
):
    code, expected = ENDS[end]
    command = sys.executable, "-c", WORKERS + code
    graphreel("record", "-o", "run.reel", "--", *command, cwd=tmp_path, env=environment)
    ending = read_trace(tmp_path / "run.reel").header.ending
    assert (ending.how, ending.code, ending.requested) == ("signal", *expected)
    assert api.check(tmp_path / "run.reel").passed == ending.requested


@pytest.mark.parametrize("output", ["run.reel", "./"])
def test_force_leaves_nothing_of_the_earlier_run_and_all_other_files(tmp_path, cases, output):
    record_script(tmp_path, f"{cases} update; {cases} forms", "-o", output)
    first, _ = tmp_path.iterdir()
    users = ["golden.reel", "my-rank0.reel", "run.v2.reel"]
    for name in users:
        (tmp_path / name).write_bytes(first.read_bytes())
    # This leaves a journal.
    record_script(tmp_path, f"{cases} update; kill -9 $PPID", "-o", "run")
    assert graphreel("record", "--force", "-o", output, "no-such", cwd=tmp_path).returncode == 2
    assert len(names(tmp_path)) == 6
    record_script(tmp_path, "true", "--force", "-o", output)
    assert names(tmp_path) == users


def test_ranks_with_their_own_record_replace_a_larger_job_but_not_each_other(tmp_path, cases):
    for world_size in 3, 2, 2:
        for rank in range(world_size):
            variables = {**os.environ, "RANK": str(rank), "WORLD_SIZE": str(world_size)}
            record_script(tmp_path, f"{cases} update", "--force", "-o", "./", env=variables)
    assert [name.rpartition("-")[2] for name in names(tmp_path)] == ["rank0.reel", "rank1.reel"]


def test_each_trace_says_how_many_its_run_has_even_if_one_is_lost(tmp_path, cases):
    script = f"{cases} update; rm *.journal; {cases} update; {cases} forms"
    done = record_script(tmp_path, script, "-o", "run.reel")
    assert "the calls of 1 process are lost" in done.stderr
    headers = {path.name: read_trace(path).header for path in tmp_path.iterdir()}
    assert [each.processes for each in headers.values()] == [3, 3]
    assert len({each.run for each in headers.values()} - {""}) == 1
    assert [name for name, each in headers.items() if each.stands_for_run] == ["run.reel"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("{cases} update; rm -r out; mkdir out", "the folder out was emptied or replaced"),
        ("rm -r out; {cases} update; mkdir out", "could not be created in out: No such file"),
        ("env -i {cases} update", "could not be loaded into cases"),
        ("./static", "could not be loaded into static"),
        ("mkfifo wait; (read line < wait) > /dev/null 2>&1 &", "running in the background"),
    ],
)
def test_the_reason_for_no_trace_is_the_true_one(tmp_path, cases, script, reason):
    if "static" in script:
        (source := tmp_path / "static.c").write_text("int main() {}")
        compile_c(source, tmp_path / "static", "-static")
        assert reason in graphreel("record", "./static", cwd=tmp_path).stderr
    done = record_script(tmp_path, script.format(cases=cases), "-o", "out/")
    if "mkfifo" in script:
        (tmp_path / "wait").write_text("\n")
    assert reason in done.stderr and "made no CUDA or HIP call" not in done.stderr


def test_a_daemon_that_starts_after_its_parent_has_ended_is_recorded(tmp_path, cases):
    record_script(tmp_path, f"(sleep .3; {cases} update) > /dev/null 2>&1 &", "-o", "run.reel")
    assert read_trace(tmp_path / "run.reel").header.totals.launches


def test_a_daemon_that_is_slow_to_load_is_recorded(tmp_path, cases):
    """Between an exec and the recorder's start, the process holds no lock."""
    (source := tmp_path / "loader.c").write_text(
        "#include <unistd.h>\nint main(int n, char **w) { usleep(400000); execv(w[1], w + 1); }"
    )
    compile_c(source, tmp_path / "loader", "-static")
    script = f"./loader {cases} update > /dev/null 2>&1 & sleep .1"
    record_script(tmp_path, script, "-o", "run.reel")
    assert read_trace(tmp_path / "run.reel").header.totals.launches


def test_a_journal_that_has_just_been_created_is_waited_for(tmp_path, cases):
    """It is locked only once it has a size."""
    empty = '"$GRAPHREEL_JOURNAL.1-0.journal"'
    script = f": > {empty}; (sleep .4; {cases} update; rm {empty}) > /dev/null 2>&1 &"
    record_script(tmp_path, script, "-o", "run.reel")
    assert read_trace(tmp_path / "run.reel").header.totals.launches


def test_finish_never_writes_over_its_journal(tmp_path, cases):
    record_script(tmp_path, f"{cases} update; kill -9 $PPID")
    (journal,) = tmp_path.iterdir()
    content = journal.read_bytes()
    done = graphreel("finish", journal, "-o", journal, "--force")
    assert (done.returncode, journal.read_bytes()) == (2, content)


@pytest.mark.parametrize("where", ["PYTHONPATH", "the current folder"])
def test_the_programs_libraries_are_not_records(tmp_path, cases, where):
    for library in "numpy", "click", "msgspec":
        (tmp_path / f"{library}.py").write_text("raise ImportError('for another Python')")
    variables = {**os.environ, "PYTHONPATH": str(tmp_path) if where == "PYTHONPATH" else ""}
    script = f"{cases} update; echo $PYTHONPATH"
    done = record_script(tmp_path, script, "-o", "run.reel", env=variables)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, variables["PYTHONPATH"])
    assert read_trace(tmp_path / "run.reel").header.totals.launches


def test_a_fault_of_records_own_does_not_orphan_the_program():
    script = (
        f"from {supervise.__module__} import supervise\n"
        "print(supervise(['sh', '-c', 'exit 7'], {}, print, lambda: 1 / 0).exit_code)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "7\n" and "ZeroDivisionError" in done.stderr


@pytest.mark.parametrize("own_call", ["", "ctypes.CDLL(sys.argv[2]).cuMemFree_v2(None)"])
def test_a_library_whose_calls_bypass_the_recorder_is_named(tmp_path, driver, own_call):
    (source := tmp_path / "deep.c").write_text("int cuInit(int); int run() { return cuInit(0); }")
    library = build_program(source, driver, "-shared", "-fPIC", name=tmp_path / "libdeep.so")
    script = f"import ctypes, os, sys; ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND).run(); {own_call}"
    done = graphreel("record", sys.executable, "-c", script, library, driver, cwd=tmp_path)
    assert "libdeep.so" in done.stderr and "RTLD_DEEPBIND" in done.stderr
