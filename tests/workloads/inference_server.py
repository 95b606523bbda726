"""A model server that captures its layers as pieces, for many batch sizes, in one memory pool.

Attention runs eagerly between the pieces. To keep the pool small, the server lets go of each
piece's outputs as soon as the next piece is captured, and goes on using them through tensors
that do not own their memory. It is a correct program. It serves until Ctrl-C, or for STEPS steps.
"""

import argparse
import random
import time

import torch

WIDTH = 256


class Borrowed:
    """Describes a tensor's memory without keeping it alive."""

    def __init__(self, tensor):
        self.__cuda_array_interface__ = {
            "shape": tuple(tensor.shape),
            "typestr": "<f2",
            "data": (tensor.data_ptr(), False),
            "version": 2,
        }


def borrowed(tensor):
    return torch.as_tensor(Borrowed(tensor), device="cuda")


class Model:
    def __init__(self, pieces, largest):
        def weight():
            return torch.randn(WIDTH, WIDTH, device="cuda", dtype=torch.half) / WIDTH**0.5

        self.weights = [(weight(), weight()) for _ in range(pieces)]
        self.tokens = torch.zeros(largest, WIDTH, device="cuda", dtype=torch.half)
        self.pool = torch.cuda.graph_pool_handle()
        self.captured = {}

    def piece(self, index, hidden, attended):
        mix, project = self.weights[index]
        hidden = torch.tanh((hidden + attended) @ mix)
        return hidden, hidden @ project, torch.empty_like(hidden)

    @staticmethod
    def attend(query, attended):
        torch.mul(query.softmax(-1), 8, out=attended)

    def forward(self, size):
        hidden = attended = self.tokens[:size]
        for index in range(len(self.weights)):
            hidden, query, attended = self.piece(index, hidden, attended)
            self.attend(query, attended)
        return hidden

    def capture(self, size):
        hidden = attended = self.tokens[:size]
        steps = []
        for index in range(len(self.weights)):
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(pool=self.pool)
            hidden, query, attended = self.piece(index, hidden, attended)
            graph.capture_end()
            self.attend(query, attended)
            steps.append((graph, borrowed(query), borrowed(attended)))
        self.captured[size] = steps, borrowed(hidden)

    def replay(self, size):
        steps, output = self.captured[size]
        for graph, query, attended in steps:
            graph.replay()
            self.attend(query, attended)
        return output


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", nargs="?", type=int, metavar="STEPS")
    parser.add_argument("--sizes", type=int, default=50, help="how many batch sizes to capture")
    parser.add_argument("--pieces", type=int, default=40, help="graphs for each batch size")
    parser.add_argument("--fill", action="store_true", help="leave under 512 MiB of the GPU free")
    options = parser.parse_args()

    torch.manual_seed(0)
    sizes = [8 * (index + 1) for index in reversed(range(options.sizes))]
    model = Model(options.pieces, sizes[0])
    capturing = torch.cuda.Stream()
    capturing.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(capturing):
        for size in sizes:
            model.forward(size)
            model.capture(size)
    torch.cuda.current_stream().wait_stream(capturing)

    request = torch.empty(sizes[0], WIDTH, dtype=torch.half).pin_memory()
    ballast = []
    while options.fill and torch.cuda.mem_get_info()[0] > 512 << 20:
        ballast.append(torch.empty(256 << 20, dtype=torch.uint8, device="cuda").random_())
    choose = random.Random(0).choice
    served, checksum = 0, 0.0
    graphs = len(sizes) * options.pieces
    free, total = torch.cuda.mem_get_info()
    print(f"serving with {graphs} graphs, resident={total - free} free={free}", flush=True)
    start = time.perf_counter()
    try:
        while served != options.steps:
            size = choose(sizes)
            request[:size].normal_()
            model.tokens[:size].copy_(request[:size], non_blocking=True)
            checksum += model.replay(size).float().abs().sum().item()
            served += 1
    finally:
        print(f"steps_per_s={served / (time.perf_counter() - start):.1f}")
        print(f"checksum={checksum:.9e}")


if __name__ == "__main__":
    main()
