"""Healthy programs of many kinds: no command may find fault with them."""

import re
import subprocess

import pytest

from support.fake import record
from support.running import WORKLOADS, graphreel, graphreel_json
from support.workloads import command_of, nvcc, replays_bit_for_bit

pytestmark = pytest.mark.gpu

FEATURES = WORKLOADS / "rare_features.cu"
# What a replay says of each case that it cannot compare.
LIMITS = {
    "array_copy": "it copies to or from a CUDA array",
    "surface": "it copies to or from a CUDA array",
    "host_function": "its host functions do nothing",
    "heap_kept": "outside its snapshot",
    "device_launch": "launches a graph from the device",
}


def recorded_as_bare(folder, command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as bare:
        done, trace = record(folder, *command, options=["--memory"])
        assert (done.returncode, done.stdout) == (0, bare.stdout.read()), done.stderr
    checked = graphreel("check", "--fail-on", "warning", trace.path)
    assert checked.returncode == 0, checked.stdout
    return trace.path


def replays_and_bisects(path, case, *bisect_options):
    replays_bit_for_bit(path, case)
    assert graphreel_json("bisect", path, *bisect_options)["findings"] == []


@pytest.mark.parametrize("case", re.findall(r'\{"(\w+)",\s+\[', FEATURES.read_text()))
def test_a_rare_feature_replays_or_its_limit_is_named(tmp_path, built, case):
    options = "-std=c++17", "-g", "-rdc=true", "-lcuda", "-lcudadevrt"
    path = recorded_as_bare(tmp_path, [nvcc(FEATURES, built / FEATURES.stem, *options), case])
    if case in LIMITS:
        replayed = graphreel("replay", path, cwd=tmp_path)
        assert replayed.returncode == 2 and LIMITS[case] in replayed.stdout, replayed.stdout
        assert "error[" not in graphreel("bisect", path).stdout
    else:
        replays_and_bisects(path, case)
    verified = graphreel("export", path, "-o", tmp_path / "repro.cu", "--verify")
    assert verified.returncode == 0, verified.stdout + verified.stderr


@pytest.mark.parametrize(
    "case",
    [
        *"flash_attention cudnn_attention fft dropout lstm cholesky training".split(),
        "training backend:cudaMallocAsync",
        "training expandable_segments:True",
    ],
)
def test_a_librarys_graph_replays_and_holds_no_nan(tmp_path, built, case):
    command = [*command_of("library_graphs.py", built), *case.split()]
    replays_and_bisects(recorded_as_bare(tmp_path, command), case, "--nan")
