"""Times the commands that read a trace, beside plain msgpack unpacking as many records.

usage: check_speed.py [CALLS]

Times are processor time, the best of three up to a million calls. The commands use one core and
wait for nothing, so on an idle machine the clock says the same.
"""

import gc
import os
import subprocess
import sys
import tempfile
import time
import timeit
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgpack
import numpy as np
from mixed_trace import HEAP, LAYOUT, MIB, PINNED, POOL, TRACES, Server
from sides import RunError
from targets import Row

from graphreel.format.ragged import Ragged, windows
from graphreel.format.records import Kernel
from graphreel.format.writer import write_trace
from graphreel.model.arrays import index_within

ROUNDS = 3
COMMANDS = [
    "check",
    "profile",
    "info",
    "calls",
    "calls --all",
    "calls --failed",
    "updates",
    "updates --json",
    "diff",
]
START_ROWS = [Row("`info` on a million calls", "150 ms"), Row("`--help`", "150 ms")]
MILLION_COMMANDS = ["check", "updates", "diff"]
MILLION_ROWS = [Row(f"`{each}` on a million calls", "5× msgpack") for each in MILLION_COMMANDS]
RESEEDED = Row("`diff` on a million calls, two thirds of which diverge", "5× msgpack")
PROFILE = Row("`profile` on a million calls", "as fast as `check`, over all shapes")
TEN_MILLION = Row("`check` on ten million calls", "under 2 GB, 10× the time (+20% is noise)")
# A child's peak starts from its parent's size, so a small process starts each command.
MEASURE = """
import os, sys
quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
child = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ, file_actions=quiet)
_, status, usage = os.wait4(child, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss, os.waitstatus_to_exitcode(status))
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


def side_stream_trace(calls):
    """Every step captures its graph anew, beside a kernel on another stream with its weights."""
    server = Server()
    executable = server.change_shape(None, split=False)
    steps = server.loop(calls // 63)
    server.call("launch_kernel", 84, stream=server.side, **server.kernel("post", POOL, POOL, steps))
    server.recapture(executable, steps, split=False)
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
    for position in range(20):
        block = {
            "address": POOL + 512 * ((7 * steps + position) % 4096),
            "size": 512 << position % 8,
        }
        words = np.full((len(steps), 64), 1, "<u8")
        words[:, 60:63] = block["address"][:, None]
        server.call("allocate_block", 63, **block)
        work = {"kernel": len(kernels) - 1, "arguments": words.view("u1")}
        server.call("launch_kernel", 100 + position, stream=server.stream, **work)
        server.call("free_block", 70, **block)
    server.call("synchronize_device", 86)
    return server.trace()


def sleeping_trace(calls):
    """A server gives up its pages after every few requests, and restores its weights later."""
    server = Server()
    server.call("free", 15, address=HEAP + 2 * MIB * server.loop(8))
    server.loop(1)

    def wake():
        for address in range(HEAP, HEAP + 16 * MIB, 2 * MIB):
            pages = {"size": 2 * MIB, "physical": server.new("physical")}
            server.call("create_physical", 16, **pages)
            server.call("map_memory", 17, address=address, **pages)
        fill = {"destination": HEAP, "width": 4 * MIB, "element_size": 1}
        server.call("memset", 18, stream=server.stream, **fill)

    wake()
    pieces = server.pieces(max(1, min(2000, calls // 500)), 7)
    cycles = server.loop(calls // 1100)
    server.call("unmap_memory", 19, address=HEAP, size=16 * MIB)
    wake()
    for request in range(500):
        server.launch(pieces[(500 * cycles + request) % len(pieces)], 82)
        download = {"source": HEAP + 14 * MIB, "destination": PINNED, "destination_type": "HOST"}
        server.call("memcpy", 83, stream=server.stream, width=4, **download)
    server.wait()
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


def command_cost(command, *paths, exit_codes=(0, 1)):
    """Seconds, and MiB of memory at the peak."""
    arguments = [sys.executable, "-m", "graphreel", *command.split(), *paths]
    measure = [sys.executable, "-S", "-c", MEASURE, *arguments]
    done = subprocess.run(measure, capture_output=True, check=True, text=True)
    seconds, peak, exit_code = done.stdout.split()
    if int(exit_code) not in exit_codes:
        raise RunError(f"{command} exited with {exit_code}: {done.stderr}")
    return float(seconds), int(peak) >> 10


MAKERS = {
    name: TRACES[name] for name in ("mixed", "recapture", "node_update", "edit", "many_graphs")
}
MAKERS |= {
    "two_streams": two_streams_trace,
    "side_stream": side_stream_trace,
    "faulty": faulty_trace,
    "framework": framework_trace,
    "sleeping": sleeping_trace,
}


def _moved(words):
    return np.where(words >= HEAP, words + 0x12_3400_0000, words)


def elsewhere(calls):
    """The calls of another process, whose memory lies at other addresses."""
    arguments = calls.lists("arguments")
    starts = index_within(arguments.lengths // 8) * 8
    starts += np.repeat(arguments.offsets[:-1], arguments.lengths // 8)
    items = arguments.items.copy()
    words = windows(items, "<u8")
    words[starts] = _moved(words[starts])
    addresses = {name: _moved(calls[name]) for name in ("address", "source", "destination")}
    return calls.replace(arguments=Ragged(arguments.offsets, items), **addresses)


def write_pair(trace, first, second):
    """The trace, and a separate run that lacks 100 of its launches."""
    write_trace(trace, first, force=True)
    gone = np.random.default_rng(0).choice(trace.calls.rows("launch_graph"), 100, replace=False)
    calls = elsewhere(trace.calls).take(np.delete(np.arange(len(trace.calls)), gone))
    write_trace(replace(trace, calls=calls), second, force=True)


def costs(commands, calls, rounds=ROUNDS):
    """For each kind of trace, its name and each command's best seconds and MiB."""
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "run.reel"), Path(folder, "other.reel")
        for name, make in MAKERS.items():
            if "diff" in commands:
                write_pair(make(calls), *paths)
            else:
                write_trace(make(calls), paths[0], force=True)
            runs = [(each, *paths[: 1 + (each == "diff")]) for each in commands]
            yield name, [min(command_cost(*run) for _ in range(rounds)) for run in runs]


