"""More graph mistakes in PyTorch, and ordinary correct programs. usage: CASE | --list

A case's first line says what `check` must report first, and a `culprit` comment marks each line
that it must show. Cases named healthy_* must give no error and no warning.
"""

import os
import sys

if sys.argv[-1].endswith("expandable"):
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"

import torch
from torch import nn

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def random(*shape):
    return torch.randn(*shape, device="cuda")


def captured(step, pool=None):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        for _ in range(3):
            step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool):
        output = step()
    return graph, output


def encoder():
    layer = nn.TransformerEncoderLayer(64, 4, 128, batch_first=True, device="cuda")
    return nn.TransformerEncoder(layer, 2)


@case
def weight_replaced():  # error stale-pointer
    model, batch = nn.Linear(256, 256, device="cuda").half(), random(64, 256).half()
    with torch.no_grad():
        graph, _ = captured(lambda: model(batch))
    model.weight.data = model.weight.data * 2  # culprit
    graph.replay()  # culprit


@case
def strided_input_dropped():  # error stale-pointer
    inputs = {"batch": random(64, 64)}
    graph, _ = captured(lambda: inputs["batch"].t()[::2] + 1)
    inputs.clear()  # culprit
    graph.replay()  # culprit


@case
def reduced_input_dropped_expandable():  # error stale-pointer
    inputs = {"batch": random(64, 64)}
    graph, _ = captured(lambda: inputs["batch"].sum(0))
    inputs["batch"] = random(64, 64)  # culprit
    graph.replay()  # culprit


@case
def cache_grown_by_cat():  # error stale-pointer
    state = {"cache": random(8, 64), "token": random(1, 64)}
    graph, _ = captured(lambda: torch.cat([state["cache"], state["token"]]))
    state["cache"] = torch.cat([state["cache"], state["token"]])  # culprit
    graph.replay()  # culprit


@case
def input_rebound_inside_capture():  # error stale-pointer
    hidden = random(1024)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        hidden = hidden * 2  # culprit
    graph.replay()  # culprit


@case
def output_read_on_other_stream():  # error unordered-launch
    batch, side = random(1024), torch.cuda.Stream()
    graph, output = captured(lambda: batch * 2)
    graph.replay()  # culprit
    with torch.cuda.stream(side):
        output.sum()  # culprit


@case
def input_copied_on_other_stream():  # error unordered-launch
    batch, side, host = random(1024), torch.cuda.Stream(), torch.ones(1024).pin_memory()
    graph, _ = captured(lambda: batch * 2)
    with torch.cuda.stream(side):
        batch.copy_(host, non_blocking=True)  # culprit
    graph.replay()  # culprit


@case
def positions_overwritten():  # error host-overwrite
    positions, host = random(16), torch.ones(16).pin_memory()
    graph, _ = captured(lambda: positions * 2)
    for step in range(5):
        host.fill_(step)
        positions.copy_(host, non_blocking=True)  # culprit
        graph.replay()


@case
def plain_rate_frozen():  # warning frozen-value
    weight, gradient, rates = random(1024), random(1024), iter([0.1, 0.09, 0.08, 0.07])
    graph, _ = captured(lambda: weight.sub_(gradient * next(rates)))  # culprit
    for _ in range(10):
        graph.replay()


@case
def foreach_rate_frozen():  # warning frozen-value
    model = nn.Linear(32, 32, device="cuda")
    model(random(4, 32)).sum().backward()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, foreach=True)

    def step():
        optimizer.step()  # culprit
        optimizer.param_groups[0]["lr"] *= 0.9

    graph, _ = captured(step)
    for _ in range(10):
        graph.replay()


@case
def output_lost_before_third_graph():  # error pool-overwrite
    batch, pool = random(1024), torch.cuda.graph_pool_handle()
    first, _kept = captured(lambda: batch * 100 + 1, pool)
    second, hidden = captured(lambda: batch + 5, pool)
    third, _ = captured(lambda: hidden.sin(), pool)
    second.replay()
    first.replay()  # culprit
    third.replay()  # culprit


