"""Saves what a forward hook sees of a middle layer in eager mode, and runs the model as a graph.

usage: hooked_layer.py [FILE.npy]
"""

import sys

import numpy as np
import torch
from torch import nn

torch.manual_seed(0)
torch.set_grad_enabled(False)
blocks = (nn.Sequential(nn.LayerNorm(64), nn.Linear(64, 64), nn.GELU()) for _ in range(4))
model = nn.Sequential(*blocks).to("cuda", torch.bfloat16)
tokens = torch.randn(2, 5, 64).to("cuda", torch.bfloat16)

seen = []
hook = model[2].register_forward_hook(lambda module, inputs, output: seen.append(output))
model(tokens)
hook.remove()
np.save(sys.argv[1] if sys.argv[1:] else "hooked_layer.npy", seen[0].float().cpu().numpy())

graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    output = model(tokens)
graph.replay()
print(f"checksum={output.sum().item()}")