def reference_seconds():
    return min(unpacking_seconds(1_000_000) for _ in range(ROUNDS))


def start_rows():
    def best(*arguments):
        run = partial(subprocess.check_output, [sys.executable, *arguments])
        return 1e3 * min(timeit.repeat(run, number=1, repeat=15))

    with tempfile.TemporaryDirectory() as folder:
        write_trace(TRACES["mixed"](1_000_000), path := Path(folder, "run.reel"))
        peer = f"`python -c pass` takes {best('-c', 'pass'):.0f} ms"
        for row, words in zip(START_ROWS, (["info", path], ["--help"]), strict=True):
            taken = best("-m", "graphreel", *words)
            yield row.measured(f"{taken:.0f} ms", peer, taken <= 150)


def million_rows():
    reference, found = reference_seconds(), dict(costs(MILLION_COMMANDS, 1_000_000))
    for position, row in enumerate(MILLION_ROWS):
        worst, name = max((each[position][0], name) for name, each in found.items())
        ours = (
            f"{found['mixed'][position][0]:.2f} s on mixed calls; at worst {worst:.2f} s ({name})"
        )
        peer = f"msgpack takes {reference:.2f} s"
        yield row.measured(f"{ours}, {worst / reference:.1f}×", peer, worst <= 5 * reference)


def profile_rows():
    found = dict(costs(["profile", "check"], 1_000_000))
    ours, theirs = ([each[index][0] for each in found.values()] for index in (0, 1))
    ratio, name = max((each[0][0] / each[1][0], name) for name, each in found.items())
    yield PROFILE.measured(
        f"{min(ours):.2f} to {max(ours):.2f} s; at worst {ratio:.2f}× `check` ({name})",
        f"`check` takes {min(theirs):.2f} to {max(theirs):.2f} s",
        sum(ours) <= sum(theirs),
    )


def reseeded_rows():
    """The same calls, but nearly every kernel gets another scalar."""
    trace = TRACES["mixed"](1_000_000)
    calls = elsewhere(trace.calls)
    arguments = calls.lists("arguments")
    arguments.items[arguments.offsets[:-1][arguments.lengths > 0] + LAYOUT[-1][0]] += 1
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "run.reel"), Path(folder, "other.reel")
        write_trace(trace, paths[0])
        write_trace(replace(trace, calls=calls), paths[1])
        seconds, peak = min(command_cost("diff", *paths) for _ in range(ROUNDS))
    reference = reference_seconds()
    ours = f"{seconds:.2f} s, {peak} MiB, {seconds / reference:.1f}×"
    yield RESEEDED.measured(ours, f"msgpack takes {reference:.2f} s", seconds <= 5 * reference)


def ten_million_rows():
    small, large = (dict(costs(["check"], calls, 1)) for calls in (10**6, 10**7))
    peak, largest = max((each[0][1] * MIB / 1e9, name) for name, each in large.items())
    growth, slowest = max((large[name][0][0] / small[name][0][0], name) for name in large)
    seconds, mixed = large["mixed"][0]
    ours = f"{mixed * MIB / 1e9:.2f} GB, {seconds:.1f} s on mixed calls"
    yield TEN_MILLION.measured(
        f"{ours}; at worst {peak:.2f} GB ({largest})",
        f"at worst {growth:.1f}× the time of a million ({slowest})",
        peak < 2 and growth < 12,
    )


def main(calls=1_000_000):
    reference = reference_seconds() * calls / 1_000_000
    print(
        f"{calls:,} calls on {os.cpu_count()} cores; msgpack takes {reference:.2f} s for as many.\n"
    )
    print(f"| Trace | {' | '.join(f'`{each}`' for each in COMMANDS)} |")
    print("| --- " * (1 + len(COMMANDS)) + "|")
    for name, each in costs(COMMANDS, calls, ROUNDS if calls <= 1_000_000 else 1):
        cells = " | ".join(f"{seconds:.2f} s, {peak:,} MiB" for seconds, peak in each)
        print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
