"""Gives a built program the GPU times that `record --timing` would measure."""

import numpy as np

from graphreel.format.gpu_times import GPU_TIME, GPU_TIMES_BLOB
from support.named_model import named_program


def add_times(program, launch_row, spans):
    """`spans` has the start and the duration of each kernel node, in nanoseconds."""
    base = program.rows[launch_row]["start"]
    entries = [(launch_row + 1, base + at, took, node, 1) for node, (at, took) in enumerate(spans)]
    known = program.blobs.get(GPU_TIMES_BLOB, b"")
    program.blobs[GPU_TIMES_BLOB] = known + np.array(entries, GPU_TIME).tobytes()


def in_a_row(durations, gap=0):
    starts = np.cumsum([0, *durations[:-1]]) + gap * np.arange(len(durations))
    return list(zip(starts.tolist(), durations, strict=True))


def timed_model(slow_layer=None, steps=20):
    """Its GEMMs take 50 µs and its other kernels 2 µs. The first launch is cold."""
    program, executable = named_program()
    durations = [2000, *[2000, 2000, 50_000, 2000, 2000] * 12, 50_000]
    if slow_layer is not None:
        durations[1 + 5 * slow_layer + 2] *= 3
    add_times(program, program.row, in_a_row([9 * each for each in durations]))
    for step in range(steps):
        program.launch(executable, line=12, start=10**6 * (step + 9))
        if step in (2, 14):
            add_times(program, program.row, in_a_row(durations, gap=100))
        program.call(
            "synchronize_stream", stream=program.stream, line=13, start=10**6 * (step + 9) + 900
        )
    return program.build()
