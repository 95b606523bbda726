"""Runs many workloads, each in a child process, and imports PyTorch only once.

usage: forked.py PLAN.json

The plan has `parallel` and `runs`, each with its `name`, `eager` and `command`. Beside the plan, a
file named after each child's process id holds that name, and NAME.log what it printed.
"""

import json
import os
import runpy
import sys
from pathlib import Path

import torch  # noqa: F401

path = Path(sys.argv[1])
plan, running = json.loads(path.read_text()), 0
for run in plan["runs"]:
    if running == plan["parallel"]:
        os.wait()
        running -= 1
    running += 1
    if os.fork():
        continue
    path.with_name(f"{os.getpid()}.pid").write_text(run["name"])
    log = os.open(path.with_name(f"{run['name']}.log"), os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1), os.dup2(log, 2)
    os.environ["EAGER"] = str(int(run["eager"]))
    program, *sys.argv = run["command"]
    if program != "python3":
        os.execv(program, run["command"])
    runpy.run_path(sys.argv[0], run_name="__main__")
    sys.exit()
for _ in range(running):
    os.wait()
