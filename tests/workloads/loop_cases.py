"""Simulation, training and serving loops with the mechanisms of public bug reports.

usage: [EAGER=1] loop_cases.py [healthy_]CASE | --list

Prints a checksum. The eager run is right, and the twin prints the same both ways. CAUSE marks the
line at fault, and FIRST the first line whose result is wrong.
"""

import os
import sys

if "--list" not in sys.argv:
    import torch
    from torch import nn

EAGER = os.environ.get("EAGER") == "1"
CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def data(*shape, seed):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed)).cuda()


def graphed(step, warm_up=None):
    if EAGER:
        return step
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        (warm_up or step)()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = step()
    return lambda: (graph.replay(), result)[1]


def mlp(width=64):
    return nn.Sequential(nn.Linear(width, 128), nn.GELU(), nn.Linear(128, width)).cuda()


@case
def odd_substeps(healthy):
    """Each substep swaps two states in Python. After an odd number, the graph's swap is lost."""
    states = [data(64, 64, seed=1), torch.zeros(64, 64, device="cuda")]

    def diffuse(old, new):
        around = old.roll(1, 0) + old.roll(-1, 0) + old.roll(1, 1) + old.roll(-1, 1)  # FIRST
        torch.lerp(old, around / 4, 0.3, out=new)

    def frame():
        for _ in range(4 if healthy else 3):
            diffuse(*states)
            states.reverse()  # CAUSE

    run = graphed(frame, warm_up=lambda: diffuse(*states))
    for _ in range(6):
        run()
    return states[0].abs().sum()


@case
def warm_up_moves_batch_norm(healthy):
    """The warm-up of make_graphed_callables updates the running statistics of the live model."""
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(), nn.Conv2d(8, 4, 3))
    model.cuda()
    plain_forward = model.forward
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    if not EAGER:
        saved = [buffer.clone() for buffer in model.buffers()]
        torch.cuda.make_graphed_callables(model, (data(4, 3, 16, 16, seed=99) * 5 + 3,))  # CAUSE
        for buffer, value in zip(model.buffers(), saved if healthy else (), strict=False):
            buffer.copy_(value)
    for step in range(5):
        optimizer.zero_grad()
        model(data(4, 3, 16, 16, seed=step)).square().mean().backward()  # FIRST
        optimizer.step()
    model.eval()
    with torch.no_grad():
        return plain_forward(data(4, 3, 16, 16, seed=50)).abs().sum()


@case
def metadata_reallocated(healthy):
    """Each step's offsets get a new tensor, and the graph still reads the first one's memory."""
    table, batch = data(256, 64, seed=2), {"offsets": torch.zeros(8, device="cuda")}
    network = mlp()

    def prepare(step):
        offsets = torch.arange(8.0) * step
        if healthy:
            batch["offsets"].copy_(offsets)
        else:
            batch["offsets"] = offsets.cuda()  # CAUSE

    @torch.no_grad()
    def forward():
        rows = batch["offsets"].long().clamp(0, 255)  # FIRST
        return network(table[rows])

    run, total = graphed(forward), 0
    for step in range(1, 7):
        prepare(step)
        total += run().abs().sum()
    return total


@case
def optional_input_left_over(healthy):
    """Only some requests have position deltas. Without them, the buffer keeps the last ones."""
    network, x, deltas = mlp(), data(4, 64, seed=3), torch.zeros(4, 1, device="cuda")
    inputs = {"deltas": deltas}

    @torch.no_grad()
    def forward():
        shifted = x + inputs["deltas"]  # FIRST
        return network(shifted)

    run, total = graphed(forward), 0
    for step in range(8):
        x.copy_(data(4, 64, seed=10 + step))
        given = data(4, 1, seed=30 + step) if step == 4 else None
        if EAGER:
            inputs["deltas"] = torch.zeros(4, 1, device="cuda") if given is None else given
        elif given is not None:  # CAUSE
            deltas.copy_(given)
        elif healthy:
            deltas.zero_()
        total += run().abs().sum()
    return total


@case
def output_kept_without_clone(healthy):
    """Guidance runs the model twice, and the second launch overwrites the first one's output."""
    network, x = mlp(), data(4, 64, seed=4)
    latent, prompts = x.clone(), [data(1, 64, seed=5), data(1, 64, seed=6)]
    run = graphed(torch.no_grad()(lambda: network(x)))
    for _ in range(4):
        outputs = []
        for prompt in prompts:
            x.copy_(latent + prompt)
            outputs.append(run().clone() if healthy else run())  # CAUSE
        guidance = outputs[0] - outputs[1]  # FIRST
        latent = latent - 0.1 * (outputs[1] + 5 * guidance)
    return latent.abs().sum()


@case
def host_random_baked(healthy):
    """A training step draws its noise level on the host, so the graph keeps the first draw."""
    import random

    network, x, noise = mlp(), data(16, 64, seed=7), data(16, 64, seed=8)
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05)
    draws, level = random.Random(0), torch.zeros((), device="cuda")

    def step():
        optimizer.zero_grad()
        amount = level if healthy else draws.betavariate(1.5, 1)  # CAUSE
        noisy = x + noise * amount  # FIRST
        loss = nn.functional.mse_loss(network(noisy), noise)
        loss.backward()
        optimizer.step()
        return loss.detach()

    run, total = graphed(step, warm_up=lambda: network(x).sum().backward()), 0
    for index in range(6):
        x.copy_(data(16, 64, seed=40 + index))
        if healthy:
            level.fill_(draws.betavariate(1.5, 1))
        total += run()
    return total


@case
def step_counter_on_host(healthy):
    """The step counts itself in Python, so with a graph the periodic reset never comes."""
    position, velocity, count = data(512, seed=9), torch.zeros(512, device="cuda"), [0]
    start = position.clone()

    def simulate():
        velocity.sub_(torch.sin(position), alpha=0.1)  # FIRST
        position.add_(velocity, alpha=0.1)
        count[0] += not healthy  # CAUSE

    run = graphed(simulate, warm_up=lambda: torch.sin(position))
    for _ in range(10):
        run()
        count[0] += healthy
        if count[0] == 6:
            position.copy_(start)
            velocity.zero_()
            count[0] = 0
    return position.abs().sum()


if __name__ == "__main__":
    if sys.argv[1] == "--list":
        print(*(prefix + name for name in CASES for prefix in ("", "healthy_")), sep="\n")
    else:
        torch.manual_seed(0)
        torch.backends.cudnn.deterministic = True
        name = sys.argv[1].removeprefix("healthy_")
        print(f"checksum={CASES[name](name != sys.argv[1]).item():.7g}")
