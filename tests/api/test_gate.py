import json
import shutil

import pytest
from click.testing import CliRunner

import graphreel
from graphreel.cli import main
from graphreel.format.records import Ending
from graphreel.format.writer import write_trace
from support.graphs import Program
from support.jobs import rank_program
from support.running import TESTS, TRACES

STALE = TRACES / "stale-pointer.reel"
UPDATE_FAULTS = TESTS / "recorded" / "update_faults"
CHURN = TESTS / "recorded" / "fault_cases" / "update_churn.reel"
HANDLED = UPDATE_FAULTS / "healthy_refusal_reinstantiated.reel"


def check(*arguments):
    return CliRunner().invoke(main, ["check", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def saved(tmp_path):
    def save(program, name="run.reel"):
        write_trace(program.build(), tmp_path / name)
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    ("path", "options", "code"),
    [
        (STALE, "", 1),
        (STALE, "--fail-on never", 0),
        (STALE, "--ignore crash,Stale-Pointer", 0),
        (STALE, "--ignore crash", 1),
        (CHURN, "", 0),
        (CHURN, "--fail-on WARNING", 1),
        (HANDLED, "--fail-on warning", 0),
        (HANDLED, "--no-refused-updates", 1),
        (HANDLED, "--no-refused-updates --ignore refused-update", 0),
        (TRACES / "gpt2-decode.reel", "--portable-to hip", 0),
        (UPDATE_FAULTS / "conditional_node.reel", "--portable-to cuda", 0),
        (UPDATE_FAULTS / "conditional_node.reel", "--portable-to hip", 1),
        (TRACES / "decode-update.reel", "--portable-to hip", 0),
    ],
)
def test_exit_codes_on_recordings(path, options, code):
    done = check(path, *options.split(), "--json")
    assert done.exit_code == code and json.loads(done.stdout)["passed"] == (code == 0)


def test_the_limit_on_instantiations_is_exact():
    made = graphreel.open(HANDLED).header.totals.executables
    assert graphreel.check(HANDLED, max_instantiations=made).passed
    (finding,) = graphreel.check(HANDLED, max_instantiations=made - 1).failing
    assert finding.message == f"{made} instantiations, and the limit is {made - 1}"
    assert finding.source.file == "update_faults.cu"


@pytest.mark.parametrize(
    ("launches", "header", "reason"),
    [
        (0, {}, "no graph was launched"),
        (1, {"stopped": "the disk is full"}, "stopped early: the disk is full"),
        (1, {"ending": Ending("signal", 9)}, "stopped early: the program died of SIGKILL"),
        (1, {"ending": Ending("running")}, "still running"),
        (1, {"ending": Ending("signal", 2, requested=True)}, None),
    ],
)
def test_a_gate_that_saw_too_little_exits_with_2(saved, launches, header, reason):
    program = rank_program(0, launches=launches)
    for name, value in header.items():
        setattr(program.header, name, value)
    path = saved(program)
    assert check(path).exit_code == (2 if "stopped" in header else 0)
    done = check(path, "--fail-on", "error")
    assert done.exit_code == (2 if reason else 0) and (reason or "") in done.stderr


def save_run(folder, stale_worker=True):
    """What `record -o run.reel` leaves of two processes, beside a trace of an earlier run."""
    for name, run, pid, stale in (
        ("run.reel", "now", 1, False),
        ("run.pid2.reel", "now", 2, stale_worker),
        ("run.pid3.reel", "earlier", 3, True),
    ):
        trace = rank_program(0, stale=stale).build()
        header = trace.header
        header.environment, header.run, header.pid, header.processes = {}, run, pid, 2
        header.stands_for_run = name == "run.reel"
        write_trace(trace, folder / name)
    return folder / "run.reel"


def test_a_fault_in_another_process_of_the_run_fails_the_gate(tmp_path):
    done = check(save_run(tmp_path), "--fail-on", "error")
    assert done.exit_code == 1 and "in run.pid2: run.pid2.reel" in done.stdout


def test_exported_findings_cover_the_whole_run(tmp_path):
    words = "export", str(save_run(tmp_path)), "--to", "sarif", "-o", "-"
    (run,) = json.loads(CliRunner().invoke(main, words).stdout)["runs"]
    assert [each["ruleId"] for each in run["results"]] == ["stale-pointer"]


def test_a_trace_of_an_earlier_run_is_not_part_of_this_one(tmp_path):
    done = check(save_run(tmp_path, stale_worker=False), "--fail-on", "error")
    assert done.exit_code == 0 and "of 2 processes" in done.stdout


def test_the_gate_cannot_pass_without_the_traces_of_the_other_processes(tmp_path):
    path = save_run(tmp_path)
    shutil.copy(path, tmp_path / "copy.reel")
    (tmp_path / "run.pid2.reel").unlink()
    assert "1 other process of this run" in check(path).stdout
    done = check(path, "--fail-on", "error")
    assert done.exit_code == 2 and "1 other process of this run" in done.stderr


def test_an_empty_trace_does_not_pass_any_limit():
    limits = {"max_instantiations": 0, "no_refused_updates": True, "portable_to": "hip"}
    checked = graphreel.check(Program().build(), **limits)
    assert (checked.passed, checked.failing) == (False, [])


def test_a_baseline_outlives_moved_lines_but_not_another_function(saved, tmp_path):
    baseline = tmp_path / "accepted findings.txt"
    original = saved(rank_program(0, stale=True))
    assert check(original, "--write-baseline", baseline).exit_code == 0
    assert baseline.read_text().splitlines()[1:] == ["stale-pointer main"]
    assert check(original, "--write-baseline", baseline).exit_code == 2
    moved = rank_program(3, stale=True)
    frames = moved.definitions.frames
    frames[:] = [type(each)("main", each.file, each.line + 50, own=True) for each in frames]
    done = check(saved(moved, "moved.reel"), "--baseline", baseline)
    assert done.exit_code == 0 and "1 ignored or in the baseline" in done.stdout
    assert check(STALE, "--baseline", baseline).exit_code == 1


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_baseline_can_be_typed_or_be_the_output_of_check(tmp_path, encoding):
    typed = "# why\r\n\r\n Stale-Pointer\tinput_rebound  # later \r\nhang f()::{lambda()#1}\r\n"
    for text in typed, check(STALE, "--json").stdout:
        (tmp_path / "baseline").write_text(text, encoding)
        assert graphreel.check(STALE, baseline=tmp_path / "baseline").passed


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file"),
        (b"stale-pointr main\n", "Did you mean stale-pointer?"),
        ("crash main".encode("utf-16"), "is not UTF-8 text"),
        (b"crash main\nstale-pointer\n", "baseline:2: expected a code, then a function"),
        (b'{"calls": 3}', "missing required field `findings`"),
        (STALE.read_bytes(), "is not UTF-8 text"),
    ],
    ids=range(6),
)
def test_a_bad_baseline_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "baseline").write_bytes(content)
    done = check(STALE, "--baseline", tmp_path / "baseline")
    assert done.exit_code == 2 and message in done.stderr


def test_a_misspelt_code_is_refused():
    done = check(STALE, "--ignore", "stale_pointer")
    assert done.exit_code == 2 and "Did you mean stale-pointer?" in done.stderr
