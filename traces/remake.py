"""Records the committed traces anew. It needs an H100 or H200, nvcc, PyTorch, JAX and CuPy.

usage: python traces/remake.py [PATTERN...]

Only traces whose paths contain a pattern are remade, or all if there is none.
"""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))

from graphreel.analysis.values.kept_pages import trace_with_values  # noqa: E402
from graphreel.analysis.values.stepped import stepped_launches  # noqa: E402
from graphreel.format.reader import read_trace  # noqa: E402
from graphreel.format.scrubbing import without_machine  # noqa: E402
from graphreel.format.writer import write_trace  # noqa: E402
from graphreel.model.run import Run  # noqa: E402
from support.checking import MARKED_PROGRAMS  # noqa: E402
from support.compared_cases import COMMITTED, RECORDED, paths_of, record_cases  # noqa: E402
from support.running import GRAPHREEL, table  # noqa: E402
from support.workloads import command_of  # noqa: E402

# Each trace, without its suffix, and the workload with its arguments.
RECORDINGS = {
    "traces/gpt2-decode": "gpt2_decode.py 20",
    "traces/decode-update": "decode_update.cu",
    "traces/update-cases": "update_cases.cu",
    "traces/update-effects": "update_effects.cu",
    "traces/stale-pointer": "torch_faults.py input_rebound",
    "traces/two-vendors": "two_vendors.c",
    "tests/recorded/decode_update_again": "decode_update.cu",
    "tests/recorded/update_pairs": "update_pairs.cu 1 3000",
    "tests/recorded/update_mix": "update_mix.cu 2 600",
    "tests/recorded/inference_server": "inference_server.py 20 --sizes 4 --pieces 5",
    "tests/recorded/resnet_train": "resnet_train.py 10",
    "tests/recorded/llama_compile": "llama_compile.py 10",
    "tests/recorded/jax_mlp": "jax_mlp.py 50",
    "tests/recorded/cupy_stencil": "cupy_stencil.py 50",
    "tests/recorded/triton_softmax": "triton_softmax.py 50",
    "tests/recorded/two_workers": "two_workers.py 50",
    "tests/recorded/names/rebound_cases": "rebound_cases.py",
    "tests/recorded/names/adapter_swapped": "model_cases.py adapter_swapped",
    "tests/recorded/names/compile_train": "compile_train.py",
    "tests/recorded/names/numba_saxpy": "numba_saxpy.py",
    "tests/recorded/names/llama_7b": "llama_7b.py 10",
    "tests/recorded/names/llama_7b_hooks": "with_hooks.py llama_7b.py 2",
    "tests/recorded/names/ddp_step": "ddp_step.py",
    "tests/recorded/names/ddp_step_hooks": "with_hooks.py ddp_step.py",
    "tests/recorded/names/decode_hooks": "with_hooks.py model_cases.py healthy_decode",
    "tests/recorded/timed/timed_graphs": "timed_graphs.cu",
    "tests/recorded/healthy_offload": "healthy_offload.py",
    "tests/recorded/profile/private_pools": "private_pools.py",
    "tests/recorded/timed/llama_7b_timed": "llama_7b.py 70",
    "tests/recorded/timed/llama_7b_slow": "llama_7b_slow.py 70",
    "tests/recorded/profile/shared_pool": "private_pools.py shared",
    "tests/recorded/profile/expandable_pools": "private_pools.py expandable",
    **{
        f"tests/recorded/profile/rerecords_{mode}": f"compile_rerecords.py {mode}"
        for mode in ("shapes", "params", "skip", "breaks")
    },
} | {
    f"tests/recorded/{Path(row['program']).stem}/{row['case']}": f"{row['program']} {row['case']}"
    for row in table("findings.tsv")
}
# These hold their memory, their own kernels and the values after each node.
WITH_VALUES = {
    "tests/recorded/values/pipeline": "pipeline.c",
    "tests/recorded/values/pipeline_weight": "pipeline.c weight",
    "tests/recorded/values/pipeline_race": "pipeline.c race",
    "tests/recorded/triggered/nan": "trigger_cases.cu f32",
}
# These hold values but no code, since their kernels are PyTorch's, Triton's or XLA's.
WITH_VALUES_ONLY = {
    "tests/recorded/values/hooked_layer": "hooked_layer.py tests/recorded/values/hooked_layer.npy",
    "tests/recorded/values/jax_small_nan": "jax_small_nan.py",
} | {
    f"tests/recorded/values/{case}": f"{program} {case}"
    for program, case in [
        ("torch_cases.py", "pool_garbage_in_padding"),
        ("other_cases.py", "triton_pointer_table_stale"),
        ("unwritten_cases.py", "healthy_padding_stays_in_its_rows"),
    ]
}
# These hold the memory and the kernels of the launch that fired the trigger.
TRIGGERED = {
    "tests/recorded/triggered/fault": "trigger_cases.cu fault",
    "tests/recorded/triggered/mask": "trigger_cases.cu mask",
}
# These hold fingerprints. So do the committed rows of tests/tables/compare_cases.tsv.
COMPARED = {f"traces/decoder-{mode}": "tiny_decoder.py" for mode in ("eager", "graph")}
# Every case that these programs list is recorded.
CASE_PROGRAMS = ["update_faults.cu", *MARKED_PROGRAMS]


