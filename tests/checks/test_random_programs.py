"""Seeded random programs, against a simulation that takes one call at a time."""

import itertools
import json
import os
import random
from dataclasses import replace

import numpy as np
import pytest

from graphreel.analysis.call_filter import CallFilter, fold_repeats, select_calls
from graphreel.analysis.checks.runner import check_run, codes
from graphreel.analysis.faults.stream_races import find_races
from graphreel.analysis.findings import SEVERITIES
from graphreel.format.reader import read_trace
from graphreel.model.concurrent_work import concurrent_work
from graphreel.model.run import Run
from graphreel.report.calls_json import json_chunks
from graphreel.report.calls_text import CallText
from graphreel.report.findings import report_json, report_lines
from support.memory import HEAP, MemoryProgram
from support.running import TESTS
from support.senseless import senseless_program


@pytest.mark.parametrize("seed", range(60))
def test_exactly_the_unordered_writes_are_races(seed):
    choose, program = random.Random(seed), MemoryProgram()
    blocking = [program.new_stream(0), program.new_stream(0)]
    streams = [program.stream, program.side, program.default, *blocking][: 2 + seed % 4]
    buffers, events = [program.allocate() for _ in range(3)], [program.new("event") for _ in "ab"]
    nodes, copies = {}, {}
    for _ in range(3):
        ends = choose.sample(buffers, 2)
        with program.capturing() as graph:
            program.copy(*ends)
        executable = program.instantiate(graph)
        nodes[executable], copies[executable] = program.nodes[graph][0], ends

    host, known, recorded, previous = set(), {stream: set() for stream in streams}, {}, {}
    work, expected = {}, set()

    def submit(stream):
        partners = (
            blocking if stream == program.default else [program.default] * (stream in blocking)
        )
        known[stream] = known[stream].union(host, *(known.get(each, ()) for each in partners))
        return known[stream]

    def touch(row, stream, is_launch, written, used):
        for earlier, (was_launch, wrote, had) in work.items():
            is_shared = written in had or wrote in used
            if earlier not in submit(stream) and (is_launch or was_launch) and is_shared:
                expected.add((earlier, row))
        work[row] = is_launch, written, used
        submit(stream).add(row)

    for _ in range(40):
        stream, event, executable = map(choose.choice, (streams, events, list(nodes)))
        match choose.choice("llffrrwwwsseu"):
            case "l":
                submit(stream).update(previous.get(executable, ()))
                row = program.call("launch_graph", executable=executable, stream=stream)
                touch(row, stream, True, copies[executable][0], copies[executable])
                previous[executable] = set(known[stream])
            case "f":
                buffer = choose.choice(buffers)
                touch(program.fill(buffer, stream=stream), stream, False, buffer, [buffer])
            case "r":
                program.call("record_event", stream=stream, event=event)
                recorded[event] = set(submit(stream))
            case "w":
                program.call("wait_event", stream=stream, event=event)
                submit(stream).update(recorded.get(event, ()))
            case "s":
                program.call("synchronize_stream", stream=stream)
                host |= submit(stream)
            case "e":
                program.call("synchronize_event", event=event)
                host |= recorded.get(event, set())
            case "u":
                copies[executable] = to, source = choose.sample(buffers, 2)
                program.update_node(
                    executable, nodes[executable], "memcpy", destination=to, source=source
                )

    run = program.run()
    races = find_races(run, concurrent_work(run))
    found = set(zip(races.launch[races.is_write], races.other[races.is_write], strict=True))
    assert {tuple(sorted(pair)) for pair in found} <= expected
    # Of the launches that some work races with, one is enough.
    racing = {
        row for pair in expected for row, other in itertools.permutations(pair) if work[other][0]
    }
    assert {other for _, other in found} == racing


@pytest.mark.parametrize("seed", range(40))
def test_exactly_the_frees_before_a_launch_are_stale(seed):
    choose, program = random.Random(seed), MemoryProgram()
    segment, live, freed_at, held, expected = program.allocate(), {}, {}, {}, set()
    for line in range(1, 60):
        begin, action = segment + 256 * choose.randrange(8), choose.choice("aaafccul")
        size, block = choose.choice([256, 512, 1024]), choose.choice([*live] or [None])
        if action == "a" and not any(begin < b + s and b < begin + size for b, s in live.values()):
            live[line] = program.block(begin, size), size
        elif action == "f" and block:
            program.call("free_block", address=live.pop(block)[0], line=line)
            freed_at[block] = line
        elif action == "c" and block:
            held[program.executable_of(live[block][0] + 8 * choose.randrange(32))] = block
        elif action == "u" and block and held:
            with program.capturing() as graph:
                program.work(live[block][0])
            program.update(executable := choose.choice([*held]), graph)
            held[executable] = block
        elif action == "l" and held:
            program.launch(executable := choose.choice([*held]))
            expected.add(freed_at.get(held[executable]))
    stale = [each for each in program.report().findings if each.code == "stale-pointer"]
    assert {each.source.line for each in stale} == expected - {None}


