"""Any sequence of calls that a trace can hold is replayed or skipped, and can be compared."""

import random

import pytest

from graphreel.analysis.diff.runs import diff_runs
from graphreel.model.run import Run
from graphreel.replay import supervisor
from graphreel.replay.replaying import replay_trace
from graphreel.replay.report import replay_lines
from graphreel.report.diff import diff_lines
from support.senseless import senseless_program


def test_a_senseless_trace_replays(monkeypatch):
    monkeypatch.setattr(supervisor, "MAX_WORKERS", 3)
    replay = replay_trace(senseless_program(0, 1500).build(), device="soft", timeout=2)
    assert replay.replayed and replay.skipped and list(replay_lines(replay))


@pytest.mark.parametrize("seed", range(10))
def test_senseless_traces_can_be_compared(seed):
    first, second = (senseless_program(seed, count).build() for count in (100, 80))
    for name in chance_columns(seed):
        second.calls = second.calls.replace(**{name: second.calls[name][::-1].copy()})
    diff = diff_runs(Run(first), Run(second))
    assert diff.divergences and list(diff_lines(diff, first))


def chance_columns(seed):
    names = ["result", "node", "graph", "executable", "address", "destination", "width", "thread"]
    return random.Random(seed).sample(names, 3)
