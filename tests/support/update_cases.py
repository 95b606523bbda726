"""The 65 update cases, each as a reproducer of its own."""

import re

import numpy as np

from graphreel.analysis.trimming.trim import trim_to_rows
from graphreel.format.reader import read_trace
from graphreel.model.run import Run
from graphreel.replay.reproducer.program import write_reproducer
from support.running import TRACES, table

_VERDICT = re.compile(
    r"verdict (\w+)(?: at (?:graph (\d+) node (\d+)|a node without))?"
    r"(?: from graph \d+ node (\d+))?"
)


def case_reproducers(vendor):
    run = Run(read_trace(TRACES / "update-cases.reel"))
    names = [row["case"] for row in table("update_cases.tsv")]
    return {
        name: write_reproducer(trim_to_rows(run, np.array([row])), vendor)
        for name, row in zip(names, run.calls.rows("update_graph"), strict=True)
    }


def printed_verdict(line):
    """The result, the error node and the from-node, as the tables write them."""
    match = _VERDICT.search(line)
    unnamed = "other" if "without a name" in line else "-"
    return match[1], match[3] or unnamed, match[4] or "-"
