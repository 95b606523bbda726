"""Times start-up, the tables, a job's folder and the pytest plugin, each beside a reference.

usage: workflow_speed.py [start] [tables] [ranks] [plugin]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
import pandas as pd
from check_speed import command_cost
from mixed_trace import TRACES

import graphreel
from graphreel.analysis.tables import TABLES
from graphreel.format.writer import write_trace

sys.path.append(str(Path(__file__).parent.parent / "tests"))
from support.jobs import fake_gpu_environment

SUITE = """
import os, pytest, fake_gpu as gpu

@pytest.fixture(scope="session")
def shared():
    return gpu.build(gpu.allocate())

@pytest.mark.parametrize("turn", range(int(os.environ["TESTS"])))
def test_graph(shared, turn):
    buffer = gpu.allocate()
    executable = gpu.build(buffer)
    for _ in range(330):
        gpu.work(buffer), gpu.launch(executable)
    gpu.launch(shared), gpu.destroy(executable), gpu.free(buffer)

@pytest.mark.parametrize("turn", range(int(os.environ["TESTS"])))
def test_plain(turn):
    pass
"""


def best(work, rounds=3):
    def seconds():
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return min(seconds() for _ in range(rounds))


def python(*arguments, exits=(0,), **options):
    def run():
        done = subprocess.run([sys.executable, *arguments], stdout=subprocess.DEVNULL, **options)
        assert done.returncode in exits

    return run


def show(*rows):
    for position, row in enumerate(rows):
        print(f"| {' | '.join(row)} |" + ("" if position else "\n" + "| --- " * len(row) + "|"))
    print(flush=True)


def start(folder):
    runs = {
        "`python -c pass`": python("-c", "pass"),
        "`import graphreel`": python("-c", "import graphreel"),
        "`import click`": python("-c", "import click"),
        "`graphreel --help`": python("-m", "graphreel", "--help"),
    }
    show(
        ("Process", "Time"),
        *((name, f"{best(run, 15) * 1e3:.0f} ms") for name, run in runs.items()),
    )


def tables(folder):
    def build(path):
        trace = graphreel.open(path)
        return [getattr(trace, name) for name in TABLES]

    def row(name, calls):
        write_trace(TRACES[name](calls), path := folder / f"{name}{calls}.reel")
        frames = build(path)
        parquet = [folder / f"{table}.parquet" for table in TABLES]
        for frame, file in zip(frames, parquet, strict=True):
            frame.to_parquet(file)
        times = best(lambda: build(path)), best(lambda: list(map(pd.read_parquet, parquet)))
        return f"{name}, {calls:,}", f"{sum(map(len, frames)):,}", *(f"{t:.2f} s" for t in times)

    names = "mixed", "recapture", "node_update", "many_graphs"
    rows = [row("mixed", 100_000), *(row(name, 1_000_000) for name in names)]
    show(("Trace, calls", "Rows", "Open and build all", "`read_parquet` of the same"), *rows)


def ranks(folder):
    trace, rows = TRACES["mixed"](100_000), []
    for count in 2, 16, 256:
        (job := folder / str(count)).mkdir()
        for rank in range(count):
            environment = {"RANK": str(rank), "WORLD_SIZE": str(count)}
            trace.header = msgspec.structs.replace(trace.header, environment=environment)
            write_trace(trace, job / f"rank{rank}.reel")
        costs = [command_cost(command, job) for command in ("check", "diff", "info")]
        rows.append((str(count), *(f"{seconds:.2f} s, {peak} MiB" for seconds, peak in costs)))
    show(("Ranks of 100,000 calls", "`check`", "`diff`", "`info`"), *rows)


def plugin(folder):
    (folder / "test_suite.py").write_text(SUITE)
    environment, rows = fake_gpu_environment(folder), []
    for kind, count in ("graph", 100), ("graph", 1000), ("plain", 1000):
        options = {"cwd": folder, "env": environment | {"TESTS": str(count)}}
        options["exits"] = (0,) if kind == "graph" else (0, 2)
        words = "-m", "pytest", "-q", f"test_suite.py::test_{kind}"
        off, idle, on = (
            best(python(*words, *more, **options), 2)
            for more in (["-p", "no:graphreel"], [], ["--graphreel"])
        )
        what = "of 1,000 calls, on the fake driver" if kind == "graph" else "with no GPU call"
        rows.append((f"{count:,} {what}", *(f"{seconds:.2f} s" for seconds in (off, idle, on))))
    show(("Tests", "Plugin disabled", "Without the option", "`--graphreel`"), *rows)


if __name__ == "__main__":
    print(f"On {os.cpu_count()} cores.\n")
    parts = {part.__name__: part for part in (start, tables, ranks, plugin)}
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))
