"""Graphs over CuPy's memory pool, which keeps nothing for a graph. usage: CASE | --list

A case's first line says what `check` must report first, and a `culprit` comment marks each line
that it must show. Cases named healthy_* must give no error and no warning.
"""

import sys

import cupy as cp

CASES = {}


def case(function):
    CASES[function.__name__] = function
    return function


def captured(step):
    stream = cp.cuda.get_current_stream()
    step()
    stream.begin_capture()
    output = step()
    return stream.end_capture(), output


@case
def result_lies_on_temporary():  # error stale-pointer
    data = cp.ones(1024, "f")
    graph, output = captured(lambda: data * 2 + 1)
    kept = [output.copy() for _ in range(3)]  # culprit
    graph.launch()  # culprit
    return kept


@case
def healthy_temporary_lent_between_launches():
    data = cp.ones(1024, "f")
    graph, output = captured(lambda: data * 2 + 1)
    for _ in range(5):
        graph.launch()
        float((output * output).sum())


@case
def healthy_graphs_share_temporaries():
    data, first, second = cp.ones(1024, "f"), cp.empty(1024, "f"), cp.empty(1024, "f")
    doubling, _ = captured(lambda: cp.add(data * 2, 1, out=first))
    tripling, _ = captured(lambda: cp.add(data * 3, 1, out=second))
    for graph in doubling, tripling, doubling:
        graph.launch()


@case
def healthy_pool_of_its_own():
    data, pool = cp.ones(1024, "f"), cp.cuda.MemoryPool()
    with cp.cuda.using_allocator(pool.malloc):
        graph, output = captured(lambda: data * 2 + 1)
    kept = [output.copy() for _ in range(3)]
    graph.launch()
    cp.cuda.get_current_stream().synchronize()
    return kept


if __name__ == "__main__":
    if sys.argv[1:] == ["--list"]:
        print("\n".join(CASES))
    elif len(sys.argv) == 2 and sys.argv[1] in CASES:
        with cp.cuda.Stream(non_blocking=True) as stream:
            CASES[sys.argv[1]]()
            stream.synchronize()
        print("done")
    else:
        sys.exit(__doc__)