def cases_of(program, folder):
    listed = subprocess.check_output([*command_of(program, folder), "--list"], text=True)
    stem = Path(program).stem
    return {f"tests/recorded/{stem}/{case}": f"{program} {case}" for case in listed.split()}


def remake(name, workload, folder):
    program, *arguments = workload.split()
    recorded = Path(tempfile.mkdtemp(dir=folder), "run.reel")
    options = ["-o", recorded]
    if "/triggered/" in name:
        options += "--trigger", "nan,fault"
    elif "/timed/" in name or "/profile/llama_7b" in name:
        options.append("--timing")
    elif name in WITH_VALUES:
        options.append("--memory")
    elif name in WITH_VALUES_ONLY:
        options += "--memory", "--every=1"
    elif name in COMPARED:
        options.append("--values")
    env = os.environ | {"EAGER": str(int(name.endswith("-eager")))}
    command = [*GRAPHREEL, "record", *options, "--", *command_of(program, folder), *arguments]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=env)
    if name in WITH_VALUES | WITH_VALUES_ONLY:
        plain, recorded = recorded, recorded.with_stem("values")
        command = [*GRAPHREEL, "bisect", plain, "-o", recorded]
        command += ["--nan"] if name.endswith("_nan") else []
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    if not recorded.exists():
        return f"{name}: FAILED\n{done.stderr}"
    output = ROOT / f"{name}.reel"
    output.parent.mkdir(parents=True, exist_ok=True)
    trace = read_trace(recorded)
    if name in WITH_VALUES_ONLY:
        trace = trace_with_values(stepped_launches(Run(trace)), input_bytes=1 << 19)
    write_trace(without_machine(trace), output, force=True)
    last_line = done.stdout.strip().rpartition("\n")[2]
    return f"{name}: exit {done.returncode}, {output.stat().st_size:,} bytes: {last_line[:200]}"


def remake_compared_cases(patterns, folder):
    rows = [
        row for row in COMMITTED if any(each in str(paths_of(row, RECORDED)) for each in patterns)
    ]
    if rows:
        record_cases(rows, folder, folder)
    for row, path in [(each, path) for each in rows for path in paths_of(each, folder)]:
        trace = without_machine(read_trace(path))
        # A forked child has its parent's command line.
        trace.header.command = [row["program"], row["case"]]
        write_trace(trace, RECORDED / path.name, force=True)
        print(f"{path.stem}: {(RECORDED / path.name).stat().st_size:,} bytes", flush=True)


def main(patterns):
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(os.cpu_count()) as pool:
        folder, recordings = Path(scratch), RECORDINGS | WITH_VALUES | WITH_VALUES_ONLY | TRIGGERED
        recordings |= COMPARED
        for cases in pool.map(lambda program: cases_of(program, folder), CASE_PROGRAMS):
            recordings |= cases
        names = [name for name in recordings if any(each in name for each in patterns or [""])]
        for line in pool.map(lambda name: remake(name, recordings[name], folder), names):
            print(line, flush=True)
        remake_compared_cases(patterns or [""], folder)


if __name__ == "__main__":
    main(sys.argv[1:])
