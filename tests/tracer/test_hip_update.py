"""A HIP program's recording, held against the measured tables and replayed on both vendors."""

import pytest

from graphreel.replay.replaying import replay_trace
from graphreel.spec.enums import UPDATE_RESULT
from support.fake import calls_of, record
from support.hip import hip_command, soft_environment
from support.replaying import on_soft, sample
from support.running import table

CASES = """
    kernel_scalar chain_node_added join_order_swapped_mixed_types branches_created_in_other_order
    memset_2d_pointer
""".split()


def measured(name):
    results = {row["case"]: row["result"] for row in table(name)}
    return [results[case] for case in CASES]


def verdicts(trace):
    return [UPDATE_RESULT.name_of(c["update_result"]) for c in calls_of(trace, "update_graph")]


def test_a_fresh_recording_is_like_the_sample_and_replays_on_hip(tmp_path):
    done, trace = record(tmp_path, *hip_command("hip_update.c", tmp_path), env=soft_environment())
    assert done.stdout.split()[::2] == CASES
    assert verdicts(trace) == verdicts(sample("hip-update")) == measured("update_cases_hip.tsv")
    replay = on_soft(trace)
    assert (replay.diff.divergences, replay.skipped) == ([], 0)


@pytest.mark.gpu
def test_on_cuda_the_sample_diverges_where_the_tables_differ():
    trace = sample("hip-update")
    replay = replay_trace(trace, on="cuda")
    assert verdicts(replay.trace) == measured("update_cases.tsv")
    updates = [call.number for call in calls_of(trace, "update_graph")]
    diverged = [each.call for each in replay.diff.divergences if each.kind == "verdict"]
    assert diverged == updates[2:], replay.diff.divergences
