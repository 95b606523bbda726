"""How `record` names the traces of many processes, outside a launcher and inside one."""

import re
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import graphreel as api
from graphreel.tracer.destination import Destination, claim_unused_path, safe_name
from support.graphs import BUFFER, Program
from support.jobs import fake_gpu_environment
from support.running import GRAPHREEL

HOST = safe_name(socket.gethostname())
RANK = """\
import os, fake_gpu as gpu
buffer = gpu.allocate()
def step():
    gpu.work(buffer)
    if "2" in (os.environ.get("RANK"), os.environ.get("OMPI_COMM_WORLD_RANK")):
        gpu.work(buffer)
gpu.launch(gpu.instantiate(gpu.capture(step)))
"""


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    return fake_gpu_environment(tmp_path_factory.mktemp("driver"))


def launcher(variables):
    """Starts four of a command at once, as a launcher does."""
    return ["sh", "-c", f'for r in 0 1 2 3; do {variables} "$@" & done; wait', "launcher"]


TORCHRUN = launcher("SLURM_PROCID=0 SLURM_NTASKS=1 RANK=$r WORLD_SIZE=4 TORCHELASTIC_RUN_ID=none")
MPIRUN = launcher("OMPI_COMM_WORLD_RANK=$r OMPI_COMM_WORLD_SIZE=4 PMIX_NAMESPACE=prterun@1")


@pytest.fixture
def start(tmp_path, environment):
    def run(*front):
        (tmp_path / "step.py").write_text(RANK)
        command = [*front, sys.executable, "step.py"]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=120)
        return sorted(str(path.relative_to(tmp_path)) for path in tmp_path.rglob("*.*l"))

    return run


def record(*options):
    return [*GRAPHREEL, "record", *options, "--"]


@pytest.mark.parametrize(
    ("front", "folder"),
    [
        ([*record("-o", "job/"), *TORCHRUN], "job"),
        ([*MPIRUN, *record()], "step-prterun_1"),
        ([*TORCHRUN, *record()], r"step-job\d+"),
    ],
    ids=["outside", "mpirun's default", "torchrun's default"],
)
def test_each_rank_writes_into_one_folder(start, tmp_path, front, folder):
    names = start(*front)
    made = names[0].partition("/")[0]
    assert re.fullmatch(folder, made)
    assert names == [f"{made}/{HOST}-rank{rank}.reel" for rank in range(4)]
    (divergence,) = api.diff_ranks(tmp_path / made).divergences
    assert (divergence.ranks, divergence.evidence[0].callers[0].place) == ([2], "step.py:6")


def test_inside_a_launcher_the_file_is_rank_0s(start, tmp_path):
    names = start(*TORCHRUN, *record("-o", "run.reel"))
    assert set(names) == {"run.reel", *(f"run.{HOST}-rank{rank}.reel" for rank in (1, 2, 3))}
    assert api.open(tmp_path / "run.reel").header.environment["RANK"] == "0"


def test_force_replaces_an_earlier_run_but_no_process_of_this_one(start):
    once = start(*record("-o", "job/"), *TORCHRUN)
    assert start(*record("-o", "job/", "--force"), *TORCHRUN) == once
    assert len(start(*record("-o", "job/"), *TORCHRUN)) == 8
    assert len(start(*record("-o", "same/", "--force"), *launcher("RANK=0"))) == 12


def test_a_process_without_a_rank_is_named_by_its_gpu(tmp_path):
    program = Program()
    program.header.host, program.header.pid = "../n 1", 42
    program.header.environment = {"CUDA_VISIBLE_DEVICES": "4,6"}
    program.call("allocate", address=BUFFER, size=64, device=1)
    with Destination.choose(f"{tmp_path}/", ["x"], False).claim(program.build(), True) as path:
        assert path == tmp_path / "_n_1-gpu6-pid42.reel"
    assert not list(tmp_path.iterdir())


def test_no_two_writers_get_one_name(tmp_path):
    def write(number):
        with claim_unused_path(tmp_path / "rank0") as path:
            path.write_text(str(number))

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(write, range(100)))
    assert sorted(int(path.read_text()) for path in tmp_path.iterdir()) == list(range(100))


def test_a_rank_that_died_in_a_call_did_not_hang_until_its_launcher_ended(tmp_path, environment):
    crash = "import fake_gpu as gpu; gpu.launch(gpu.build(gpu.allocate(), 11))"
    command = [*record("-o", "run.reel"), "sh", "-c", '"$@"; sleep 2', "sh", sys.executable, "-c"]
    subprocess.run([*command, crash], cwd=tmp_path, env=environment, check=True)
    checked = api.check(tmp_path / "run.reel")
    assert "hang" not in [each.code for each in checked.findings] and not checked.passed
