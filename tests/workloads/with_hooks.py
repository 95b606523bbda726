"""Runs a PyTorch program with an NVTX range around each module and op of its captures.

The ranges come from module hooks and from `emit_nvtx`. They are the reference for recorded names.

usage: with_hooks.py PROGRAM [ARGUMENT...]
"""

import runpy
import sys
from pathlib import Path

import torch
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook

paths, running = {}, []


def enter(module, inputs):
    if not running:
        paths.update({each: path for path, each in module.named_modules()})
    # A module that is no part of the model counts as the one that calls it.
    running.append(paths[module] if module in paths else running[-1])
    torch.cuda.nvtx.range_push(f"module {running[-1]}")


def leave(module, inputs, output):
    running.pop()
    torch.cuda.nvtx.range_pop()


class HookedGraph(torch.cuda.graph):
    def __enter__(self):
        self.hooks = register_module_forward_pre_hook(enter), register_module_forward_hook(leave)
        self.ops = torch.autograd.profiler.emit_nvtx()
        self.ops.__enter__()
        super().__enter__()

    def __exit__(self, *error):
        super().__exit__(*error)
        self.ops.__exit__(*error)
        for hook in self.hooks:
            hook.remove()


torch.cuda.graph = HookedGraph
del sys.argv[0]
runpy.run_path(str(Path(__file__).parent / sys.argv[0]), run_name="__main__")
