"""Any sequence of calls that a trace can hold is replayed or skipped, and can be compared."""

import random

import pytest

from graphreel.analysis.diff.runs import diff_runs
from graphreel.model.run import Run
from graphreel.replay import supervisor
from graphreel.replay.replaying import replay_trace
from graphreel.replay.report import replay_lines
from graphreel.report.diff import diff_lines
from graphreel.spec import FIELDS, HANDLE_KINDS, OPERATIONS
from support.graphs import BUFFER, Program

NAMES = 4


def senseless(seed, count):
    chance = random.Random(seed)
    program = Program(chance.choice(["cuda", "hip"]))
    for kind in HANDLE_KINDS:
        for _ in range(NAMES):
            program.new(kind)
    program.kernel("one"), program.kernel("two", ()), program.kernel("one", ((4, 4), (0, 900)))

    def value(name):
        field = FIELDS[name]
        if field.is_list:
            length = chance.choice([0, 0, 1, 2, field.width if field.dtype == "u1" else 3])
            return [chance.randrange(NAMES + 1) for _ in range(length)]
        if field.handle or name == "kernel":
            return chance.randrange(NAMES)
        if field.is_address:
            return chance.choice([0, BUFFER, BUFFER, BUFFER + 4096, 2**64 - 1])
        largest = 2 ** (8 * field.width - field.signed) - 1
        return chance.choice([0, 0, 1, 1, 1, 1, 2, 4, min(4096, largest), largest])

    for _ in range(count):
        operation = chance.choice(OPERATIONS)
        values = {name: value(name) for name in operation.fields}
        result, thread = chance.choice([0] * 9 + [1, 910, -1]), chance.choice([0] * 9 + [1])
        program.call(operation.name, result, thread, chance.randrange(3), **values)
    return program.build()


def test_a_senseless_trace_replays(monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_WORKERS", 3)
    replay = replay_trace(senseless(0, 1500), device="soft", timeout=2)
    assert replay.replayed and replay.skipped and list(replay_lines(replay))


@pytest.mark.parametrize("seed", range(10))
def test_senseless_traces_can_be_compared(seed):
    first, second = senseless(seed, 200), senseless(seed, 180)
    for name in chance_columns(seed):
        second.calls = second.calls.replace(**{name: second.calls[name][::-1].copy()})
    diff = diff_runs(Run(first), Run(second))
    assert diff.divergences and list(diff_lines(diff, first))


def chance_columns(seed):
    names = ["result", "node", "graph", "executable", "address", "destination", "width", "thread"]
    return random.Random(seed).sample(names, 3)
