"""Forgetting a finished test's calls, tried on real recordings as if a test ended inside them."""

from dataclasses import replace

import numpy as np
import pytest

from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.trimming.live_calls import rows_to_keep
from graphreel.format.reader import read_trace
from graphreel.model.run import Run
from support.replaying import kinds, on_soft
from support.running import TESTS, TRACES

RECORDINGS = sorted((TESTS / "recorded").glob("*_faults/*.reel"))[::2]
# These rest on the graph and its memory alone, which are kept. Others need an earlier test's work.
LASTING = {"stale-pointer", "stale-exec"}
CUTS = 2


def part(trace, rows):
    return Run(replace(trace, calls=trace.calls.take(rows)))


def errors(run, since):
    findings = check_run(run).findings
    return {each.code for each in findings if each.severity == "error" and max(each.calls) > since}


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_forgetting_invents_no_error_and_loses_no_stale_graph(path):
    trace = read_trace(path)
    whole, rows = Run(trace), np.arange(len(trace.calls))
    cuts = np.unique(np.concatenate([whole.launches.row, whole.launches.row + 2]))
    inside = (whole.captures.begin < cuts[:, None]) & (cuts[:, None] <= whole.captures.end)
    cuts = cuts[~inside.any(axis=1) & (cuts < len(rows))]
    for cut in cuts[:: max(len(cuts) // CUTS, 1)]:
        kept = rows_to_keep(part(trace, rows[:cut]), [])
        assert len(kept) <= cut
        expected, found = errors(whole, cut), errors(part(trace, np.append(kept, rows[cut:])), cut)
        assert expected & LASTING <= found <= errors(whole, 0), f"cut before row {cut}"


def test_what_is_kept_of_a_pytorch_program_still_replays():
    trace = read_trace(TRACES / "stale-pointer.reel")
    rows, cut = np.arange(len(trace.calls)), Run(trace).launches.row[0] + 1
    kept = np.append(rows_to_keep(part(trace, rows[:cut]), []), rows[cut:])
    assert len(kept) < len(rows)
    assert kinds(on_soft(part(trace, kept).trace).diff) == kinds(on_soft(trace).diff)
