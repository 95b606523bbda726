"""Programs whose two runs never agree bit for bit, with and without a fault behind that noise.

usage: [EAGER=1] noisy_cases.py CASE

Prints one checksum= line. Steps count from 1. DEVICE=cpu works with EAGER=1.
"""

import os
import sys

import torch
import torch.nn.functional as F
from torch import nn

CASES = """healthy_buckets healthy_atomics healthy_fused healthy_garbage_padding
healthy_cache_padding cache_padding healthy_compiled compiled_input_stale
buckets_branch_baked buckets_position_stale buckets_scale_baked atomics_rate_baked
unseeded other_inputs dropout_warm_up lagging_input optimizer_warm_up""".split()
CASE, EAGER = sys.argv[1], os.environ.get("EAGER") == "1"
DEVICE = os.environ.get("DEVICE", "cuda")
WIDTH, VOCAB, STEPS = 256, 512, 12


def warm_up(step, times=2):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(times):
            step()
    torch.cuda.synchronize()


def capture(step, pool=None):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        result = step()
    return lambda: (graph.replay(), result)[1]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, 8 * WIDTH), nn.Linear(8 * WIDTH, WIDTH)
        self.scale, self.is_gated = 3.0, False

    def forward(self, x):
        normed = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-5)
        if CASE == "healthy_fused" and not EAGER:
            normed = F.rms_norm(x, (WIDTH,), eps=1e-5)
        hidden = F.gelu(self.up(normed))
        if self.is_gated:  # CAUSE (buckets_branch_baked)
            hidden = torch.tanh(4 * hidden)
        return x + self.down(hidden) * self.scale  # CAUSE (buckets_scale_baked)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(VOCAB, WIDTH), nn.Embedding(64, WIDTH)
        self.blocks = nn.ModuleList(Block() for _ in range(3))
        self.head = nn.Linear(WIDTH, VOCAB)

    def embed(self, tokens, positions):
        return self.tokens(tokens) + self.positions(positions)


@torch.no_grad()
def serve():
    """A graph for each block and batch bucket, with eager work between the pieces."""
    is_fused = CASE == "healthy_fused"
    model = Model().to(DEVICE, torch.bfloat16 if is_fused else torch.float32)
    dtype, pieces = model.head.weight.dtype, {}
    pool = None if EAGER else torch.cuda.graph_pool_handle()
    for bucket in () if EAGER else (64, 16):
        tokens, positions = torch.zeros(2, bucket, dtype=torch.long, device=DEVICE).unbind()
        tokens, positions = tokens.clone(), positions.clone()
        x = torch.randn(bucket, WIDTH, device=DEVICE, dtype=dtype)
        steps = [lambda t=tokens, p=positions: model.embed(t, p)]
        steps += [lambda block=block, x=x: block(x) for block in model.blocks]
        for step in steps:
            warm_up(step)
        pieces[bucket] = tokens, positions, x, [capture(step, pool) for step in steps]
        print("dummy run:", pieces[bucket][3][1]().sum().item(), file=sys.stderr)

    def forward(step, tokens, positions):
        rows = len(tokens)
        if EAGER:
            x = model.embed(tokens.to(DEVICE), positions.to(DEVICE))
            for block in model.blocks:
                x = block(x).clamp(-30, 30)
            return x
        static_tokens, static_positions, x, (embed, *blocks) = pieces[16 if rows <= 16 else 64]
        static_tokens[:rows].copy_(tokens)
        if CASE != "buckets_position_stale" or step < 7:  # CAUSE (buckets_position_stale)
            static_positions[:rows].copy_(positions)
        hidden = embed()[:rows]
        for block in blocks:
            x[:rows].copy_(hidden)
            hidden = block()[:rows].clamp(-30, 30)
        return hidden

    tokens, total = torch.randint(VOCAB, (64,)), 0
    batches = [40, 37, 33, 1, 9, 9, 9, 12, 50, 3, 1, 14] * (3 if is_fused else 1)
    for step, rows in enumerate(batches, 1):
        model.blocks[1].is_gated = CASE == "buckets_branch_baked" and step >= 7
        model.blocks[1].scale = 2.5 if CASE == "buckets_scale_baked" and step >= 7 else 3.0
        hidden = forward(step, tokens[:rows], torch.full((rows,), step))
        chosen = model.head(hidden).argmax(-1).cpu()
        tokens[:rows] = chosen
        total += int(chosen.sum())
    return total


