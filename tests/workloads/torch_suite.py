"""Ten tests of PyTorch graphs. All pass, though one replays a graph on a tensor that was freed.

usage: pytest --graphreel torch_suite.py
"""

import pytest
import torch


def filled(value):
    return torch.full((1024,), float(value), device="cuda")


def captured(step, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        output = step()
    return graph, output


@pytest.fixture(scope="module")
def doubler():
    batch = filled(1)
    return batch, *captured(lambda: batch * 2)


def test_eager_sum():
    assert filled(2).sum().item() == 2048


def test_shared_graph(doubler):
    batch, graph, output = doubler
    batch.fill_(3)
    graph.replay()
    assert output.mean().item() == 6


@pytest.mark.parametrize("scale", [2, 5])
def test_input_is_copied(scale):
    batch = filled(1)
    graph, output = captured(lambda: batch * scale)
    batch.copy_(filled(4))
    graph.replay()
    assert output.mean().item() == 4 * scale


def test_input_is_rebound():
    batch = filled(1)
    graph, output = captured(lambda: batch * 2)
    batch = filled(5)  # culprit
    graph.replay()
    assert output.isfinite().all()


@pytest.mark.graphreel(max_instantiations=1, no_refused_updates=True)
def test_linear_layer():
    layer, batch = torch.nn.Linear(64, 64).cuda(), torch.randn(8, 64, device="cuda")
    with torch.no_grad():
        expected = layer(batch)
        graph, output = captured(lambda: layer(batch))
    graph.replay()
    torch.testing.assert_close(output, expected, atol=1e-3, rtol=1e-3)


def test_graphs_share_a_pool():
    batch = filled(1)
    first, hidden = captured(lambda: batch * 3 + 1)
    second, output = captured(lambda: hidden * 2, pool=first.pool())
    first.replay()
    second.replay()
    assert output.mean().item() == 8


def test_recapture_after_rebinding():
    for value in 1, 7:
        batch = filled(value)
        graph, output = captured(batch.neg)
        graph.replay()
        assert output.mean().item() == -value


def test_inside_a_marked_range():
    batch = filled(9)
    with torch.cuda.nvtx.range("root"):
        graph, output = captured(batch.sqrt)
        graph.replay()
    assert output.mean().item() == 3


def test_shared_graph_again(doubler):
    batch, graph, output = doubler
    batch.fill_(10)
    graph.replay()
    assert output.mean().item() == 20
