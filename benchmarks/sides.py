"""Runs one program bare, recorded and under Nsight Systems, in turns.

Each process lands in a fast or a slow mode, so the sides alternate and each keeps its best.
"""

import glob
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import targets  # noqa: F401

from support.running import GRAPHREEL

TRACE = "run.reel"
PREFIXES = {"bare": [], "recorded": [*GRAPHREEL, "record", "-o", TRACE, "--"]}
_BUNDLED = [
    path
    for root in ("/opt/nvidia", "/usr/local", "/usr/local/cuda")
    for depth in ("", "*/")
    for path in glob.glob(f"{root}/nsight*/{depth}host/target-linux-x64/nsys")
]
if _NSYS := shutil.which("nsys") or next(iter(_BUNDLED), None):
    _OPTIONS = "--trace=cuda --sample=none --cpuctxsw=none --cuda-graph-trace=graph"
    PREFIXES["nsys"] = [_NSYS, "profile", *_OPTIONS.split()]


class RunError(Exception):
    pass


class Process:
    """One side's run, in a folder of its own."""

    def __init__(self, side, command, folder, env):
        self.side, self.folder = side, folder
        with (folder / "output").open("w") as output:
            self.popen = subprocess.Popen(
                [*PREFIXES[side], *command],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    @property
    def output(self):
        return (self.folder / "output").read_text(errors="replace")

    def wait_for(self, test):
        """The test's first true answer, which must come before the process has ended."""
        while True:
            has_ended = self.popen.poll() is not None
            if answer := test():
                return answer
            if has_ended:
                raise RunError(f"the {self.side} run ended early:\n{self.output[-2000:]}")
            time.sleep(0.005)

    def figures(self, pattern):
        found = self.wait_for(lambda: re.search(pattern, self.output))
        return [*map(float, found.groups())]

    def finish(self):
        if self.popen.wait():
            raise RunError(f"the {self.side} run failed:\n{self.output[-2000:]}")


@contextmanager
def started(side, command, env=None):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        process = Process(side, command, Path(folder), env)
        try:
            yield process
        finally:
            if process.popen.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.popen.pid, signal.SIGKILL)
                process.popen.wait()


def alternate(command, pattern, rounds, seconds, env=None):
    """For each side, the figures of each run. No round starts after `seconds`.

    A tool writes its file while the next side's program is still starting. If Nsight Systems
    cannot run the program, it is left out.
    """
    runs, deadline = {side: [] for side in PREFIXES}, time.monotonic() + seconds
    with ExitStack() as stack:
        processes = []
        while len(runs["bare"]) < rounds and time.monotonic() < deadline:
            for side in list(runs):
                processes.append(stack.enter_context(started(side, command, env)))
                try:
                    runs[side].append(processes[-1].figures(pattern))
                except RunError as error:
                    if side != "nsys":
                        raise
                    print(error, file=sys.stderr)
                    del runs[side]
        with suppress(subprocess.TimeoutExpired):
            for process in processes:
                process.popen.wait(10)
    return runs


def against_nsys(row, share, figures, rounds):
    """`figures` has each side's best, in nanoseconds."""
    added = {side: each - figures["bare"] for side, each in figures.items()}
    ours, bare = f"{added['recorded']:+,.0f} ns", f"{figures['bare']:,.0f} ns (best of {rounds})"
    if "nsys" not in added:
        return row._replace(ours=ours, peer=f"bare {bare}", result="needs Nsight Systems")
    return row.measured(
        f"{ours}, {added['recorded'] / max(added['nsys'], 1):.1%} of it",
        f"Nsight Systems {added['nsys']:+,.0f} ns, on {bare}",
        added["recorded"] <= share * added["nsys"],
    )
