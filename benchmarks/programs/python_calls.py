"""Prints the processor time of a graph launch and a plain launch on the fake driver, in ns."""

import time

import fake_gpu as gpu

FRAMES, CALLS, ROUNDS = 12, 10_000, 5


def nanoseconds(depth, function, *arguments):
    if depth:
        return nanoseconds(depth - 1, function, *arguments)
    start = time.process_time_ns()
    for _ in range(CALLS):
        function(*arguments)
    return (time.process_time_ns() - start) / CALLS


buffer = gpu.allocate()
for call in (gpu.driver.cuGraphLaunch, gpu.build(buffer), gpu.stream), (gpu.work, buffer):
    print(min(nanoseconds(FRAMES, *call) for _ in range(ROUNDS)))
