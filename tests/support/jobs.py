"""Python programs on the fake driver, and folders of made-up ranks."""

import os

from graphreel.format.writer import write_trace
from support.fake import build_driver
from support.graphs import BUFFER, Program
from support.running import TESTS


def fake_gpu_environment(folder):
    """One in which `import fake_gpu` works, and which no launcher or pytest has touched."""
    words = "PYTEST", "RANK", "SLURM", "WORLD_SIZE"
    own = {name: text for name, text in os.environ.items() if not any(w in name for w in words)}
    programs = str(TESTS / "support" / "programs")
    return own | {"FAKE_DRIVER": str(build_driver(folder)), "PYTHONPATH": programs}


def rank_program(rank, ranks=4, steps=("load", "scale", "store"), launches=5, stale=False):
    """Healthy ranks differ in addresses and arguments, and rank 0 does more outside graphs."""
    program, address = Program(), BUFFER + (rank << 24)
    program.header.host = f"node{rank // 2}"
    program.header.environment = {"RANK": str(rank), "WORLD_SIZE": str(ranks)}
    if not rank:
        program.call("launch_kernel", kernel=program.kernel("log"), stream=program.stream, line=5)
        program.call("synchronize_device", line=6)
    program.call("allocate", address=address, size=4096, line=10)
    common = {"pointer": address, "scalar": rank, "line": 20}
    steps = [(step, {}) if isinstance(step, str) else step for step in steps]
    steps = [(name, own if name == "memset" else common | own) for name, own in steps]
    graph = program.capture(*steps)
    executable = program.instantiate(graph, line=30)
    if stale:
        program.call("free", address=address, line=35)
    for _ in range(launches):
        program.launch(executable, line=40)
        program.call("synchronize_stream", stream=program.stream, line=41)
    return program


def write_job(folder, ranks=4, odd=None, **common):
    """`odd` holds, by rank, the arguments that differ."""
    folder.mkdir(exist_ok=True)
    for rank in range(ranks):
        trace = rank_program(rank, ranks, **common | (odd or {}).get(rank, {})).build()
        write_trace(trace, folder / f"{trace.header.host}-rank{rank}.reel")
    return folder
