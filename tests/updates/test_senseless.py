"""Valid traces of calls that make no sense get a report like any other."""

import json
import os
import random

import pytest

from graphreel.analysis.checks import (
    portability,
    stale_exec_edits,
    stale_exec_refusals,
    unapplied_update,
    update_churn,
)
from graphreel.analysis.checks.registry import CHECKS
from graphreel.analysis.updates.explanation import explain_update
from graphreel.report.updates import json_chunks, text_lines
from graphreel.spec import FAMILIES, FIELDS, HANDLE_KINDS, OPERATIONS
from support.graphs import Program

MODULES = {
    each.__name__
    for each in (stale_exec_refusals, stale_exec_edits, portability, unapplied_update, update_churn)
}
CHOICES = [*FAMILIES["Graphs and captures"], *FAMILIES["Nodes"], *FAMILIES["Work on a stream"]]


def any_value(rng, program, name):
    field = FIELDS[name]
    if field.handle:
        values = [
            rng.randrange(len(program.handles[field.handle])) for _ in range(rng.randrange(4))
        ]
        return values if field.is_list else rng.randrange(len(program.handles[field.handle]))
    if field.is_list:
        return [rng.choice([0, 0, 0, 2, 8]) for _ in range(rng.choice([0, 1, 12, 72]))]
    if name == "kernel":
        return rng.randrange(len(program.definitions.kernels))
    return rng.choice([0, 1, 1, 2, 4, (1 << 8 * field.width - field.signed) - 1])


def sensible(rng):
    p = Program(rng.choice(["cuda", "hip"]))
    for kind in HANDLE_KINDS:
        p.new(kind)
    graphs = [p.graph("a", "memset 0", "memcpy 0 1"), p.capture("a", "b"), p.capture("a", "b")]
    for graph in graphs[1:]:
        p.child(graph, graphs[0], p.nodes[graph][-1:])
    graphs.append(p.clone(graphs[1]))
    p.add(p.conditional(graphs[0]), "a")
    executables = [p.instantiate(graph) for graph in graphs[:2]]
    for step in range(12):
        executable, graph = rng.choice(executables), rng.choice(graphs)
        p.update(executable, graph, rng.choice(["SUCCESS", "TOPOLOGY_CHANGED"]))
        p.update_node(executable, rng.choice(p.nodes[graph]), "a", scalar=step)
        p.update_node(executable, p.nodes[graph][-1], "child", source_graph=rng.choice(graphs))
        p.set(rng.choice(p.nodes[graph]), "a", scalar=step)
        p.launch(executable)
    return p


def senseless(rng):
    p = sensible(rng)
    for _ in range(rng.randrange(30)):
        operation = rng.choice(CHOICES)
        p.call(operation.name, **{name: any_value(rng, p, name) for name in operation.fields})
        p.rows.insert(rng.randrange(len(p.rows)), p.rows.pop())
    for _ in range(rng.randrange(30)):
        row = rng.choice(p.rows)
        name = rng.choice([*OPERATIONS[row["operation"]].fields, "result"])
        row[name] = rng.choice([-1, 0, 1, 910]) if name == "result" else any_value(rng, p, name)
    for number, row in enumerate(p.rows, 1):
        row["number"] = number
    return p.run()


@pytest.mark.parametrize("seed", range(int(os.environ.get("GRAPHREEL_FUZZ_SEEDS", 25))))
def test_nothing_raises(seed):
    run = senseless(random.Random(seed))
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
    for check in CHECKS:
        if check.__module__ in MODULES:
            list(check(run))
