"""Measures every speed target beside its peer or reference, and prints one table in Markdown.

usage: python benchmarks/all.py [PART...]

The parts are below. `gpu` stands for those that measure the recorder and replay, and `reading`
for those that only read traces. Progress and errors go to stderr.
"""

import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import call_cost
import check_speed
import compare_long_runs
import compare_speed
import large_traces
import record_speed
import recorder_cost
import replay_speed
import steady_state
import timing_cost
import trigger_cost
from targets import HAS_GPU, Row, show


class Part(NamedTuple):
    rows: list[Row]
    measure: Callable
    needs_gpu: bool = False
    patience: int = 90


def _wave(steps, patience):
    rows = [steady_state.ROWS[name] for name in steps]
    return Part(rows, partial(steady_state.wave_rows, steps), True, patience)


RECORDING = {
    "calls": Part(call_cost.ROWS, call_cost.rows, True),
    "threads": Part(recorder_cost.ROWS, recorder_cost.rows),
    "start": Part([record_speed.START], record_speed.start_rows),
    "size": Part([record_speed.SIZE], record_speed.size_rows),
    "memory": Part(record_speed.MEMORY, record_speed.memory_rows, True),
    "replay": Part(replay_speed.ROWS, replay_speed.rows, True),
    "7b": Part([*large_traces.ROWS.values()], large_traces.rows, True, 200),
    "compare": Part(compare_speed.ROWS, compare_speed.rows, True, 300),
    "recapture": Part(
        [steady_state.ROWS[steady_state.RECAPTURING]], steady_state.recapturing_rows, True
    ),
    "trigger": Part(trigger_cost.ROWS, trigger_cost.rows, True, 180),
    "timing": Part(timing_cost.ROWS, timing_cost.rows, True, 120),
    "workloads": _wave(steady_state.WAVES[0], 100),
    "models": _wave(steady_state.WAVES[1], 200),
}
READING = {
    "info": Part(check_speed.START_ROWS, check_speed.start_rows),
    "million": Part(check_speed.MILLION_ROWS, check_speed.million_rows, patience=900),
    "profile": Part([check_speed.PROFILE], check_speed.profile_rows, patience=900),
    "reseeded": Part([check_speed.RESEEDED], check_speed.reseeded_rows),
    "long-runs": Part([*compare_long_runs.ROWS.values()], compare_long_runs.rows, patience=900),
    "ten-million": Part([check_speed.TEN_MILLION], check_speed.ten_million_rows, patience=3600),
}
PARTS = RECORDING | READING
GROUPS = {"gpu": RECORDING, "reading": READING}


def _give_up(*_):
    raise TimeoutError("the part took too long")


def rows_of(name):
    """All the part's rows, whatever happens to it."""
    part, start = PARTS[name], time.monotonic()
    waiting, failure = {row.work: row for row in part.rows}, None
    signal.alarm(part.patience)
    try:
        for row in part.measure() if HAS_GPU or not part.needs_gpu else ():
            del waiting[row.work]
            yield row
    except Exception as error:
        traceback.print_exc()
        failure = error
    signal.alarm(0)
    yield from (row.failed(failure) if failure else row for row in waiting.values())
    print(f"({name}: {time.monotonic() - start:.0f} s)", file=sys.stderr, flush=True)


def main(words):
    names = [name for word in words or PARTS for name in GROUPS.get(word, [word])]
    if not PARTS.keys() >= set(names):
        sys.exit(f"{__doc__}\nParts: {', '.join(PARTS)}")
    signal.signal(signal.SIGALRM, _give_up)
    print(f"On {os.cpu_count()} cores, with {'an' if HAS_GPU else 'no'} NVIDIA GPU.\n")
    show(row for name in names for row in rows_of(name))


if __name__ == "__main__":
    main(sys.argv[1:])
