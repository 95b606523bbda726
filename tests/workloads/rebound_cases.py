"""Tensors that are replaced under a graph, and correct programs that look the same.

usage: rebound_cases.py [CASE...] | --list

Without a case, all run in turn. A faulty case's first line names the tensor that `check` must
report, and a `culprit` comment marks the line. Cases named healthy_* must give no finding.
"""

import copy
import sys
from types import SimpleNamespace

import torch
from torch import nn

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def random(*shape):
    return torch.randn(*shape, device="cuda")


def small_model():
    return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Linear(64, 32)).cuda()


def captured(step):
    """Returns a function that launches the graph, and keeps the graph's output alive."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        output = step()
    return lambda: (graph.replay(), output)[1]


@case
def state_assigned():  # 0.weight
    model, batch = small_model(), random(4, 32)
    launch = captured(lambda: model(batch))
    launch()
    backup = model.state_dict()
    model.load_state_dict(small_model().state_dict(), assign=True)  # culprit
    launch()
    return backup


@case
def data_assigned():  # 2.weight
    model, batch = small_model(), random(4, 32)
    launch = captured(lambda: model(batch))
    original = model[2].weight.data
    model[2].weight.data = original + 0.1 * random(32, 64)  # culprit
    launch()


@case
def layer_swapped():  # 2.weight
    model, batch = small_model(), random(4, 32)
    heads = [model[2], nn.Linear(64, 32).cuda()]
    launch = captured(lambda: model(batch))
    launch()
    model[2] = heads[1]  # culprit
    launch()


@case
def cache_swapped():  # session.caches['keys']
    session, query = SimpleNamespace(caches={"keys": random(16, 32)}), random(32)
    launch = captured(lambda: session.caches["keys"] @ query)
    launch()
    parked = session.caches["keys"]
    session.caches = {"keys": random(16, 32)}  # culprit
    launch()
    return parked


@case
def one_size_captured_again():  # 0.weight
    model, small, large = small_model(), random(4, 32), random(8, 32)
    launch_small = captured(lambda: model(small))
    original = model[0].weight
    model[0].weight = nn.Parameter(random(64, 32))  # culprit
    launch_large = captured(lambda: model(large))
    launch_large()
    launch_small()
    return original


@case
def healthy_loaded_in_place():
    model, batch = small_model(), random(4, 32)
    launch = captured(lambda: model(batch))
    for _ in range(2):
        model.load_state_dict(small_model().state_dict())
        launch()


@case
def healthy_ema_copy():
    model, batch = small_model(), random(4, 32)
    average = copy.deepcopy(model)
    launch = captured(lambda: model(batch))

    def swap():
        for weight, averaged in zip(model.parameters(), average.parameters(), strict=True):
            weight.data, averaged.data = averaged.data, weight.data

    for _ in range(2):
        launch()
        for weight, averaged in zip(model.parameters(), average.parameters(), strict=True):
            averaged.data = 0.9 * averaged + 0.1 * weight
        swap()
        model(batch)
        swap()
    launch()


@case
def healthy_two_sets_of_weights():
    model, batch = small_model(), random(4, 32)
    weight_sets, launches = [small_model().state_dict() for _ in range(2)], []
    for weights in weight_sets:
        model.load_state_dict(weights, assign=True)
        launches.append(captured(lambda: model(batch)))
    for launch in 2 * launches:
        launch()


@case
def healthy_captured_again():
    model, batch = small_model(), random(4, 32)
    launch = captured(lambda: model(batch))
    launch()
    backup = model.state_dict()
    model.load_state_dict(small_model().state_dict(), assign=True)
    launch = captured(lambda: model(batch))
    launch()
    return backup


@case
def healthy_input_for_each_size():
    runner, graphs = SimpleNamespace(model=small_model()), []
    for size in (8, 4, 2):
        runner.batch = random(size, 32)
        graphs.append((runner.batch, captured(lambda: runner.model(runner.batch))))
    for _, launch in graphs:
        launch()


@case
def healthy_old_tensor_kept_up_to_date():
    state = SimpleNamespace(scale=random(32))
    static_scale, batch = state.scale, random(4, 32)
    launch = captured(lambda: batch * state.scale)
    for dtype in (torch.float32, torch.float16):
        state.scale = random(32).to(dtype)
        static_scale.copy_(state.scale)
        launch()


@case
def healthy_forward_keeps_its_input():
    class Inspected(nn.Linear):
        def forward(self, x):
            self.last_input = x
            self.last_output = super().forward(x)
            return self.last_output.relu()

    model, batch = Inspected(32, 32).cuda(), random(4, 32)
    launch = captured(lambda: model(batch))
    model(random(4, 32))
    launch()


if __name__ == "__main__":
    if sys.argv[1:] == ["--list"]:
        print("\n".join(CASES))
    else:
        torch.manual_seed(0)
        torch.set_grad_enabled(False)
        for name in sys.argv[1:] or CASES:
            with torch.cuda.nvtx.range(name):
                CASES[name]()
                torch.cuda.synchronize()
        print("done")
