"""usage: timed_steps.py PROGRAM.py

Runs a program for no steps, so that it leaves its `graph`. Then each line of input is a number of
launches to time, or `profile`, for each node's median time under PyTorch's own profiler.
"""

import json
import runpy
import statistics
import sys
import time

import torch

sys.argv = [sys.argv[1], "0"]
program = runpy.run_path(sys.argv[0], run_name="__main__")
graph = program["graph"]


def profiled_launch():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        graph.replay()
        torch.cuda.synchronize()
    events = profile.profiler.kineto_results.events()
    on_gpu = [each for each in events if each.device_type() == torch.autograd.DeviceType.CUDA]
    return [each.duration_ns() for each in sorted(on_gpu, key=lambda each: each.start_ns())]


def seconds_per_launch(launches):
    start = time.perf_counter()
    for _ in range(launches):
        graph.replay()
        torch.cuda.synchronize()
    return (time.perf_counter() - start) / launches


print("answer null", flush=True)
for line in sys.stdin:
    if line.strip() == "profile":
        launches = [profiled_launch() for _ in range(5)]
        answer = [*map(statistics.median, zip(*launches, strict=True))]
    else:
        answer = seconds_per_launch(int(line))
    print("answer", json.dumps(answer), flush=True)
