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
digest = hashlib.sha256(repr(sorted(kernels.items())).encode()).hexdigest()[:12]
print(f"kernels={kernels.total()}:{digest}")
print(f"compiled={counters['frames']['total']}:{counters['stats']['unique_graphs']}")
