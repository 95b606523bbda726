"""Runs a program under PyTorch's profiler. Prints which kernels ran, and how often it compiled.

usage: with_profiler.py PROGRAM [ARGUMENT...]
"""

import hashlib
import runpy
import sys
from pathlib import Path
from collections import Counter

import torch
from torch._dynamo.utils import counters
from torch.profiler import ProfilerActivity, profile

del sys.argv[0]
with profile(activities=[ProfilerActivity.CUDA]) as profiler:
    try:
        runpy.run_path(str(Path(__file__).parent / sys.argv[0]), run_name="__main__")
    except SystemExit as stop:
        assert not stop.code
    torch.cuda.synchronize()
events = profiler.profiler.kineto_results.events()
kernels = Counter(each.name() for each in events if each.device_type().name == "CUDA")
compiled = counters["frames"]["total"], counters["stats"]["unique_graphs"]
# The compiler tunes its kernels by running them as often as time allows.
launches = sorted(kernels) if any(compiled) else sorted(kernels.items())
print(f"kernels={len(kernels)}:{hashlib.sha256(repr(launches).encode()).hexdigest()[:12]}")
print(f"compiled={compiled[0]}:{compiled[1]}")
