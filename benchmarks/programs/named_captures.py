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

MODELS, CAPTURES, LAUNCHES, SIZES, PIECES = 3, 3, 2000, 50, 40
memory = {}


def shared(tensor):
    key = tensor.shape, tensor.dtype
    if key not in memory:
        memory[key] = torch.zeros_like(tensor, device="cuda")
    return memory[key].detach()


def warm_llama():
    """Returns a function that times its captures. Until that runs, no search can find the model."""
    config = LlamaConfig()
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    model._apply(shared)
    cache = StaticCache(config=config, max_cache_len=256)
    token = torch.ones(1, 1, dtype=torch.long, device="cuda")
    model(token, position_ids=token, past_key_values=cache)

    def capture():
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=torch.cuda.current_stream()):
            model(token, position_ids=token, past_key_values=cache)
        return graph

    return lambda model=model, cache=cache: [seconds(capture) for _ in range(CAPTURES)]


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
    llamas = [warm_llama() for _ in range(MODELS)]
    sizes = [8 * (index + 1) for index in reversed(range(SIZES))]
    server = inference_server.Model(PIECES, sizes[0])
    for size in sizes:
        server.forward(size)
    with torch.cuda.graph(tiny := torch.cuda.CUDAGraph()):
        server.tokens[0].zero_()
    for _ in gate.turns(1):
        times = [time_captures() for time_captures in llamas]
        figures = {"first": min(first for first, *_ in times)}
        figures["later"] = min(min(later) for _, *later in times)
        figures["server"] = seconds(lambda: [server.capture(size) for size in sizes])
        figures["launch"] = min(seconds(launch_often, tiny) for _ in range(5)) / LAUNCHES
        print(f"figures={json.dumps(figures)}", flush=True)


if __name__ == "__main__":
    main()
