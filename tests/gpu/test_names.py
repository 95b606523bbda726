"""Names on the real driver: they are right, and learning them changes nothing in the program."""

import re
import subprocess

import pytest

from graphreel.analysis.checks.runner import check_run
from graphreel.model.facts import Facts
from graphreel.model.run import Run
from graphreel.model.tensors import Tensors
from support.fake import record
from support.hook_reference import agreement
from support.named_programs import assert_fused_kernels_have_modules, assert_rebound_as_marked
from support.running import WORKLOADS

pytestmark = pytest.mark.gpu


def command(workload, *wrapper):
    program, *arguments = workload.split()
    return ["python3", *(WORKLOADS / each for each in (*wrapper, program)), *arguments]


def recorded(folder, *words):
    folder.mkdir(exist_ok=True)
    done, trace = record(folder, *words)
    assert done.returncode == 0 and not trace.header.notes, (done.stderr, trace.header.notes)
    return done.stdout, Run(trace)


@pytest.mark.parametrize(
    "workload", ["model_cases.py healthy_decode", "llama_7b.py 2", "ddp_step.py"]
)
def test_nodes_have_the_module_and_op_that_hooks_see(tmp_path, workload):
    _, hooked = recorded(tmp_path / "hooked", *command(workload, "with_hooks.py"))
    _, plain = recorded(tmp_path / "plain", *command(workload))
    right, count = agreement(hooked, plain)
    print(f"{workload}: {right} of {count} nodes")
    assert count > 40 and right >= 0.95 * count


@pytest.mark.parametrize("workload", ["llama_compile.py 10", "ddp_step.py"])
def test_the_same_kernels_run_and_as_much_is_compiled(tmp_path, monkeypatch, workload):
    def facts(output):
        return re.findall(r"^(?:checksum|kernels|compiled)=\S+", output, re.MULTILINE)

    words = command(workload, "with_profiler.py")
    monkeypatch.setenv("TORCHINDUCTOR_COMPILE_THREADS", "1")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "torchinductor_bare"))
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path / "torchinductor_recorded"))
        output, run = recorded(tmp_path, *words)
        bare = process.stdout.read()
    print(workload, *facts(output))
    assert facts(output) == facts(bare) and len(facts(bare)) == 3 and "kernels=0" not in bare
    if "compile" in workload:
        assert_fused_kernels_have_modules(run)


def test_odd_modules_and_tensors_are_left_alone(tmp_path):
    words = ["python3", "-I", WORKLOADS / "odd_modules.py"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as bare:
        output, run = recorded(tmp_path, *words)
        assert output == bare.stdout.read() and "[True, True]" in output
    first = int(run.nodes.first_param_row[1])
    assert run.derived(Facts).scope_text(first) == "touchy, aten::linear"
    assert {"touchy.weight", "scale", "shift.inner"} <= set(run.derived(Tensors).names)


def test_replaced_tensors_are_found_and_their_look_alikes_are_not(tmp_path):
    _, run = recorded(tmp_path, *command("rebound_cases.py"))
    assert_rebound_as_marked(check_run(run))
