"""`record --values` and `compare`, as users run them, on the CPU driver."""

import hashlib
import json
import os
import subprocess
from functools import cache
from pathlib import Path

import pytest

import graphreel as library
from graphreel.format.fingerprints import has_fingerprints
from graphreel.format.reader import read_trace
from graphreel.tracer.environment import find_recorder, recording_environment, values_settings
from graphreel.tracer.finish_journal import open_journal
from support.compared_cases import RECORDED
from support.fake import line_with
from support.running import TESTS, TRACES, graphreel

SOURCE = Path(__file__).parent / "programs" / "steps.cpp"


@pytest.fixture(scope="module")
def journal(steps, tmp_path_factory):
    @cache
    def record(*words, launches=(), **variables):
        folder, settings = tmp_path_factory.mktemp("run"), values_settings(launches=launches)
        env = recording_environment(os.environ, find_recorder(), folder / "run", None, 0, settings)
        subprocess.run([steps, *words], env=env | variables, capture_output=True)
        return open_journal(next(folder.glob("*.journal")))

    return record


def both_ways(steps, folder, *words, options=("--eager-arg=--eager",), **more):
    return graphreel("compare", *options, "--", steps, *words, cwd=folder, **more)


def test_it_runs_a_command_both_ways_and_names_the_frozen_value(steps, tmp_path):
    done = both_ways(steps, tmp_path, "frozen", options=["--json", "--eager-env", "EAGER=1"])
    result = json.loads(done.stdout)
    (found,) = result["findings"]
    assert (done.returncode, result["cause"]) == (1, "frozen-value")
    assert (found["code"], found["launch"]) == ("graph-differs", 3)
    lines = [each["source"]["line"] for each in found["evidence"]]
    assert line_with(SOURCE, "frozen") in lines
    assert "the graph holds 2.0 where the eager run passes 0.5 (argument 3)" in done.stdout
    (folder,) = tmp_path.iterdir()
    again = graphreel("compare", folder / "eager.reel", folder / "graph.reel")
    assert again.returncode == 1 and found["message"] in again.stdout


def test_a_healthy_program_keeps_its_output_and_reads_its_input_twice(steps, tmp_path):
    (seed := tmp_path / "seed").write_text("7")
    bare = subprocess.run([steps, "stdin"], input="7", capture_output=True, text=True).stdout
    with seed.open() as stdin:
        done = both_ways(steps, tmp_path, "stdin", stdin=stdin)
    assert done.returncode == 0 and done.stdout.startswith(f"{bare}{bare}the runs agree\n")
    assert "100% of the eager run" in done.stdout and "in 5 of 5 launches" in done.stdout


@pytest.mark.parametrize(
    ("word", "code", "start"),
    [("unseeded", 2, "warning[inputs-differ]"), ("by_mode", 1, "error[graph-differs]")],
)
def test_a_second_eager_run_tells_chance_from_the_mode(steps, tmp_path, word, code, start):
    done = both_ways(steps, tmp_path, word)
    assert done.returncode == code and start in done.stdout
    assert "the eager run is repeated" in done.stderr


def test_a_crash_is_no_agreement(steps, tmp_path):
    done = both_ways(steps, tmp_path, "crash")
    assert done.returncode == 2 and "in 3 of 3 launches" in done.stdout
    assert "SIGKILL" in done.stdout and "graphreel check" in done.stdout


def test_a_run_that_ends_early_is_compared_up_to_its_end(journal):
    result = library.compare(journal("--eager"), journal("short"))
    assert result.outcome == "same" and result.trace.compared_launches == 3
    assert "the eager run goes on for 4 kernels after the other run ends" in result.unchecked


def test_two_graph_runs_and_two_eager_runs_compare_too(journal):
    graphs = library.compare(journal(), journal("stale"))
    assert (graphs.cause, graphs.findings[0].launch) == ("not-refreshed", 3)
    assert any("has 5 graph launches too" in line for line in graphs.unchecked)
    assert (
        library.compare(journal("--eager"), journal("--eager", "frozen")).cause == "other-argument"
    )


def test_an_input_that_keeps_the_dummy_of_the_capture_is_the_graphs_fault(journal):
    result = library.compare(journal("--eager"), journal("never"))
    assert (result.cause, result.findings[0].launch) == ("not-refreshed", 1)


def test_chosen_launches_are_compared_in_their_place(journal):
    late = journal("frozen", launches=(range(4, 5),))
    result = library.compare(journal("--eager", "frozen"), late)
    assert result.outcome == "differs" and result.trace.compared_launches == 1
    assert "4 launches of the graph run had no fingerprints taken" in result.unchecked
    assert library.compare(journal("--eager"), late).outcome == "same"


def test_on_a_full_gpu_the_program_runs_and_nothing_passes_for_compared(journal):
    full = journal(FULL_GPU="1")
    assert full.header.ending.code == 0
    result = library.compare(journal("--eager", FULL_GPU="1"), full)
    assert result.outcome == "inconclusive" and "no launch" in result.problem
    assert any("free memory" in line for line in result.unchecked)


def test_a_run_without_work_says_how_it_ended(journal):
    with pytest.raises(library.GraphreelError, match="exited with code 3"):
        library.compare(journal("--eager"), journal("idle"))


def test_a_job_names_its_first_rank_and_a_missing_one(steps, tmp_path):
    ranks = 'for rank in 0 1 2; do RANK=$rank WORLD_SIZE=3 "$@" frozen; done'
    for name, words in ("eager", ["--eager"]), ("graph", []):
        command = "sh", "-c", ranks, "sh", steps, *words
        graphreel("record", "--values", "-o", f"{tmp_path}/{name}/", "--", *command)
    done = graphreel("compare", tmp_path / "eager", tmp_path / "graph")
    assert done.returncode == 1
    assert done.stdout.startswith("rank 1 is the first that differs, at launch 3:")
    assert "rank 2: the runs agree" in done.stdout
    next((tmp_path / "graph").glob("*rank1*")).unlink()
    result = library.compare(tmp_path / "eager", tmp_path / "graph")
    assert result.outcome == "inconclusive" and "no trace of rank 1" in result.problems[-1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([TRACES / "stale-pointer.reel"] * 2, "record --values"),
        (["--", "sh", "serve.sh"], "--eager-arg or --eager-env"),
        (["--eager-env", "EAGER", "--", "true"], "VAR=VALUE"),
        (["--eager-env", "EAGER=1", "--", "false"], "made no CUDA call"),
    ],
)
def test_bad_input_gets_the_next_step(tmp_path, arguments, message):
    done = graphreel("compare", *arguments, cwd=tmp_path)
    assert done.returncode == 2 and message in done.stderr
    assert not list(tmp_path.iterdir())


def test_sharing_removes_the_fingerprints(tmp_path):
    recorded, shared = RECORDED / "jax_step-faulty-graph.reel", tmp_path / "shared.reel"
    assert graphreel("trim", "--share", recorded, "-o", shared).returncode == 0
    assert has_fingerprints(read_trace(recorded)) and not read_trace(shared).blobs


def test_the_embedded_ptx_was_made_from_todays_kernel():
    folder = TESTS.parent / "tracer" / "csrc"
    sources = b"".join((folder / f"fingerprint.{end}").read_bytes() for end in ("h", "cu"))
    assert hashlib.sha256(sources).hexdigest() in (folder / "fingerprint.ptx").read_text()[:200]
