"""Holds recorded names against the NVTX ranges of `tests/workloads/with_hooks.py`."""

import re

from graphreel.model.facts import Facts
from graphreel.model.nvtx_ranges import NvtxRanges

_ENGINE = "autograd::engine::evaluate_function: "


def _enclosing(ranges, index):
    """Outermost first."""
    names = []
    while index >= 0:
        names.append(ranges.names[ranges.name_index[index]])
        index = ranges.parent[index]
    return names[::-1]


def _module(names):
    paths = [name.removeprefix("module ") for name in names if name.startswith("module ")]
    return paths[-1] if paths else None


def _sequence_number(name):
    return found[1] if (found := re.search(r", seq = (\d+)", name)) else None


def _is_backward(names):
    return any(name.startswith(_ENGINE) for name in names)


def expected_names(run):
    """For each node that runs in a module, or in its backward: its row, module and op."""
    ranges, rows = run.derived(NvtxRanges), run.nodes.first_param_row[1:]
    nests = [_enclosing(ranges, index) for index in range(len(ranges))]
    forward = {
        _sequence_number(names[-1]): _module(names) for names in nests if not _is_backward(names)
    }
    forward.pop(None, None)
    # The first range in a step of the engine has the number of its forward op.
    steps = {}
    for names in filter(_is_backward, nests):
        if len(names) > 1:
            steps.setdefault(names[0], forward.get(_sequence_number(names[1])))
    for row, index in zip(rows.tolist(), ranges.at(rows).tolist(), strict=True):
        names = nests[index] if index >= 0 else []
        module = steps.get(names[0]) if _is_backward(names) else _module(names)
        ops = [name.partition(",")[0] for name in names if re.match(r"(aten|c10d)::", name)]
        if module is not None:
            yield row, module, ops[0] if ops else ""


def agreement(hooked, plain):
    """How many nodes of the unmodified run have the reference's names, and how many have one."""
    rows = [run.nodes.first_param_row[1:].tolist() for run in (hooked, plain)]
    same_node, scope = dict(zip(*rows, strict=True)), plain.derived(Facts).scope
    found = [(scope(same_node[row]), module, op) for row, module, op in expected_names(hooked)]
    return sum((each.module, each.op) == (module, op) for each, module, op in found), len(found)