@pytest.mark.parametrize("seed", range(25))
def test_exactly_the_unmapped_and_the_unrestored_ranges_are_found(seed):
    choose, program = random.Random(seed), MemoryProgram()
    ranges = [program.map_new_pages() for _ in range(3)]
    copies = {}
    for _ in range(4):
        ends = choose.sample(ranges, 2)
        copies[program.executable_of(*ends, name="copy(int const*, int*)")] = ends
    unmapped, empty, used_unmapped, read_empty = {}, set(), set(), set()
    for line in range(1, 80):
        address, action = choose.choice(ranges), choose.choice("ummmmflllllll")
        if action == "u" and address not in unmapped:
            program.unmap(address, line=line)
            unmapped[address] = line
        elif action == "m" and address in unmapped:
            program.map_new_pages(address)
            del unmapped[address]
            empty.add(address)
        elif action == "f" and address not in unmapped:
            program.fill(address)
            empty.discard(address)
        elif action == "l":
            source, destination = copies[executable := choose.choice([*copies])]
            row = program.launch(executable)
            if source in unmapped or destination in unmapped:
                used_unmapped.add(row + 1)
            if source in empty and source not in unmapped:
                read_empty.add(row + 1)
            if destination not in unmapped:
                empty.discard(destination)
    findings = program.report().findings
    for code, expected in ("stale-pointer", used_unmapped), ("uninitialized", read_empty):
        lines = (line for each in findings if each.code == code for line in each.evidence)
        launches = {line.call for line in lines if line.role == "launched"}
        # A finding shows the first of its launches.
        assert launches <= expected and min(launches, default=0) == min(expected, default=0)


def assert_sound(run, report):
    """What holds for the findings of any trace."""
    calls, ranks = run.calls, []
    for found in report.findings:
        assert found.code in codes() and found.count >= 1 and found.evidence, found
        assert (found.call, found.source) == (found.evidence[0].call, found.evidence[0].source)
        assert all(calls.row_of(line.call) is not None for line in found.evidence), found
        assert (
            found.launch is None
            or calls["number"][run.launches.row[found.launch - 1]] in found.calls
        )
        rows = {line.role: calls.row_of(line.call) for line in found.evidence}
        if found.code == "stale-pointer" and "freed" in rows:
            assert calls.operation(rows["freed"]).frees and calls["result"][rows["freed"]] == 0
            assert rows["allocated"] < rows["freed"] < rows["launched"], found
        if found.code == "uninitialized" and "mapped" in rows:
            assert rows["unmapped"] < rows["mapped"] < rows["launched"], found
        if found.code == "uninitialized" and "read" in rows:
            assert rows["allocated"] < rows["read"] < rows.get("launched", len(calls)), found
        if found.code == "call-failed":
            assert calls["result"][rows["failed"]] != 0, found
        if found.code == "unordered-launch" and "unordered" in rows:
            assert len({calls["stream"][rows[role]] for role in ("launched", "unordered")}) == 2
        ranks.append((SEVERITIES.index(found.severity), found.call))
    assert ranks == sorted(ranks)
    assert len(report_json(report)["findings"]) == len(ranks)
    assert sum(line.startswith(SEVERITIES) for line in report_lines(report)) == len(ranks)


@pytest.mark.filterwarnings("error")
def test_senseless_calls_get_sound_findings():
    found = set()
    for seed in range(int(os.environ.get("GRAPHREEL_FUZZ_SEEDS", 40))):
        run = senseless_program(seed, seed * 7 % 120).run()
        assert_sound(run, report := check_run(run))
        found.update(each.code for each in report.findings)
    assert found >= {"stale-pointer", "stale-exec", "uninitialized", "call-failed", "device-fault"}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(15))
def test_senseless_calls_are_listed(seed):
    run = senseless_program(seed).run()
    rows, text = select_calls(run, CallFilter()), CallText(run)
    assert len(list(text.lines(rows, fold_repeats(run, rows)))) <= len(run.calls)
    assert len(json.loads("".join(json_chunks(run, rows)))["calls"]) == len(run.calls)
    assert set(select_calls(run, CallFilter(graphs=(1,), text=hex(HEAP)))) <= set(rows)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("program", ["fault_cases", "cuda_cases", "torch_faults"])
def test_recordings_with_calls_lost_repeated_and_changed_are_still_reported_on(program):
    choose, found = random.Random(0), set()
    for path in sorted((TESTS / "recorded" / program).glob("*.reel")):
        trace = read_trace(path)
        rows = [row for row in range(len(trace.calls)) if choose.random() > 0.03]
        late = range(len(rows) - 12, len(rows))
        for _ in range(3):
            rows.insert(choose.choice(late), rows[choose.choice(late)])
        calls, columns = trace.calls.take(np.array(rows)), {"number": np.arange(1, len(rows) + 1)}
        for name in choose.sample(
            ["result", "stream", "graph", "node", "executable", "address"], 3
        ):
            columns[name] = calls[name].copy()
            columns[name][choose.choice(late)] = choose.choice(calls[name])
        run = Run(replace(trace, calls=calls.replace(**columns)))
        assert_sound(run, report := check_run(run))
        found.update(each.code for each in report.findings)
    assert len(found) > 2
