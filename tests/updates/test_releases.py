"""Each release's rules against its recorded answers, and against itself where it is installed."""

import json
import shutil

import msgspec
import pytest

import graphreel
from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.updates.predict_batch import predict_batch
from graphreel.analysis.updates.verdict import RESULTS
from graphreel.format.reader import read_trace
from graphreel.model.run import Run
from graphreel.spec.releases import named_rules, nearest_rules
from support import running
from support.hip import installed_hip
from support.release_rules import (
    HIP_RELEASES,
    MEASURED_TRACES,
    RECORDED,
    answers_path,
    compare_with_rules,
    replayed_answers,
)
from support.replaying import kinds, on_soft, sample

CASES = RECORDED / "hip_releases.reel"
CHILD_UPDATE = running.TESTS / "recorded" / "update_faults" / "child_graph_updated.reel"
each_release = pytest.mark.parametrize("release", HIP_RELEASES)


def recorded_answers(release, path):
    return json.loads(answers_path(release).read_text())[path.stem]


def as_recorded_on(release, path):
    trace = read_trace(path)
    major, minor = map(int, release.split("."))
    version = major * 10_000_000 + minor * 100_000
    trace.header.runtimes[:] = [
        msgspec.structs.replace(each, version=version) for each in trace.header.runtimes
    ]
    return trace


def unapplied_count(trace):
    findings = check_run(Run(trace)).findings
    return sum(f.count for f in findings if (f.severity, f.code) == ("error", "unapplied-update"))


@each_release
@pytest.mark.parametrize("path", MEASURED_TRACES, ids=lambda path: path.stem)
def test_the_rules_predict_the_recorded_answers(release, path):
    answers = recorded_answers(release, path)
    compared, wrong = compare_with_rules(read_trace(path), release, answers)
    assert wrong == []
    assert compared > 2 / 3 * len(answers)


def test_the_answers_tell_the_releases_apart():
    for release in HIP_RELEASES:
        for other in set(HIP_RELEASES) - {release}:
            assert compare_with_rules(read_trace(CASES), other, recorded_answers(release, CASES))[1]


@each_release
def test_the_3000_pairs(release):
    run = Run(sample("update_pairs"))
    predicted = predict_batch(run, named_rules("hip", release))
    nodes = [int(run.nodes.number[node]) if node else -1 for node in predicted.error_node]
    assert list(zip([RESULTS[each] for each in predicted.result], nodes, strict=True)) == [
        (each["result"], each["error_node"]) for each in running.table("update_pairs_hip.jsonl")
    ]


@each_release
def test_an_installed_release_still_gives_its_answers(release):
    installed_hip(release)
    replay = on_soft(read_trace(CASES), version=release)
    assert replay.runtime.release == f"HIP {release}"
    compared, wrong = compare_with_rules(replay.original.trace, release, replayed_answers(replay))
    assert wrong == [] and compared >= 9


def test_every_update_that_7_2_dropped_is_an_error():
    dropped = [differs for _, _, differs in recorded_answers("7.2", CASES) if differs]
    assert unapplied_count(read_trace(CASES)) == len(dropped) == 7


def test_a_trace_is_judged_by_its_own_release():
    # Each count includes the three updates that HIP 6 misreads.
    assert [unapplied_count(as_recorded_on(each, CASES)) for each in ("6.3", "6.4")] == [5, 6]


def test_on_7_2_packet_capture_makes_no_difference():
    trace = read_trace(CASES)
    trace.header.environment["DEBUG_CLR_GRAPH_PACKET_CAPTURE"] = "0"
    assert unapplied_count(trace) == 7


@pytest.mark.parametrize(
    ("version", "name"), [(60100000, "6.3"), (70100000, "7.2"), (71526333, "7.2"), (0, "7.2")]
)
def test_a_release_that_was_not_measured_gets_the_nearest_rules(version, name):
    assert nearest_rules("hip", version).name == f"HIP {name}"


def test_the_option_picks_the_release_of_predictions():
    def crashes(*options):
        report = running.graphreel_json("updates", running.TRACES / "update-cases.reel", *options)
        results = [each["predicted"]["hip"]["result"] for each in report["updates"]]
        return report["rules"]["hip"], results.count("CRASH")

    assert [crashes(), crashes("--hip", "rocm-6.3.3")] == [("HIP 7.2", 0), ("HIP 6.3", 1)]
    done = running.graphreel("check", CASES, "--hip", "5.7")
    assert done.returncode == 2
    assert "HIP 5.7 have not been measured\n  Known: HIP 6.3, HIP 6.4, HIP 7.2" in done.stderr


def test_a_job_and_a_table_follow_the_version(tmp_path):
    shutil.copy(CHILD_UPDATE, tmp_path / "rank0.reel")
    (finding,) = graphreel.check(tmp_path, portable_to="hip", version="6.4").failing
    assert finding.message.startswith("HIP 6.4 is predicted to accept 1 update")
    tables = (graphreel.open(CASES, version=each).updates for each in (None, "6.4"))
    assert [list(each.predicted_hip).count("CRASH") for each in tables] == [1, 2]


def test_the_gate_can_ask_what_another_release_does_to_a_hip_trace():
    def failing(**options):
        checked = graphreel.check(CASES, portable_to="hip", **options)
        return [each.message for each in checked.failing if each.code == "portability"]

    assert failing() == []
    assert "HIP 6.3 is predicted to crash on 2 updates" in failing(version="6.3")
    assert not any("CUDA" in each for each in failing(version="6.3"))


def test_a_diff_of_two_replays_shows_what_an_upgrade_changes():
    installed_hip("7.2")
    old, new = (on_soft(sample("update-cases"), version=each).trace for each in ("6.3", "7.2"))
    diff = graphreel.diff(old, new)
    assert diff.sides == ("HIP 6.3", "HIP 7.2")
    assert {"crash", "verdict"} <= set(kinds(diff))
