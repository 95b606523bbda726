"""What --keep retains, tried on real recordings as if their first calls had been dropped."""

from dataclasses import replace

import numpy as np
import pytest
from msgspec import structs

from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.trimming.live_calls import rows_of_live_objects
from graphreel.format.reader import read_trace
from graphreel.format.records import Snapshot
from graphreel.model.run import Run
from support.memory import MemoryProgram
from support.replaying import kinds, on_soft, sample
from support.running import TESTS, TRACES

RECORDINGS = [*sorted((TESTS / "recorded").rglob("*.reel")), *TRACES.glob("*.reel")]
CUTS = 2
# A failure whose cause was dropped shows as itself, and these two judge by what came before.
FROM_LESS_HISTORY = {"call-failed", "device-fault", "hang", "frozen-value"}


def part(trace, rows):
    header = structs.replace(trace.header, keep=1 << 20)
    return replace(trace, calls=trace.calls.take(rows), header=header, blobs={})


def with_baselines(trace):
    """As if it had been recorded with --memory, which keeps each executable's first launch."""
    launches = Run(trace).launches
    firsts = launches.row[np.unique(launches.executable, return_index=True)[1]]
    trace.definitions.snapshots = [
        Snapshot(each) for each in trace.calls["number"][firsts].tolist()
    ]
    return trace


def living(trace, cut=None):
    run = Run(part(trace, np.arange(cut or len(trace.calls))))
    return rows_of_live_objects(run, np.ones(len(trace.definitions.threads), bool))


def dropped_before(trace, cut):
    return part(trace, np.append(living(trace, cut), np.arange(cut, len(trace.calls))))


def findings(trace):
    return [each for each in check_run(Run(trace)).findings if each.severity != "note"]


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_dropping_invents_no_finding_and_loses_no_stale_pointer(path):
    trace = with_baselines(read_trace(path))
    whole, launches = findings(replace(trace, blobs={})), Run(trace).launches.row
    anywhere = np.linspace(1, len(trace.calls) - 1, CUTS + 2, dtype=int)[1:-1]
    for cut in {*anywhere, *launches[:1], *launches[-1:], *launches[-2:-1] + 1}:
        found = {each.code for each in findings(dropped_before(trace, cut))}
        stale = {each.code for each in whole if each.code == "stale-pointer" and each.call > cut}
        allowed = FROM_LESS_HISTORY | {each.code for each in whole}
        assert stale <= found <= allowed, f"cut before row {cut}"


@pytest.mark.parametrize("name", ["decode-update", "gpt2-decode", "update-effects"])
def test_the_latest_launches_run_the_same_nodes_and_replay_alike(name):
    trace = sample(name)
    whole = Run(trace)
    row = whole.launches.row[-2]
    rest = Run(dropped_before(trace, row - 1))
    executable, numbers = trace.calls["executable"][row], trace.calls["number"]
    holders = rest.executable(executable, rest.calls.row_of(numbers[row])).param_rows
    assert np.array_equal(
        rest.calls["number"][holders], numbers[whole.executable(executable, row).param_rows]
    )
    assert len(rest.calls) < len(trace.calls)
    assert set(kinds(on_soft(rest.trace).diff)) <= set(kinds(on_soft(trace).diff))


def test_a_nodes_settings_stay_only_where_an_executable_or_the_graph_has_them():
    program = MemoryProgram()
    graph = program.graph()
    node = program.add(graph, "memset", width=1)
    rows = [program.call("set_memset_node", node=node, width=width) for width in (2, 3)]
    program.instantiate(graph)
    rows += [program.call("set_memset_node", node=node, width=width) for width in (4, 5)]
    assert np.isin(rows, living(program.build())).tolist() == [False, True, False, True]


def test_mappings_that_are_gone_leave_nothing():
    program, address = MemoryProgram(), {"address": 1 << 40, "size": 2 << 20}
    before = len(living(program.build()))
    for is_last in False, False, True:
        physical = program.new("physical")
        program.call("reserve_addresses", **address)
        program.call("create_physical", physical=physical)
        program.call("map_memory", physical=physical, **address)
        program.call("set_access", **address)
        program.call("release_physical", physical=physical)
        if not is_last:
            program.call("unmap_memory", **address)
            program.call("free_addresses", **address)
    assert living(program.build())[before:].tolist() == [*range(len(program.rows))][-5:]
