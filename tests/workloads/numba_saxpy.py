"""A Numba kernel on PyTorch's and Numba's arrays, captured by torch.cuda.graph."""

import numpy as np
import torch
from numba import cuda


@cuda.jit
def saxpy(result, scale, x):
    index = cuda.grid(1)
    if index < x.size:
        result[index] += scale * x[index]


def main():
    total = torch.zeros(1024, device="cuda")
    steps = cuda.to_device(np.arange(1024, dtype=np.float32))
    side = torch.cuda.Stream()
    launch = saxpy[8, 128, cuda.external_stream(side.cuda_stream)]
    result = cuda.as_cuda_array(total, sync=False)
    torch.cuda.synchronize()
    launch(result, np.float32(2), steps)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=side):
        launch(result, np.float32(2), steps)
    for _ in range(3):
        graph.replay()
    print(f"checksum={total.sum().item():.9e}")


if __name__ == "__main__":
    main()
