"""One rank of a job: captures a step and replays it. Rank ODD also clamps, so its graph differs.

usage: ranks.py [ODD]    under torchrun or mpirun; the ranks share GPU 0 and do not talk
"""

import os
import sys

import torch

rank = int(os.environ.get("RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or 0)
is_odd = sys.argv[1:] == [str(rank)]
weights = torch.full((4096,), rank + 1.0, device="cuda")
batch = torch.ones(4096, device="cuda")
if rank == 0:
    print("only rank 0 logs:", weights.sum().item())


def step():
    hidden = torch.tanh(batch * weights + rank)
    if is_odd:
        hidden = hidden.clamp(0, 0.5)  # differs
    return hidden.sum()


step()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    total = step()
for _ in range(20):
    graph.replay()
print(f"rank {rank}: {total.item()}")
