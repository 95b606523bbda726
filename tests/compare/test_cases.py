"""`compare` on recordings from a real GPU."""

import random
from contextlib import suppress
from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest

import graphreel
from graphreel.analysis.compare.work import KERNEL, WorkLog
from graphreel.format.fingerprints import FINGERPRINT, fingerprint_blobs, read_fingerprints
from graphreel.format.reader import read_trace
from graphreel.model.run import Run
from graphreel.report.compare import result_json, result_lines
from support.compared_cases import (
    COMMITTED,
    MODES,
    RECORDED,
    check_case,
    name_of,
    paths_of,
    scaled_from,
)
from support.running import TRACES


@pytest.mark.parametrize("row", COMMITTED, ids=name_of)
def test_it_says_what_the_table_expects(row):
    check_case(row, RECORDED)


def test_the_eager_run_is_the_reference_in_either_order():
    eager, graph = (TRACES / f"decoder-{mode}.reel" for mode in ("eager", "graph"))
    assert graphreel.compare(graph, eager) == graphreel.compare(eager, graph)


def test_a_small_change_between_two_eager_runs_shows_through_atomics():
    names = "healthy_atomics", "atomics_rate_baked"
    result = graphreel.compare(*(RECORDED / f"noisy_cases-{name}-eager.reel" for name in names))
    assert result.cause == "other-argument" and result.findings[0].op == "aten::_foreach_add_"


@pytest.mark.parametrize("launch", [5, 9])
def test_atomics_do_not_hide_a_node_that_goes_wrong_for_no_visible_reason(launch):
    eager, graph = (read_trace(RECORDED / f"noisy_cases-healthy_atomics-{m}.reel") for m in MODES)
    log = WorkLog(Run(graph))
    works = np.flatnonzero((log.launch == launch) & (log.kind == KERNEL))
    results = [graphreel.compare(eager, scaled_from(graph, work, 1.3)) for work in works[::2]]
    assert {each.findings[0].code for each in results} == {"graph-differs"}
    assert {each.findings[0].launch for each in results} <= {launch, launch + 1}
    verdicts = {(each.outcome, each.cause) for each in results}
    assert verdicts == {("differs", "unknown"), ("inconclusive", "jump")}


def test_runs_that_rounding_leads_apart_are_not_said_to_agree():
    eager, graph = (read_trace(RECORDED / f"noisy_cases-healthy_fused-{m}.reel") for m in MODES)
    late_work = np.flatnonzero(WorkLog(Run(graph)).launch == 135)[0]
    for trace in graph, scaled_from(graph, late_work, 1.3):
        result = graphreel.compare(eager, trace)
        assert result.outcome == "inconclusive" and "hide a later fault" in result.problem
        assert {each.severity for each in result.findings} == {"note"}
        assert result.trace.compared_launches < 135


def test_unrelated_programs_are_refused():
    names = "torch_cases-pool_garbage_in_padding", "other_cases-triton_pointer_table_stale"
    paths = [RECORDED / f"{name}-graph.reel" for name in (*names, "noisy_cases-healthy_atomics")]
    for one, other in permutations(paths, 2):
        with pytest.raises(graphreel.GraphreelError, match="almost no work in common"):
            graphreel.compare(one, other)


def damaged(rng, trace):
    """With a few fields of its fingerprints changed, or a few bytes of their tables."""
    found = read_fingerprints(trace)
    for name in rng.choices(FINGERPRINT.names, k=3):
        column = found.records[name]
        extreme = rng.choice([0, 1, 31, np.iinfo(column.dtype).max])
        column[rng.randrange(len(column))] = extreme
    blobs = fingerprint_blobs(found)
    if rng.random() < 0.3 and (content := bytearray(blobs[label := rng.choice([*blobs])])):
        content[rng.randrange(len(content))] = rng.choice([0, 1, 255])
        blobs[label] = bytes(content)
    return replace(trace, blobs=blobs)


def compare_damaged(seed):
    rng = random.Random(seed)
    traces = [*map(read_trace, paths_of(rng.choice(COMMITTED[:24]), RECORDED))]
    side = rng.randrange(2)
    traces[side] = damaged(rng, traces[side])
    with suppress(graphreel.GraphreelError):
        result = graphreel.compare(*traces)
        return [*result_lines(result)], result_json(result)


def test_damaged_fingerprints_are_compared_or_refused():
    assert {result is None for result in map(compare_damaged, range(40))} == {True, False}