@case
def healthy_warm_up_tensors_dropped():
    model, batch = encoder().eval(), random(4, 16, 64)
    with torch.no_grad():
        for _ in range(3):
            noise = [random(4, 16, 64).sum(1) for _ in range(4)]
            output = model(batch.transpose(0, 1)).mean(1).softmax(-1)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            output = model(batch.transpose(0, 1)).mean(1).softmax(-1)
    del noise
    torch.cuda.empty_cache()
    for _ in range(5):
        batch.copy_(random(4, 16, 64))
        graph.replay()
        output.sum().item()


@case
def healthy_training_with_adam():
    model, batch = encoder(), random(4, 16, 64)
    optimizer = torch.optim.AdamW(model.parameters(), capturable=True)

    def step():
        optimizer.zero_grad(set_to_none=True)
        with torch.autocast("cuda", torch.bfloat16, cache_enabled=False):
            loss = model(batch).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    graph, loss = captured(step)
    for _ in range(5):
        batch.copy_(random(4, 16, 64))
        graph.replay()
        loss.item()


@case
def healthy_graphed_callables():
    parts = tuple(nn.Sequential(nn.Linear(64, 64), nn.Dropout(), nn.GELU()).cuda() for _ in "ab")
    samples = (random(8, 64),), (random(8, 64).requires_grad_(),)
    first, second = torch.cuda.make_graphed_callables(parts, samples)
    del samples
    optimizer = torch.optim.SGD([*first.parameters(), *second.parameters()], lr=0.1)
    for _ in range(5):
        optimizer.zero_grad()
        second(first(random(8, 64))).square().mean().backward()
        optimizer.step()


@case
def healthy_compiled_with_break():
    @torch.compile(mode="reduce-overhead", dynamic=False)
    def step(batch):
        hidden = batch * 2
        torch._dynamo.graph_break()
        return hidden.sin() if len(hidden) > 100 else hidden.cos()

    for size in [64, 128] * 5:
        step(random(size)).sum().item()


@case
def healthy_prefetched_batches():
    batch, side = random(256), torch.cuda.Stream()
    graph, output = captured(lambda: (batch * 2).sum())
    for step in range(20):
        with torch.cuda.stream(side):
            upload = torch.full((256,), float(step)).pin_memory().to("cuda", non_blocking=True)
        torch.cuda.current_stream().wait_stream(side)
        upload.record_stream(torch.cuda.current_stream())
        batch.copy_(upload)
        graph.replay()
    output.item()


@case
def healthy_buckets_expandable():
    model, pool = nn.Linear(256, 256, device="cuda"), torch.cuda.graph_pool_handle()
    tokens = random(64, 256)
    with torch.no_grad():
        graphs = [
            captured(lambda size=size: model(model(tokens[:size]).relu()), pool)
            for size in (64, 32, 8)
        ]
    for index in [2, 0, 1, 1, 2, 0, 2, 1] * 2:
        random(1 << 22).sum()
        torch.cuda.empty_cache()
        graph, output = graphs[index]
        graph.replay()
        output.sum().item()


@case
def pinned_destination_dropped():  # error stale-pointer
    batch, state = random(1024), {"result": torch.empty(1024, pin_memory=True)}
    graph, _ = captured(lambda: state["result"].copy_(batch * 2, non_blocking=True).numel())
    state["result"] = torch.empty(1024, pin_memory=True)  # culprit
    graph.replay()  # culprit


@case
def healthy_pinned_staging():
    staging, result = torch.ones(256).pin_memory(), torch.empty(256, pin_memory=True)
    graph, _ = captured(lambda: result.copy_(staging.cuda(non_blocking=True), non_blocking=True))
    for step in range(5):
        staging.copy_(torch.full((256,), float(step)).pin_memory())
        graph.replay()
        torch.cuda.synchronize()


@case
def healthy_scratch_tensors_dropped_after_training_capture():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Dropout(), nn.Flatten()).cuda()
    optimizer, batch = torch.optim.Adam(model.parameters(), capturable=True), random(4, 3, 8, 8)
    history = []

    def step():
        optimizer.zero_grad(set_to_none=True)
        loss = model(batch).logsumexp(1).mean()
        loss.backward()
        optimizer.step()
        history.append(loss.detach() + 0)

    graph, _ = captured(step)
    history.clear()
    torch.cuda.empty_cache()
    for _ in range(5):
        batch.copy_(random(4, 3, 8, 8))
        graph.replay()


