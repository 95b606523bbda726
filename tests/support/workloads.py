"""Builds, starts and replays the programs of tests/workloads, on a machine with an NVIDIA GPU."""

import fcntl
import subprocess

from support.running import WORKLOADS, graphreel_json

APPLICATIONS = [
    "gpt2_decode.py",
    "resnet_train.py",
    "llama_compile.py",
    "jax_mlp.py",
    "cupy_stencil.py",
    "triton_softmax.py",
    "two_workers.py",
    "decode_update.cu",
]


def nvcc(source, output, *options):
    # Several processes may want the same program at once.
    with open(f"{output}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not output.exists():
            subprocess.run(["nvcc", "-arch=sm_90", *options, source, "-o", output], check=True)
    return output


def command_of(program, folder):
    """The command that runs a workload, which is built in `folder` if it needs building."""
    source = WORKLOADS / program
    if source.suffix == ".py":
        return ["python3", source]
    if source.suffix == ".cu":
        return [nvcc(source, folder / source.stem, "-std=c++17", "-g", "-lcuda")]
    kernels = source.with_name(f"{source.stem}_kernels.cu")
    cubin = nvcc(kernels, folder / f"{kernels.stem}.cubin", "-cubin")
    return [nvcc(source, folder / source.stem, "-g", "-lcuda"), cubin]


def replays_bit_for_bit(path, label):
    result = graphreel_json("replay", path, "--on", "cuda", "-o", path.with_suffix(".replayed"))
    print(
        f"{label}: {result['compared_bytes']:,} bytes compared, {result['differing_bytes']} differ"
    )
    assert result["divergences"] == [], result
    assert result["compared_bytes"] > 0 and result["differing_bytes"] == 0, result
