"""PyTorch loops that go wrong in launch 40 of 120, or only seem to. usage: trigger_cases.py CASE"""

import sys

import torch
import torch.nn.functional as F
from torch import nn

BAD_LAUNCH, LAUNCHES = 40, 120


def capture(step):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    return graph, result


def train(is_faulty):
    """A loss scaler of the program's own, which overflows at every fifth step."""
    model = nn.Sequential(nn.Linear(64, 128), nn.GELU(), nn.Linear(128, 8)).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    x, scale = torch.randn(32, 64, device="cuda"), torch.ones((), device="cuda")
    average = torch.zeros((), device="cuda")

    def step():
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast("cuda", torch.float16, cache_enabled=False):
            loss = model(x / x.norm(dim=1, keepdim=True)).float().square().mean()  # 0/0
        average.lerp_(loss.detach(), 0.1)
        (loss * scale).backward()

    graph, _ = capture(step)
    for launch in range(1, LAUNCHES + 1):
        x.normal_()
        if is_faulty and launch == BAD_LAUNCH:
            x[3] = 0
        scale.fill_(1e12 if launch % 5 == 4 else 1)
        graph.replay()
        if all(each.grad.isfinite().all() for each in model.parameters()):
            optimizer.step()


@torch.no_grad()
def decode(is_faulty):
    """Weights too large to copy at each launch, masks of -inf, and one token that is too large."""
    table = torch.zeros(1 << 17, 1024, device="cuda")
    table[:64].normal_()
    token = torch.zeros(1, dtype=torch.long, device="cuda")
    state, length = torch.zeros(1024, device="cuda"), torch.zeros_like(token)

    def step():
        state.mul_(0.9).add_(F.embedding(token, table)[0])  # the wild read
        length.add_(1)
        return state.masked_fill(torch.arange(1024, device="cuda") > 900 - length, -torch.inf)

    graph, _scores = capture(step)
    for launch in range(1, LAUNCHES + 1):
        token.fill_(1 << 30 if is_faulty and launch == BAD_LAUNCH else launch % 64)
        if launch == 20:
            table[:64].mul_(2)
        graph.replay()


@torch.no_grad()
def compiled(is_faulty):
    model = nn.Sequential(nn.Linear(64, 64), nn.GELU(), nn.Linear(64, 8)).cuda()
    step = torch.compile(lambda x: model(x / x.norm(dim=1, keepdim=True)), mode="reduce-overhead")
    for launch in range(LAUNCHES):
        x = torch.randn(32, 64, device="cuda")
        if is_faulty and launch >= BAD_LAUNCH:
            x[3] = 0
        step(x).sum().item()


torch.manual_seed(0)
for case in sys.argv[1:]:
    globals()[case.removeprefix("healthy_")](not case.startswith("healthy_"))
torch.cuda.synchronize()
