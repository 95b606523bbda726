"""`info`, `calls` and `check`, as users run them."""

import re
import subprocess
import sys

import pytest

from graphreel.analysis.call_filter import CallFilter, fold_repeats, select_calls
from graphreel.format.reader import read_trace
from graphreel.format.writer import write_trace
from graphreel.model.run import Run
from support.memory import MemoryProgram
from support.running import TESTS, TRACES, graphreel, graphreel_json

STALE = TRACES / "stale-pointer.reel"
DECODE = TRACES / "decode-update.reel"
FAULTS = TESTS / "recorded" / "fault_cases"


def test_info_gives_the_totals():
    info = graphreel_json("info", DECODE)
    wanted = {"vendor": "cuda", "graphs": 1000, "launches": 1000, "updates": 999, "complete": True}
    assert wanted.items() <= info.items() and info["calls"] == len(read_trace(DECODE).calls)
    assert re.search(r"^updates +999, 11 refused$", graphreel("info", DECODE).stdout, re.M)


def test_info_names_the_call_in_flight():
    text = graphreel("info", FAULTS / "pinned_source_freed.reel").stdout
    assert "died of SIGSEGV; the trace is incomplete" in text
    assert "cuGraphLaunch at fault_cases.cu:48" in text


def test_info_leaves_numpy_alone():
    command = [sys.executable, "-X", "importtime", "-m", "graphreel", "info", DECODE]
    assert "numpy" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr


def test_check_shows_the_same_lines_as_text_and_as_json():
    done = graphreel("check", STALE)
    assert done.returncode == 1
    assert done.stdout.startswith("error[stale-pointer]: graph 1 reads memory of `batch` that was")
    assert "\nnot checked:\n" in done.stdout
    (finding,) = graphreel_json("check", STALE)["findings"]
    places = re.findall(r"torch_faults\.py:(\d+(?: via [\d, ]+\d)?)", done.stdout)
    shown = [int(line) for place in places for line in re.findall(r"\d+", place)]
    assert [line["source"]["line"] for line in finding["evidence"]] == shown
    assert (finding["severity"], finding["source"]["line"]) == ("error", 44)


def test_a_warning_does_not_fail_the_check():
    done = graphreel("check", TESTS / "recorded" / "torch_faults" / "learning_rate_frozen.reel")
    assert done.returncode == 0 and done.stdout.startswith("warning[frozen-value]")


def test_folded_calls_account_for_every_call():
    run = Run(read_trace(DECODE))
    stretches = list(fold_repeats(run, select_calls(run, CallFilter())))
    assert [each.start for each in stretches[1:]] == [each.stop for each in stretches[:-1]]
    assert (stretches[0].start, stretches[-1].stop) == (0, len(run.calls))
    stacks = run.calls["stack"]
    for start, stop, period in stretches:
        assert (stacks[start:stop] == stacks[start - period : stop - period]).all()
    assert len(graphreel("calls", DECODE).stdout.splitlines()) < 300


@pytest.mark.parametrize(
    ("wanted", "operations"),
    [
        (CallFilter(threads=(1,), failed=True), ["synchronize_device"]),
        (
            CallFilter(operations=("cudaStreamEndCapture", "begin-capture")),
            ["begin_capture", "end_capture"],
        ),
        (CallFilter(text="fault_cases.cu:38"), ["end_capture"]),
        (CallFilter(text="capture_unsupported"), ["synchronize_device"]),
        (CallFilter(streams=(2,)), ["create_stream"]),
        (CallFilter(text="fault_cases.cu:3", operations=("memset",)), []),
    ],
)
def test_filters(wanted, operations):
    run = Run(read_trace(FAULTS / "other_thread_device_sync.reel"))
    assert [run.calls.operation(row).name for row in select_calls(run, wanted)] == operations


def test_calls_follow_a_graph_and_an_address():
    calls = graphreel_json("calls", STALE, "--graph", 1, "--stacks")["calls"]
    assert [each["operation"] for each in calls].count("launch_graph") == 2 and calls[0]["stack"]
    (free,) = graphreel_json("calls", STALE, "--grep", "faults.py:44", "--op", "free_block")[
        "calls"
    ]
    text = graphreel("calls", STALE, "--grep", hex(free["values"]["address"])).stdout
    assert {"41", "44"} <= set(re.findall(r"faults\.py:(\d+)", text))
    assert graphreel("calls", STALE, "--range", free["call"]).stdout.count("\n") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--graph", "7"], "It has only graph 1"),
        (["--operation", "launch_grph"], "Did you mean launch_graph"),
        (["--range", "9-3"], "ends before it begins"),
    ],
)
def test_a_wrong_filter_is_refused(arguments, message):
    done = graphreel("calls", STALE, *arguments)
    assert done.returncode == 2 and message in done.stderr


@pytest.mark.parametrize("command", ["info", "calls", "check"])
def test_text_from_a_trace_cannot_steer_the_terminal(command, tmp_path):
    program, hostile = MemoryProgram(), "\x1b[2Jname\n"
    program.header.command = [hostile]
    address = program.allocate()
    executable = program.executable_of(address, name=hostile, file=hostile, line=3)
    program.call("free", address=address)
    program.launch(executable)
    write_trace(program.build(), tmp_path / "run.reel")
    text = graphreel(command, tmp_path / "run.reel").stdout
    assert "\x1b" not in text and r"\x1b[2Jname\n" in text
