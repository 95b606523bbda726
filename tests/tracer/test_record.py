"""`record` as a command: what passes through it, where it writes, and what it refuses."""

import json
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from graphreel.format.reader import read_trace
from support.fake import PROGRAMS, build_program, record
from support.running import GRAPHREEL, graphreel, graphreel_json

COUNTS_SIGNALS = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [number := int(sys.argv[1])])
print("ready", flush=True)
count = bool(signal.sigtimedwait([number], 30))
while signal.sigtimedwait([number], 1):
    count += 1
print("got", int(count))
"""


def counting(number):
    return [*GRAPHREEL, "record", "--", sys.executable, "-c", COUNTS_SIGNALS, str(int(number))]


def test_streams_and_the_exit_code_pass_through(tmp_path):
    script = "cat; echo problem >&2; exit 9"
    done = graphreel("record", "--", "sh", "-c", script, input="hello", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (9, "hello")
    assert done.stderr.splitlines() == [
        "problem",
        "graphreel: nothing was recorded: the program made no CUDA or HIP call",
    ]
    assert not list(tmp_path.iterdir())


def test_the_program_inherits_signal_settings_and_locale_as_they_were(tmp_path):
    command = ["sh", "-c", "grep -E '^Sig(Blk|Ign)' /proc/self/status; echo $LC_CTYPE"]
    options = {"env": {"PATH": os.environ["PATH"], "LANG": "C"}, "cwd": tmp_path}
    bare = subprocess.run(command, capture_output=True, text=True, **options)
    assert graphreel("record", *command, **options).stdout == bare.stdout


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_arrives_once(tmp_path, send, number):
    options = {"stdout": subprocess.PIPE, "text": True, "start_new_session": True, "cwd": tmp_path}
    with subprocess.Popen(counting(number), **options) as process:
        assert process.stdout.readline() == "ready\n"
        send(process.pid, number)
        assert (process.stdout.read(), process.wait()) == ("got 1\n", 0)


def test_ctrl_c_in_a_terminal_arrives_once(tmp_path):
    terminal, inside = pty.openpty()
    command = ["setsid", "--ctty", *counting(signal.SIGINT)]
    with subprocess.Popen(command, stdin=inside, stdout=subprocess.PIPE, cwd=tmp_path) as process:
        assert process.stdout.readline() == b"ready\n"
        os.write(terminal, b"\3")
        assert process.stdout.read() == b"got 1\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--"], "no command to record"),
        (["-o", "--", "touch", "ran"], "-o needs the name"),
        (["-o", "--force", "--", "touch", "ran"], "-o needs the name"),
        (["-o", "taken.reel", "--force", "--", "cat", "taken.reel"], "is the input"),
        (["--", "no-such-program"], "cannot run 'no-such-program': no such command"),
        (["--", "./taken.reel"], "Permission denied"),
        (["-o", "taken.reel", "--", "touch", "ran"], "taken.reel exists"),
        (["-o", "absent/run.reel", "--", "touch", "ran"], "cannot write absent/run.reel"),
        (["-o", "taken.reel/", "--", "touch", "ran"], "cannot make the folder"),
        (["-o", "/dev/null", "--force", "--", "touch", "ran"], "not a regular file"),
        (["--keep", "10K", "--", "touch", "ran"], "from 1M up"),
        (["--launch", "3", "--", "touch", "ran"], "need --memory"),
        (["--memory", "--launch", "0", "--", "touch", "ran"], "from 1 up"),
        (["--memory", "--memory-limit", "lots", "--", "touch", "ran"], "not a size"),
    ],
)
def test_bad_input_is_refused_before_the_program_starts(tmp_path, arguments, message):
    (tmp_path / "taken.reel").write_text("precious")
    done = graphreel("record", *arguments, cwd=tmp_path)
    assert done.returncode == 2
    assert message in done.stderr
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "taken.reel": "precious"
    }


def test_a_driver_without_a_device_is_named_as_the_reason(tmp_path, cases):
    done = graphreel("record", "--", "env", "FAKE_NO_DEVICE=1", cases, "update", cwd=tmp_path)
    assert done.returncode == 3
    assert "nothing was recorded" in done.stderr and "NO_DEVICE" in done.stderr
    assert not list(tmp_path.iterdir())


def test_default_names_are_unique_and_traces_private(tmp_path, cases):
    for _ in range(2):
        graphreel("record", cases, "update", cwd=tmp_path, umask=0)
    traces = list(tmp_path.iterdir())
    assert [path.match("cases-*.reel") for path in traces] == [True, True]
    assert {path.stat().st_mode & 0o777 for path in traces} == {0o600}


def test_a_folder_with_an_odd_name_gathers_every_process(tmp_path, cases):
    folder = tmp_path / "my [runs] ü"
    graphreel(
        "record", "-o", f"{folder}/", "--", "sh", "-c", f"cd /; {cases} update; {cases} forms"
    )
    assert sorted(read_trace(path).header.command[1] for path in folder.iterdir()) == [
        "forms",
        "update",
    ]


def test_only_listed_variables_are_recorded(tmp_path, cases):
    variables = {**os.environ, "CUDA_VISIBLE_DEVICES": "3", "CUDA_TOKEN": "secret"}
    _, trace = record(tmp_path, cases, "update", env=variables)
    assert trace.header.environment["CUDA_VISIBLE_DEVICES"] == "3"
    assert "CUDA_TOKEN" not in trace.header.environment


def test_the_journal_of_a_killed_record_opens_and_can_be_finished(tmp_path, cases):
    command = [*GRAPHREEL, "record", "--", cases, "dies", str(int(signal.SIGSTOP))]
    with subprocess.Popen(command, cwd=tmp_path, start_new_session=True) as process:
        try:
            while '"launches": 1' not in "".join(
                graphreel("info", "--json", path).stdout for path in tmp_path.iterdir()
            ):
                assert process.poll() is None
                time.sleep(0.05)
            (journal,) = tmp_path.iterdir()
            assert read_trace(journal).header.ending.how == "running"
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    while (unfinished := read_trace(journal)).header.ending.how == "running":
        time.sleep(0.05)
    assert unfinished.source(0).place.startswith("cases+0x")
    assert graphreel("finish", journal, "-o", tmp_path / "run.reel").returncode == 0
    assert not journal.exists()
    assert read_trace(tmp_path / "run.reel").source(0).place.startswith("cases.c:")
    info = graphreel_json("info", tmp_path / "run.reel")
    assert (info["calls"], info["complete"]) == (len(unfinished.calls), False)


def test_odd_paths_a_read_only_folder_and_the_c_locale_change_no_result(tmp_path, driver):
    plain = {name: value for name, value in os.environ.items() if not name.startswith("LC_")}
    outputs = []
    for name, locale in ("usual", "C.UTF-8"), ("my rüns 名 [1]", "C"):
        (folder := tmp_path / name).mkdir()
        source = Path(shutil.copy(PROGRAMS / "server.c", folder))
        program = shutil.move(build_program(source, driver, name=f"server-{locale}"), folder)
        options = {"env": plain | {"LANG": locale, "LC_ALL": locale}, "cwd": folder}
        trace = folder / f"{name}.reel"
        assert graphreel("record", "-o", trace, program, "launches", 5, **options).returncode == 0
        # Root writes to a read-only folder too, so the folder's time shows that nothing did.
        trace.chmod(0o400), folder.chmod(0o500)
        changed = folder.stat().st_mtime_ns
        commands = [["check"], ["calls"], ["updates"], ["diff", trace], ["info", "--json"]]
        done = [graphreel(*each, trace, **options) for each in commands]
        assert folder.stat().st_mtime_ns == changed and "server.c:" in done[0].stdout
        assert "cuMemFree(buffer)" in read_trace(trace).source(-2).text
        texts = [
            re.sub(r"0x\w+|[\d.]+ .?s\b", "", each.stdout.replace(name, "NAME"))
            for each in done[:3]
        ]
        info = json.loads(done[-1].stdout)
        outputs.append((texts, [each.returncode for each in done], info["calls"], info["complete"]))
        folder.chmod(0o700)
    assert outputs[0] == outputs[1] and outputs[0][1] == [1, 0, 0, 0, 0]
    in_ascii = graphreel("calls", trace, env=plain | {"PYTHONIOENCODING": "ascii"})
    assert in_ascii.stdout.encode() == done[1].stdout.encode("ascii", "replace")
