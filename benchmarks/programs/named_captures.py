"""Times the captures and launches of a 7B Llama, and a server's 2,000 captures.

usage: named_captures.py [nvtx]

The 32 layers share one layer's memory, so that several copies fit on a GPU. A capture runs no
kernel, so that does not change its time.
"""

import json
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import gate
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, StaticCache

sys.path.append(str(Path(__file__).parents[2] / "tests" / "workloads"))
import inference_server

CAPTURES, LAUNCHES, SIZES, PIECES = 3, 2000, 50, 40


def llama_step():
    config, memory = LlamaConfig(), {}
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()

    def shared(tensor):
        key = tensor.shape, tensor.dtype
        if key not in memory:
            memory[key] = torch.zeros_like(tensor, device="cuda")
        return memory[key].detach()

    model._apply(shared)
    cache = StaticCache(config=config, max_cache_len=256)
    token = torch.ones(1, 1, dtype=torch.long, device="cuda")
    # The cache and the model are variables of the frame that captures, as in a user's program.
    return model, cache, lambda: model(token, position_ids=token, past_key_values=cache)


def captured(step):
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    step()
    graph.capture_end()
    return graph


def seconds(function, *arguments):
    marks = torch.autograd.profiler.emit_nvtx(record_shapes=True) if sys.argv[1:] else nullcontext()
    with marks:
        start = time.perf_counter()
        result = function(*arguments)
        taken = time.perf_counter() - start
    del result
    return taken


def launch_often(graph):
    for _ in range(LAUNCHES):
        graph.replay()


def main():
    torch.set_grad_enabled(False)
    torch.cuda.set_stream(torch.cuda.Stream())
    _model, _cache, step = llama_step()
    sizes = [8 * (index + 1) for index in reversed(range(SIZES))]
    server = inference_server.Model(PIECES, sizes[0])
    for _ in range(2):
        step()
    for size in sizes:
        server.forward(size)
    torch.cuda.synchronize()
    for _ in gate.turns(1):
        figures = {"captures": [seconds(captured, step) for _ in range(CAPTURES)]}
        figures["server"] = seconds(lambda: [server.capture(size) for size in sizes])
        tiny = captured(server.tokens[0].zero_)
        figures["launch"] = min(seconds(launch_often, tiny) for _ in range(5)) / LAUNCHES
        print(f"figures={json.dumps(figures)}", flush=True)


if __name__ == "__main__":
    main()