@torch.no_grad()
def garbage_padding():
    """Both runs pad with memory that nothing wrote, and neither uses those rows."""
    model = Model().to(DEVICE)
    x = torch.empty(16, WIDTH, device=DEVICE)

    def step():
        return model.blocks[1](model.blocks[0](x))

    if not EAGER:
        x.normal_()
        warm_up(step)
        step = capture(step)
    total = 0
    for _ in range(STEPS):
        x[:9].copy_(torch.randn(9, WIDTH))
        total += step()[:9].sum().item()
    return total


@torch.no_grad()
def cache_padding():
    """Padding rows keep old tokens, and go to a spare slot of the cache."""
    model, spare = Model().to(DEVICE), 63
    cache = torch.zeros(64, 8, WIDTH, device=DEVICE)

    def forward(tokens, positions, slots):
        x = model.blocks[0](model.embed(tokens, positions))
        cache[slots, positions] = x
        return model.head(model.blocks[1](x + cache[slots].mean(1)))

    static = [torch.full((48,), value, device=DEVICE) for value in (0, 0, spare)]
    if not EAGER:
        warm_up(lambda: forward(*static))
        replay = capture(lambda: forward(*static))
    total = 0
    for step, rows in enumerate([48, 48, 48, 33, 33, 33]):
        slots = torch.arange(48 - rows, 48)
        inputs = torch.randint(VOCAB, (rows,)), torch.full((rows,), step), slots
        if EAGER:
            logits = forward(*(each.to(DEVICE) for each in inputs))
        else:
            static[1].fill_(step)
            if CASE != "cache_padding":  # CAUSE (cache_padding)
                static[2].fill_(spare)
            for buffer, value in zip(static, inputs, strict=True):
                buffer[:rows].copy_(value)
            logits = replay()[:rows]
        total += logits.cpu().square().mean().item()
    return total


def compiled():
    """torch.compile fuses the forward and backward passes, and launches them as graphs."""
    block = Block().to(DEVICE)
    optimizer = torch.optim.Adam(block.parameters(), lr=1e-4)

    def loss_of(x, weights):
        with torch.autocast(DEVICE, torch.bfloat16):
            return (block(x * weights) - x).square().mean()

    loss_of = loss_of if EAGER else torch.compile(loss_of, mode="reduce-overhead")
    weights = torch.ones(WIDTH, device=DEVICE)
    for step in range(1, STEPS + 1):
        x, new_weights = torch.randn(32, WIDTH).to(DEVICE), torch.rand(WIDTH)
        if EAGER or CASE != "compiled_input_stale" or step < 6:  # CAUSE (compiled_input_stale)
            weights.copy_(new_weights)
        optimizer.zero_grad()
        loss = loss_of(x, weights)
        loss.backward()
        optimizer.step()
        last = loss.item()
    return last


def train():
    """index_add adds with atomics, in another order each time."""
    if CASE == "unseeded":
        torch.seed()
    dropout = nn.Dropout(0.2 if CASE == "dropout_warm_up" else 0)
    model = nn.Sequential(nn.Linear(64, 64), nn.Tanh(), dropout, nn.Linear(64, 64)).to(DEVICE)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    x, groups = torch.zeros(2048, 64, device=DEVICE), torch.arange(2048, device=DEVICE) % 8

    def step():
        optimizer.zero_grad()
        hidden = model(x)
        if "atomics" in CASE:
            hidden = torch.zeros(8, 64, device=DEVICE).index_add(0, groups, hidden) / 64
        loss = (hidden - 1).square().mean()
        loss.backward()
        optimizer.step()  # CAUSE (atomics_rate_baked)
        return loss.detach()

    if CASE == "other_inputs":
        torch.manual_seed(os.getpid())
    batches = torch.randn(STEPS + 1, 2048, 64)
    if not EAGER:
        saved = [parameter.detach().clone() for parameter in model.parameters()]
        x.copy_(batches[1])
        warm_up(step)
        step = capture(step)
        for parameter, value in zip(model.parameters(), saved, strict=True):
            if CASE != "optimizer_warm_up":  # CAUSE (optimizer_warm_up)
                parameter.data.copy_(value)
    for number in range(1, STEPS + 1):
        if CASE == "atomics_rate_baked" and number == 5:
            optimizer.param_groups[0]["lr"] = 0.009
        is_late = CASE == "lagging_input" and not EAGER and number >= 5
        x.copy_(batches[number - is_late])  # CAUSE (lagging_input)
        loss = step()
    return loss.item()


if CASE not in CASES:
    sys.exit(f"the cases are: {' '.join(CASES)}")
torch.manual_seed(0)
PROGRAMS = {"buckets": serve, "fused": serve, "garbage": garbage_padding, "cache": cache_padding}
PROGRAMS["compiled"] = compiled
program = next((each for word, each in PROGRAMS.items() if word in CASE), train)
print(f"checksum={program():.9g}")
