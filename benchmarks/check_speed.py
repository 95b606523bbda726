"""Times `check`, `info` and `calls` as commands, beside plain msgpack unpacking as many records.

usage: check_speed.py [CALLS]

Times are processor time, the best of three. The commands use one core and wait for nothing, so on
an idle machine the clock says the same.
"""

import gc
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgpack
import numpy as np
from mixed_trace import HEAP, MIB, POOL, TRACES, Server

from graphreel.format.records import Kernel
from graphreel.format.writer import write_trace

ROUNDS = 3
COMMANDS = ["check", "info", "calls", "calls --failed"]
# A child's peak starts from its parent's size, so a small process starts each command.
MEASURE = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss)
sys.exit(os.waitstatus_to_exitcode(status) not in (0, 1))
"""


def two_streams_trace(calls):
    """Graphs that share their weights run on two streams, and nothing waits until the end."""
    server = Server()
    first, second = server.pieces(2, 20)
    steps = server.loop(calls // 4)
    server.launch(first, 82)
    server.call("launch_graph", 83, executable=second, stream=server.side)
    server.call("launch_kernel", 84, stream=server.side, **server.kernel("post", HEAP, HEAP, steps))
    server.call("record_event", 85, stream=server.side, event=server.event)
    server.loop(1)
    server.call("synchronize_device", 86)
    return server.trace()


def faulty_trace(calls):
    """Every step launches a graph on freed memory, and fills its input from another stream."""
    server = Server()
    pieces = server.pieces(200, 7)
    server.loop(1)
    server.call("free", 15, address=HEAP + 4 * MIB)
    steps = server.loop(calls // 24)
    server.eager(steps)
    fill = {"destination": HEAP + 2 * MIB, "width": 64, "element_size": 4}
    server.call("memset", 75, stream=server.side, **fill)
    server.launch(pieces[steps % len(pieces)], 82)
    server.wait()
    return server.trace()


def framework_trace(calls):
    """Eager kernels with structs of 512 bytes, on cached blocks, beside a graph's stream."""
    server = Server()
    (executable,) = server.pieces(1, 20)
    steps = server.loop(calls // 62)
    server.call("launch_graph", 82, executable=executable, stream=server.side)
    kernels = server.definitions.kernels
    kernels.append(Kernel("elementwise", "elementwise(Functor)", ((0, 512),), 1))
    for place in range(20):
        block = {"address": POOL + 512 * ((7 * steps + place) % 4096), "size": 512 << place % 8}
        words = np.full((len(steps), 64), 1, "<u8")
        words[:, 60:63] = block["address"][:, None]
        server.call("allocate_block", 63, **block)
        work = {"kernel": len(kernels) - 1, "arguments": words.view("u1")}
        server.call("launch_kernel", 100 + place, stream=server.stream, **work)
        server.call("free_block", 70, **block)
    server.call("synchronize_device", 86)
    return server.trace()


def unpacking_seconds(count):
    """A record is a call's number, operation, thread, time, result, handles and arguments."""
    packed = msgpack.packb(
        [[n, 17, 1, 2500 * n, 0, [HEAP + n, 7], bytes(24)] for n in range(count)]
    )
    gc.disable()
    start = time.process_time()
    records = msgpack.unpackb(packed)
    seconds = time.process_time() - start
    del records
    gc.enable()
    return seconds


def command_cost(command, path):
    """Seconds, and MiB of memory at the peak."""
    arguments = [sys.executable, "-m", "graphreel", *command.split(), path]
    measure = [sys.executable, "-S", "-c", MEASURE, *arguments]
    seconds, peak = subprocess.run(measure, capture_output=True, check=True).stdout.split()
    return float(seconds), int(peak) >> 10


def main(calls=1_000_000):
    makers = {name: TRACES[name] for name in ("mixed", "recapture", "node_update", "many_graphs")}
    makers |= {
        "two_streams": two_streams_trace,
        "faulty": faulty_trace,
        "framework": framework_trace,
    }
    baseline = min(unpacking_seconds(1_000_000) for _ in range(ROUNDS)) * calls / 1_000_000
    print(
        f"{calls:,} calls on {os.cpu_count()} cores; msgpack takes {baseline:.2f} s for as many.\n"
    )
    print(f"| Trace | × msgpack | Peak | {' | '.join(f'`{each}`' for each in COMMANDS)} |")
    print("| --- " * (3 + len(COMMANDS)) + "|")
    with tempfile.TemporaryDirectory() as folder:
        for name, make in makers.items():
            write_trace(make(calls), path := Path(folder, f"{name}.reel"))
            costs = [min(command_cost(each, path) for _ in range(ROUNDS)) for each in COMMANDS]
            times = " | ".join(f"{seconds:.2f} s" for seconds, _ in costs)
            print(
                f"| {name} | {costs[0][0] / baseline:.1f} | {costs[0][1]:,} MiB | {times} |",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
