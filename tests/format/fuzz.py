"""Feeds mutated traces to the reader and the model. Each must be read or refused.

usage: PYTHONPATH=tests python tests/format/fuzz.py FIRST_SEED COUNT

Most mutations lie behind the checksums. Every fourth trace also goes through the commands.
"""

import io
import random
import resource
import signal
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import redirect_stderr, redirect_stdout, suppress
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from unittest.mock import patch

import msgpack
import numpy as np

from graphreel.cli import main as cli
from graphreel.errors import GraphreelError
from graphreel.format import container, writer
from graphreel.format.calls import DTYPES
from graphreel.format.ragged import Ragged
from graphreel.format.reader import read_trace
from graphreel.format.validation import column_bounds
from graphreel.model.allocations import Allocations
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS
from support.chunks import in_chunks
from support.fake import PROGRAMS, build_driver, build_program, run_under_shim
from support.running import TESTS, TRACES

MEMORY_CAP, SECONDS_CAP, LARGEST_SEED_FILE = 4 << 30, 20, 30_000
EXTREMES = [0, 1, 2, 255, 900, 910, (1 << 31) - 1, (1 << 32) - 1, (1 << 63) - 1, (1 << 64) - 1]
COMMANDS = ["info", "check", "updates", "calls", "profile --all"]
COMMANDS += ["check --json", "updates --json", "calls --json"]


def damage(rng, data):
    data = bytearray(data)
    # A journal is mostly zeros, where a change would mean nothing.
    used = np.flatnonzero(np.frombuffer(data, "u1")) if any(data) else []
    for _ in range(rng.choice([1, 1, 2, 8]) if len(used) else 0):
        place = min(int(rng.choice(used)) + rng.choice([0, 0, 1, 5]), len(data) - 1)
        data[place] = rng.choice([0, 255, data[place] ^ 1 << rng.randrange(8)])
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.2 else data)


def with_other_value(rng, value):
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = with_other_value(rng, value[key])
        return value
    return rng.choice([*EXTREMES, -1, "", "\x1b[2J[bold]\n", None, [], {}, b"x", 0.5, True])


def mutate_section(rng, source, path):
    sections = container.Sections(source, container.map_file(source))
    contents = {label: sections.read(label) for label in sections.labels if label != "end"}
    if rng.random() < 0.5:
        label = rng.choice(["header", "layout", "definitions"])
        contents[label] = msgpack.packb(with_other_value(rng, msgpack.unpackb(contents[label])))
    else:
        label = rng.choice(list(contents))
        contents[label] = damage(rng, contents[label])
    packed = (container.pack_section(*each) for each in contents.items())
    path.write_bytes(b"".join([container.FILE_START, *packed, container.FILE_END]))


def mutate_calls(rng, source, path):
    """A valid file whose calls make no sense."""
    trace = read_trace(source)
    calls, bounds = trace.calls, column_bounds(trace.definitions, trace.handles)
    bounds["operation"] = len(OPERATIONS)
    if rng.random() < 0.4:
        rows = rng.choices(range(len(calls)), k=len(calls))
        rows = np.array(rows if rng.random() < 0.3 else sorted(rows))
        calls = calls.take(rows).replace(number=calls["number"], start=calls["start"])
    names = [name for name in DTYPES if name != "number" and calls.peek(name) is not None]
    for name in rng.choices(names, k=rng.choice([1, 3, 10])):
        column = calls.peek(name)
        values = (column.items if isinstance(column, Ragged) else column).copy()
        used = np.flatnonzero(values) if values.any() else range(len(values))
        for place in rng.choices(used, k=rng.choice([1, 4])) if len(used) else ():
            extreme = np.array(rng.choice(EXTREMES), "u8").astype(values.dtype)
            other = rng.randrange(bounds[name]) if name in bounds else extreme
            values[place] = rng.choice([other, rng.choice(values)])
        if isinstance(column, Ragged):
            values = Ragged(column.offsets, values)
            if rng.random() < 0.3:
                values = Ragged.from_lengths(np.roll(values.lengths, 1), values.items)
        calls = calls.replace(**{name: values})
    with patch.object(writer, "CHUNK_ROWS", len(calls) // rng.choice([1, 1, 3]) + 1):
        writer.write_trace(replace(trace, calls=calls), path, force=True)


def build_model(path):
    run = Run(read_trace(path))
    for name, part in vars(Run).items():
        if isinstance(part, cached_property):
            getattr(run, name)
    run.derived(Allocations)
    for kind, view in ("graph", run.graph), ("executable", run.executable):
        for name in range(1, len(run.trace.handles[kind]))[-2:]:
            view(name)
    for name in DTYPES:
        run.calls.peek(name)


def run_command(*words):
    shown = io.StringIO()
    with redirect_stdout(shown), redirect_stderr(shown), suppress(SystemExit):
        cli.main([*map(str, words)])
    assert "\x1b" not in shown.getvalue(), "an escape code reached the terminal"
    assert "too little memory" not in shown.getvalue(), "it asked for more memory than the cap"


def journals_in(folder):
    program = build_program(PROGRAMS / "cases.c", build_driver(folder))
    for case in "update", "nested", "pinned":
        run_under_shim(folder, program, case)
    return sorted(folder.glob("*.journal"), key=lambda path: path.stat().st_mtime_ns)


@cache
def parted_copy(source, folder):
    return in_chunks(read_trace(source), folder / f"{source.parent.name}-{source.name}", 3).path


def try_seed(seed, traces, journals, path):
    rng = random.Random(seed)
    source, way = rng.choice(traces), rng.random()
    if seed % 3 == 0:
        source = parted_copy(source, path.parent)
    if way < 0.25:
        path.write_bytes(damage(rng, (rng.choice(journals) if way < 0.15 else source).read_bytes()))
    else:
        (mutate_section if way < 0.6 else mutate_calls)(rng, source, path)
    # A command reads only some columns, so it can get far with a trace that the model refuses.
    if seed % 4 == 0:
        for command in COMMANDS:
            run_command(*command.split(), path)
        run_command("diff", source, path)
    try:
        build_model(path)
    except GraphreelError:
        return "refused"
    return "read"


def time_is_up(*_):
    raise TimeoutError(f"still at work after {SECONDS_CAP} s")


def main(first, count):
    recorded = sorted([*TRACES.glob("*.reel"), *(TESTS / "recorded").rglob("*.reel")])
    traces = [path for path in recorded if path.stat().st_size < LARGEST_SEED_FILE]
    outcomes, places = Counter(), set()
    with tempfile.TemporaryDirectory() as folder:
        journals = journals_in(Path(folder))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
        signal.signal(signal.SIGPROF, time_is_up)
        for seed in range(first, first + count):
            signal.setitimer(signal.ITIMER_PROF, SECONDS_CAP)
            try:
                # A new file each time, as the last one may still be mapped.
                Path(folder, "mutant").unlink(missing_ok=True)
                outcomes[try_seed(seed, traces, journals, Path(folder, "mutant"))] += 1
            except Exception as error:
                outcomes["failed"] += 1
                if (place := str(traceback.extract_tb(error.__traceback__)[-1])) not in places:
                    places.add(place)
                    print(f"seed {seed}:\n{traceback.format_exc(-4)}", flush=True)
                else:
                    print(f"seed {seed}: as before", flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)
    print(", ".join(f"{outcomes[each]} {each}" for each in ("read", "refused", "failed")))
    return bool(outcomes["failed"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