@case
def input_scaled_on_other_stream():  # error unordered-launch
    batch, side = random(1024), torch.cuda.Stream()
    graph, _ = captured(lambda: batch * 2)
    with torch.cuda.stream(side):
        batch.mul_(0.5)  # culprit
    graph.replay()  # culprit


@case
def state_read_on_other_stream():  # error unordered-launch
    state, side = random(1024), torch.cuda.Stream()
    graph, _ = captured(lambda: state.add_(1))
    graph.replay()  # culprit
    with torch.cuda.stream(side):
        state.sum()  # culprit


@case
def healthy_weights_read_on_two_streams():
    weight, side = random(1024), torch.cuda.Stream()
    graph, _ = captured(lambda: weight * 2)
    graph.replay()
    with torch.cuda.stream(side):
        weight.sin()


@case
def position_frozen():  # warning frozen-value
    table, positions = nn.Embedding(64, 32, device="cuda").requires_grad_(False), iter(range(8, 64))

    def step():
        return table(torch.full((1, 1), next(positions), device="cuda"))  # culprit

    graph, _ = captured(step)
    for _ in range(24):
        graph.replay()


@case
def cache_length_frozen():  # warning frozen-value
    cache, lengths = random(64, 1024), iter(range(8, 64))
    graph, _ = captured(lambda: (cache[: next(lengths)] * 2).sum(0))  # culprit
    for _ in range(24):
        graph.replay()


@case
def healthy_constants_made_in_a_loop():
    def step():
        return [torch.full((1, 1), layer, device="cuda") * 2 for layer in range(5)]

    torch.full((1, 1), 7, device="cuda")
    graph, _ = captured(step)
    for _ in range(24):
        graph.replay()


@case
def loss_read_before_first_launch():  # error uninitialized
    batch = random(1024)
    graph, loss = captured(lambda: batch.square().mean())
    loss.item()  # culprit
    graph.replay()


@case
def second_graph_launched_first():  # error uninitialized
    batch = random(1024)
    first, hidden = captured(lambda: batch * 2)
    second = torch.cuda.CUDAGraph()
    with torch.cuda.graph(second):
        output = hidden.sin()
    second.replay()  # culprit
    first.replay()
    output.cpu()


@case
def healthy_buffer_made_in_capture_and_filled():
    state = {}

    def step():
        state["input"] = torch.empty(1024, device="cuda")
        return state["input"] * 2

    graph, output = captured(step)
    state["input"].copy_(random(1024).half())
    state["input"].sum().item()
    graph.replay()
    output.sum().item()


@case
def healthy_results_of_a_dummy_run_dropped():
    batch = random(8, 64)
    graph, hidden = captured(lambda: batch * 2)
    hidden[-1:].softmax(-1).argmax()
    graph.replay()
    hidden[-1:].softmax(-1).argmax().item()


@case
def graph_kept_for_each_step():  # warning graph-leak
    batch, graphs = random(1024), []
    for _ in range(24):
        graph, output = captured(lambda: batch * 2)  # culprit
        graphs.append(graph)
        graph.replay()
        output.sum().item()


@case
def output_keeps_each_pool_alive():  # warning graph-leak
    batch, losses = random(1024), []
    for _ in range(24):
        graph, loss = captured(lambda: batch.square().mean())  # culprit
        graph.replay()
        losses.append(loss)


@case
def healthy_graph_dropped_after_each_step():
    batch, losses = random(1024), []
    for _ in range(24):
        graph, loss = captured(lambda: batch.square().mean())
        graph.replay()
        losses.append(loss.clone())


@case
def weights_offloaded_under_own_graph():  # error stale-pointer
    model, batch = nn.Linear(256, 256, device="cuda").requires_grad_(False), random(64, 256)
    graph, _ = captured(lambda: model(batch))
    model.cpu()  # culprit
    model.cuda()
    graph.replay()  # culprit


@case
def healthy_pinned_temporary_in_capture():
    batch = random(256)
    graph, output = captured(
        lambda: batch + torch.ones(256, pin_memory=True).cuda(non_blocking=True)
    )
    torch.full((256,), 7.0, pin_memory=True)
    graph.replay()
    print(float((output - batch).mean()))


