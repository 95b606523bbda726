"""Healthy graphs of the libraries behind PyTorch. Each prints a checksum.

usage: library_graphs.py CASE [ALLOCATOR_SETTINGS]
"""

import os
import sys

os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "".join(sys.argv[2:])

import torch
from more_torch_faults import captured
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel


def random(*shape, **options):
    return torch.randn(*shape, device="cuda", **options)


def network():
    layers = torch.nn.Linear(64, 256), torch.nn.LayerNorm(256), torch.nn.Linear(256, 64)
    return torch.nn.Sequential(*layers).cuda()


def replayed(step):
    graph, out = captured(step)
    for _ in range(5):
        graph.replay()
    # Waits, since cudaMallocAsync frees each tensor on the stream that allocated it.
    return out.double().sum().item()


def attention(backend):
    x = random(2, 8, 256, 64, dtype=torch.bfloat16)
    with sdpa_kernel(backend):
        return replayed(lambda: functional.scaled_dot_product_attention(x, x, x, is_causal=True))


def flash_attention():
    return attention(SDPBackend.FLASH_ATTENTION)


def cudnn_attention():
    return attention(SDPBackend.CUDNN_ATTENTION)


def fft():
    x = random(64, 1000)
    return replayed(lambda: torch.fft.irfft(torch.fft.rfft(x) * 2))


def dropout():
    x = random(256, 256)
    return replayed(lambda: functional.dropout(x + torch.rand_like(x), 0.3))


@torch.no_grad()
def lstm():
    model, x = torch.nn.LSTM(64, 128, 2).cuda(), random(20, 8, 64)
    return replayed(lambda: model(x)[0])


def cholesky():
    x = random(8, 64, 64)
    x = x @ x.mT + 64 * torch.eye(64, device="cuda")
    return replayed(lambda: torch.linalg.cholesky_ex(x)[0])


def training():
    model, x = network(), random(32, 64)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, capturable=True)

    def step():
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = model(x).square().mean()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return replayed(step)


torch.manual_seed(0)
print(f"checksum={globals()[sys.argv[1]]()}")
