"""Kills a recorded program at random moments. Each trace must hold every call that had returned.

usage: python benchmarks/kills.py [KILLS [KEEP_BYTES]]
"""

import random
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))

from support.fake import PROGRAMS, build_driver, build_program
from support.killing import VICTIMS, kill_and_check


def calls_kept(program, victim, choose, keep):
    with tempfile.TemporaryDirectory() as folder:
        return kill_and_check(program, Path(folder), victim, choose, keep)


def main(kills=200, keep=0):
    choose = random.Random(1)
    print("| Killed | Kills | Calls that had returned, all in the traces |\n| --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        program = build_program(PROGRAMS / "stress.c", build_driver(Path(folder)))
        for victim in VICTIMS:
            calls = sum(calls_kept(program, victim, choose, keep) for _ in range(kills))
            print(f"| {victim} | {kills} | {calls:,} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
