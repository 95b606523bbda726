"""A DistributedDataParallel training step as one graph, on a single rank.

usage: ddp_step.py [STEPS]
"""

import os
import sys

os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"
os.environ["NCCL_SOCKET_IFNAME"] = "lo"

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

WIDTH, LAYERS = 128, 2
# DDP rebuilds its buckets and gathers statistics in its first steps.
WARM_UP_STEPS = 11


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        up, down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        self.mlp = nn.Sequential(up, nn.GELU(), down)

    def forward(self, x):
        return x + 0.5 * self.mlp(self.norm(x))


class Regressor(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList(Block() for _ in range(LAYERS))
        self.head = nn.Linear(WIDTH, 1)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.head(x)


def main():
    torch.manual_seed(0)
    dist.init_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    batch, target = torch.randn(32, WIDTH, device="cuda"), torch.randn(32, 1, device="cuda")
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        model = DistributedDataParallel(Regressor().cuda())
        optimizer = torch.optim.AdamW(model.parameters(), capturable=True)

    def step():
        optimizer.zero_grad(set_to_none=True)
        loss = nn.functional.mse_loss(model(batch), target)
        loss.backward()
        optimizer.step()
        return loss.detach()

    with torch.cuda.stream(side):
        for _ in range(WARM_UP_STEPS):
            step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        loss = step()
    for _ in range(int(sys.argv[1]) if sys.argv[1:] else 10):
        graph.replay()
    print(f"checksum={loss.item():.9e}")
    graph.reset()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