class SleepingPool:
    """A pool whose pages can be given up and replaced, as in an inference server's sleep mode."""

    def __init__(self):
        import ctypes

        from cuda.bindings import driver

        self.driver, self.sizes, self.pages = driver, {}, {}
        self.kind = driver.CUmemAllocationProp()
        self.kind.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self.kind.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        word = ctypes.c_size_t
        self.hooks = (
            ctypes.CFUNCTYPE(word, word, ctypes.c_int, word)(self._allocate),
            ctypes.CFUNCTYPE(None, word, word, ctypes.c_int, word)(lambda *_: None),
        )
        addresses = (ctypes.cast(hook, ctypes.c_void_p).value for hook in self.hooks)
        self.allocator = torch._C._cuda_customAllocator(*addresses)
        self.pool = torch.cuda.MemPool(self.allocator)

    def _allocate(self, size, _device, _stream):
        address = int(self.driver.cuMemAddressReserve(size, 0, 0, 0)[1])
        self.sizes[address] = size
        self._map(address)
        return address

    def _map(self, address):
        driver, size, access = self.driver, self.sizes[address], self.driver.CUmemAccessDesc()
        access.location = self.kind.location
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        self.pages[address] = driver.cuMemCreate(size, self.kind, 0)[1]
        driver.cuMemMap(address, size, 0, self.pages[address], 0)
        driver.cuMemSetAccess(address, size, [access], 1)

    def sleep(self):
        torch.cuda.synchronize()
        for address, size in self.sizes.items():
            self.driver.cuMemUnmap(address, size)
            self.driver.cuMemRelease(self.pages[address])

    def wake(self):
        for address in self.sizes:
            self._map(address)


def sleepy_model():
    batch, pool = random(8, 64), SleepingPool()
    with torch.cuda.use_mem_pool(pool.pool):
        model = nn.Linear(64, 64, device="cuda").requires_grad_(False)
        model.register_buffer("scale", torch.full((64,), 3.0, device="cuda"))
    graph, output = captured(lambda: model(batch) * model.scale)
    graph.replay()
    KEPT.extend([batch, pool, model, output])
    return pool, model, graph, {name: each.cpu() for name, each in model.state_dict().items()}


KEPT = []


@case
def launched_while_asleep():  # error stale-pointer
    pool, _, graph, _ = sleepy_model()
    pool.sleep()  # culprit
    graph.replay()  # culprit


@case
def buffer_lost_in_sleep():  # error uninitialized
    pool, model, graph, saved = sleepy_model()
    pool.sleep()  # culprit
    pool.wake()
    model.weight.copy_(saved["weight"])
    model.bias.copy_(saved["bias"])
    graph.replay()  # culprit


@case
def healthy_restored_after_sleep():
    pool, model, graph, saved = sleepy_model()
    pool.sleep()
    pool.wake()
    model.load_state_dict(saved)
    graph.replay()


class LazyPositions(nn.Module):
    """Builds its table of positions when it first sees a longer input."""

    table = None

    def forward(self, x):
        if self.table is None or len(self.table) < x.shape[1]:
            self.table = torch.arange(x.shape[1], device="cuda").sin()[:, None]
        return x + self.table[: x.shape[1]]


@torch.no_grad()
def prefill_after_capture(warm_up_length):
    model = nn.Sequential(LazyPositions(), encoder(), nn.Linear(64, 512, device="cuda")).eval()
    batch, graph = random(2, 32, 64), torch.cuda.CUDAGraph()
    model(random(2, warm_up_length, 64))
    with torch.cuda.graph(graph):
        model(batch)
    model(random(1, 20, 64)).argmax(-1).tolist()
    graph.replay()


@case
def position_table_built_in_capture():  # error uninitialized
    prefill_after_capture(warm_up_length=8)


@case
def healthy_position_table_built_in_warm_up():
    prefill_after_capture(warm_up_length=32)


@case
def large_staging_buffer_refilled():  # error host-overwrite
    staging, batch = torch.zeros(1 << 16).pin_memory(), random(1 << 16)
    graph, _ = captured(lambda: batch * 2)
    for step in range(3):
        batch.copy_(staging.fill_(step), non_blocking=True)  # culprit
        graph.replay()


if __name__ == "__main__":
    if sys.argv[1:] == ["--list"]:
        print("\n".join(CASES))
    elif len(sys.argv) == 2 and sys.argv[1] in CASES:
        torch.manual_seed(0)
        CASES[sys.argv[1]]()
        torch.cuda.synchronize()
        print("done")
    else:
        sys.exit(__doc__)
