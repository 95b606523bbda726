"""Valid traces of calls that make no sense get a report like any other."""

import json
import os

import pytest

from graphreel.analysis.updates.explanation import explain_update
from graphreel.report.updates import json_chunks, text_lines
from support.senseless import senseless_program


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHREEL_FUZZ_SEEDS", 25))))
def test_nothing_raises(seed):
    run = senseless_program(seed, seed * 7 % 40).run()
    for name in range(len(run.graphs)):
        for graph in run.graph(name).walk():
            assert all(0 <= each < len(graph) for each in graph.dependencies.items)
            assert bool(graph.cycle) == (len(graph.topological_order) < len(graph))
    for name in range(len(run.executables)):
        run.executable(name)
    assert len(run.captures.joins) == len(run.captures)
    assert len(json.loads("".join(json_chunks(run)))["updates"]) == len(run.executables.updates)
    assert list(text_lines(run))
    explain_update(run, int(run.executables.updates[-1]))
