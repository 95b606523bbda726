"""One source, recorded on an NVIDIA GPU, and here on AMD's runtime with a difference planted."""

import pytest

from graphreel.analysis.diff.runs import diff_runs
from graphreel.model.run import Run
from graphreel.report.diff import group_divergences
from support.fake import record
from support.hip import build_hip_program, code_object, soft_environment
from support.replaying import kinds, on_soft, sample
from support.running import WORKLOADS


@pytest.fixture(scope="module")
def on_hip(tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_vendors")
    program = build_hip_program(WORKLOADS / "two_vendors.c", folder / "two_vendors")
    (folder / "kernels").write_bytes(code_object(WORKLOADS / "two_vendors_kernels.cu"))

    def run(*planted):
        place = tmp_path_factory.mktemp("run")
        done, trace = record(place, program, folder / "kernels", *planted, env=soft_environment())
        assert done.returncode == 0, done.stderr
        return trace

    return run


def test_the_same_program_does_not_diverge_between_vendors_or_from_its_replay(on_hip):
    trace = on_hip()
    diff = diff_runs(Run(sample("two-vendors")), Run(trace))
    assert (diff.divergences, diff.sides) == ([], ("CUDA", "HIP")) and diff.compared_calls > 30
    replayed = on_soft(trace).diff
    assert kinds(replayed) == [] and replayed.compared_dispatches == 16


@pytest.mark.parametrize(
    ("planted", "kind", "words"),
    [
        ("scalar", "arguments", "(scale) of graph 3 has argument 2"),
        ("edge", "topology", "waits for node 0 in CUDA, and node 1 in HIP"),
        ("launch", "calls", "only CUDA called cuGraphLaunch"),
    ],
)
def test_diff_leads_with_the_planted_difference(on_hip, planted, kind, words):
    groups = group_divergences(diff_runs(Run(sample("two-vendors")), Run(on_hip(planted))))
    assert (groups[0].first.kind, len(groups)) == (kind, 1), groups
    assert words in groups[0].first.message
