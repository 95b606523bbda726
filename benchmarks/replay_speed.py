"""Times replay beside a bare loop of the same calls.

usage: replay_speed.py [cuda | hip]

The bare loop is cuda-python's on CUDA, and ctypes' on HIP's soft GPU. A process lands in a fast or
a slow mode, so each figure is the best of seven rounds in four alternating processes. The replay's
times are read from its own trace.
"""

import ctypes
import json
import subprocess
import sys
import time

from targets import Row, show

ROWS = [
    Row("Rebuilding and instantiating a 1,000-node graph in replay", "18 ms"),
    Row("Replaying launches", "2× a bare loop"),
]
NODES, LAUNCHES, ROUNDS, RUNS = 1000, 500, 7, 4


def replayed(vendor):
    from graphreel.replay.replaying import replay_trace
    from support.graphs import Program

    program, builds, launches = Program(), [], []
    for _ in range(ROUNDS):
        first = program.row + 1
        graph = program.graph("kernel", *(f"kernel {n}" for n in range(NODES - 1)))
        program.instantiate(graph)
        builds.append(slice(first, program.row + 1))
    small = program.instantiate(program.graph("kernel", *(f"kernel {n}" for n in range(9))))
    for _ in range(ROUNDS):
        program.launch(small)
        program.call("synchronize_device")
        launches.append(slice(program.row + 1, program.row + 1 + LAUNCHES))
        for _ in range(LAUNCHES):
            program.launch(small)
    replay = replay_trace(program.build(), on=vendor)
    assert not replay.diff.divergences and not replay.skipped
    durations = replay.trace.calls["duration"]
    best = [min(durations[rows].sum() for rows in each) / 1e9 for each in (builds, launches)]
    return f"{replay.runtime.release} on {replay.device.name}", best


def bare_cuda(function):
    import numpy as np
    from cuda.bindings import driver as cu

    arguments = np.zeros(2, np.uint64)
    pointers = arguments.ctypes.data + np.array([0, 8], np.uint64)
    node = cu.CUDA_KERNEL_NODE_PARAMS()
    node.func, node.kernelParams = function, pointers.ctypes.data
    node.gridDimX = node.gridDimY = node.gridDimZ = 1
    node.blockDimX = node.blockDimY = node.blockDimZ = 1

    def build(count, held=(arguments, pointers)):
        graph, after = cu.cuGraphCreate(0)[1], []
        for _ in range(count):
            after = [cu.cuGraphAddKernelNode(graph, after, len(after), node)[1]]
        result, executable = cu.cuGraphInstantiate(graph, 0)
        assert not result
        return executable

    return build, cu.cuGraphLaunch, cu.cuStreamCreate(1)[1]


def bare_hip(backend, function):
    hip, word, byref = backend.library, ctypes.c_uint64, ctypes.byref
    arguments = (word * 2)()
    pointers = (word * 2)(ctypes.addressof(arguments), ctypes.addressof(arguments) + 8)
    ones = 1 << 32 | 1
    node = (word * 8)(ones, 1, 0, function, ones, 1, ctypes.addressof(pointers), 0)

    def build(count, held=(arguments, pointers)):
        graph, after = word(backend.new("GraphCreate", 0)), word()
        for position in range(count):
            made = word()
            hip.hipGraphAddKernelNode(byref(made), graph, byref(after), word(position > 0), node)
            after = made
        return word(backend.new("GraphInstantiateWithFlags", graph, 0))

    return build, hip.hipGraphLaunch, word(backend.new_stream())


def bare(vendor, *libraries):
    for library in libraries:
        ctypes.CDLL(library)
    from graphreel.replay.backends.cuda import CudaBackend
    from graphreel.replay.backends.hip import HipBackend
    from graphreel.replay.backends.stand_ins import StandIn
    from graphreel.replay.worker.dispatch_watchers import LogWatcher

    backend = CudaBackend(0, "") if vendor == "cuda" else HipBackend(0, libraries[-1], True)
    log = LogWatcher(backend, {}).log if vendor == "cuda" else 0
    module = backend.load_module(backend.stand_in_image([StandIn(1, "kernel", (0, 8, 12))], log))
    function = backend.function(module, "kernel")
    build, launch, stream = bare_cuda(function) if vendor == "cuda" else bare_hip(backend, function)
    small = build(10)

    def launches():
        for _ in range(LAUNCHES):
            launch(small, stream)

    def timed(work):
        backend.synchronize()
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    works = lambda: build(NODES), launches
    print(json.dumps([min(timed(work) for _ in range(ROUNDS)) for work in works]))


def rows(vendor="cuda"):
    from graphreel.replay.targets import soft_target

    libraries = (soft_target().soft_gpu, soft_target().library) if vendor == "hip" else ()
    command = [sys.executable, __file__, "--bare", vendor, *libraries]
    runs = [(replayed(vendor), json.loads(subprocess.check_output(command))) for _ in range(RUNS)]
    where = runs[0][0][0]
    own = [min(each) for each in zip(*(run[0][1] for run in runs), strict=True)]
    reference = [min(each) for each in zip(*(run[1] for run in runs), strict=True)]
    peer = f"a bare loop takes {reference[0] * 1e3:.1f} ms ({where})"
    yield ROWS[0].measured(f"{own[0] * 1e3:.1f} ms", peer, own[0] <= 0.018)
    ours, theirs = (each[1] * 1e6 / LAUNCHES for each in (own, reference))
    peer = f"a bare loop takes {theirs:.2f} µs"
    yield ROWS[1].measured(f"{ours:.2f} µs, {ours / theirs:.2f}×", peer, ours <= 2 * theirs)


if __name__ == "__main__":
    bare(*sys.argv[2:]) if "--bare" in sys.argv else show(rows(*sys.argv[1:] or ["hip"]))
