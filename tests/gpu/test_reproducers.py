import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphreel.analysis.trimming.reduce_targets import find_refusal, verdict_target
from graphreel.analysis.trimming.reduction import reduce_trace
from graphreel.model.run import Run
from graphreel.replay.reproducer.program import write_reproducer
from graphreel.replay.reproducer.verifying import verify
from support.replaying import sample
from support.running import TRACES, graphreel, table
from support.update_cases import case_reproducers, printed_verdict

pytestmark = pytest.mark.gpu

# Between them: threads, failed captures, launch attributes, pools, clones, inner graphs and edits.
RECORDINGS = """gpt2-decode stale-pointer resnet_train jax_mlp triton_softmax update_mix
    other_thread_device_sync end_on_other_thread unjoined_side_stream malloc_during_capture
    healthy_alloc_and_free_nodes pool_memory_freed conditional_node child_graph_updated""".split()


def outputs_of(reproducers):
    def output(reproducer):
        try:
            return verify(reproducer).output
        except Exception as error:
            return [f"error: {error}"]

    with ThreadPoolExecutor(min(os.cpu_count(), 12)) as pool:
        return dict(zip(reproducers, pool.map(output, reproducers.values()), strict=True))


def unfaithful(outputs):
    return {
        name: [line for line in lines if "; recorded" in line][:6] + lines[-2:]
        for name, lines in outputs.items()
        if not lines or not lines[-1].endswith(" 0 not as recorded")
    }


def test_each_update_case_gives_its_recorded_verdict():
    outputs = outputs_of(case_reproducers("cuda"))
    assert not unfaithful(outputs), repr(unfaithful(outputs))
    for row in table("update_cases.tsv"):
        (line,) = (line for line in outputs[row["case"]] if "verdict" in line)
        result, node, from_node = printed_verdict(line)
        # The table's program has no name for the copy of a node inside a child graph.
        node = "other" if row["error_node"] == "other" and node != "-" else node
        expected = row["result"], row["error_node"], row["error_from_node"]
        assert (result, node, from_node) == expected, (row["case"], line)


def test_whole_programs_and_a_reduced_one_answer_as_recorded():
    run = Run(sample("decode-update"))
    traces = {name: sample(name) for name in RECORDINGS}
    traces["reduced"] = reduce_trace(run, verdict_target(run, find_refusal(run))).trace
    outputs = outputs_of({name: write_reproducer(each, "cuda") for name, each in traces.items()})
    assert not unfaithful(outputs), repr(unfaithful(outputs))
    assert "verdict TOPOLOGY_CHANGED" in outputs["reduced"][1], outputs["reduced"]


def test_verify_says_that_a_refusal_still_fails(tmp_path):
    graphreel("reduce", TRACES / "decode-update.reel", "-o", tmp_path / "small.reel")
    done = graphreel("export", "small.reel", "--to", "cuda", "--verify", cwd=tmp_path)
    assert done.returncode == 1 and "still fails" in done.stdout, done.stdout + done.stderr
