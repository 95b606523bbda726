"""A few training steps under torch.compile(mode="reduce-overhead")."""

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(64), nn.Linear(64, 128), nn.Linear(128, 64)

    def forward(self, x):
        hidden = self.up(self.norm(x))
        hidden = nn.functional.silu(hidden) * 2
        return x + self.down(hidden)


def main():
    torch.manual_seed(0)
    model, batch = nn.Sequential(Block(), Block()).cuda(), torch.randn(8, 64, device="cuda")
    compiled = torch.compile(model, mode="reduce-overhead")
    for _ in range(4):
        model.zero_grad()
        compiled(batch).sum().backward()
    print(f"checksum={model[0].up.weight.grad.abs().sum().item():.6e}")


if __name__ == "__main__":
    main()
