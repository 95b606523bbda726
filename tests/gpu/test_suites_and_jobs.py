"""The pytest plugin on a PyTorch suite, and jobs under real launchers."""

import os
import shutil
import socket
import subprocess
import sys

import pytest

import graphreel as api
from support.running import GRAPHREEL, WORKLOADS, graphreel, graphreel_json

pytestmark = pytest.mark.gpu


def line_of(program, comment):
    lines = (WORKLOADS / program).read_text().splitlines()
    return 1 + next(number for number, line in enumerate(lines) if line.endswith(f"# {comment}"))


def run(folder, *command):
    environment = {name: text for name, text in os.environ.items() if "PYTEST" not in name}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    done = subprocess.run([*map(str, command)], cwd=folder, env=environment, timeout=150, **options)
    print(done.stdout)
    return done


@pytest.mark.parametrize("workers", [0, 2])
def test_a_suite_of_ten_fails_exactly_the_test_with_the_stale_pointer(tmp_path, workers):
    shutil.copy(WORKLOADS / "torch_suite.py", tmp_path / "test_suite.py")
    done = run(tmp_path, sys.executable, "-m", "pytest", "--graphreel", "-n", workers)
    assert done.returncode == 1 and "1 failed, 9 passed" in done.stdout
    assert "FAILED test_suite.py::test_input_is_rebound" in done.stdout
    assert "error[stale-pointer]" in done.stdout
    (kept,) = (tmp_path / "graphreel-traces").iterdir()
    (finding,) = api.check(kept).failing
    assert finding.source.place == f"test_suite.py:{line_of('torch_suite.py', 'culprit')}"
    assert api.open(kept).launches["range"].iloc[-1].endswith("::test_input_is_rebound")


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    rendezvous = f"--master-addr=127.0.0.1 --master-port={port}".split()
    return ["torchrun", "--nproc-per-node=4", *rendezvous, "--no-python"]


def mpirun():
    return ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "4"]


@pytest.mark.parametrize("where", ["outside", "inside"])
@pytest.mark.parametrize("launcher", [torchrun, mpirun])
def test_diff_names_the_rank_that_builds_another_graph(tmp_path, launcher, where):
    record = [*GRAPHREEL, "record", "-o", "job/", "--"]
    front = [*record, *launcher()] if where == "outside" else [*launcher(), *record]
    assert run(tmp_path, *front, "python3", WORKLOADS / "ranks.py", 2).returncode == 0
    job = tmp_path / "job"
    for command in "info", "check", "diff":
        print(graphreel(command, job).stdout)
    names = sorted(path.name for path in job.iterdir())
    assert names == [f"{socket.gethostname()}-rank{rank}.reel" for rank in range(4)]
    (divergence,) = graphreel_json("diff", job)["divergences"]
    assert divergence["ranks"] == [2]
    assert divergence["source"]["line"] == line_of("ranks.py", "differs")
    assert graphreel("check", job, "--fail-on", "warning").returncode == 0
