"""Graphs with memory that nothing wrote, and with addresses in device memory.

usage: unwritten_cases.py CASE | --list
"""

import sys

if "--list" not in sys.argv:
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def scatter(table, source, BLOCK: tl.constexpr):
        at = tl.arange(0, BLOCK)
        target = tl.load(table + 1).to(tl.pointer_type(tl.float32))
        tl.store(target + at, tl.load(source + at) * 2)


CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def captured(step):
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        graph.output = step()
    return graph


def six_of_eight_rows(after):
    tokens = torch.rand(6, 256, device="cuda")

    def step():
        padded = torch.empty(8, 256, device="cuda")  # padded
        torch.mul(tokens, 3, out=padded[:6])
        return after(padded)

    captured(step).replay()


@case
def sum_into_empty():
    parts = torch.rand(4, 1024, device="cuda")

    def step():
        total = torch.empty(1024, device="cuda")  # CAUSE
        for part in parts:
            total += part
        return total

    captured(step).replay()


@case
def padding_times_zero():
    """The padding holds zeros in this run, so the program's result is right by luck."""
    weights = (torch.arange(8, device="cuda") < 6).float()
    six_of_eight_rows(lambda padded: weights @ padded)


@case
def healthy_padding_sliced_off():
    six_of_eight_rows(lambda padded: padded.exp()[:6].sum(0))


@case
def healthy_padding_masked():
    is_real = torch.arange(8, device="cuda")[:, None] < 6
    six_of_eight_rows(lambda padded: torch.where(is_real, padded, 0).amax(0))


@case
def healthy_padding_stays_in_its_rows():
    weights = torch.rand(256, 64, device="cuda")
    six_of_eight_rows(lambda padded: (padded @ weights).softmax(-1))


def table_of_outputs(slot):
    source = torch.rand(256, device="cuda")
    outputs = [torch.zeros(256, device="cuda") for _ in range(3)]
    table = torch.tensor([each.data_ptr() for each in outputs], device="cuda")
    graph = captured(lambda: scatter[(1,)](table, source, BLOCK=256) and None)
    graph.replay()
    outputs[slot] = None  # freed
    graph.replay()


@case
def write_through_stale_entry():
    table_of_outputs(1)


@case
def healthy_unused_stale_entry():
    table_of_outputs(2)


if __name__ == "__main__":
    if sys.argv[1] == "--list":
        print("\n".join(CASES))
    else:
        CASES[sys.argv[1]]()
        torch.cuda.synchronize()
