"""What a steady step still does outside graphs, and the gaps between its launches."""

from collections import Counter
from collections.abc import Iterator
from typing import get_args

import numpy as np

from graphreel.analysis.evidence_text import function_name
from graphreel.analysis.profile.results import OutsideWork, SteadyStep, StepGap, WorkKind
from graphreel.analysis.profile.steps import StepRows, steady_steps
from graphreel.analysis.profile.totals import (
    call_number,
    line_and_module_keys,
    median_members,
    modules_of,
    totals_by,
)
from graphreel.format.array_types import CallRows, Counts, Indices
from graphreel.model.arrays import NONE, factorize, hash_rows, indices_by_key
from graphreel.model.facts import Facts
from graphreel.model.main_graph import launched_graphs
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_mask
from graphreel.model.work_titles import work_titles
from graphreel.spec import OPERATIONS, Operation
from graphreel.spec.effects import Effect
from graphreel.spec.enums import NODE_KIND
from graphreel.text import shortened

_KINDS: tuple[WorkKind, ...] = get_args(WorkKind)
_KERNEL, _COPY, _WAIT, _UPDATE, _ALLOCATION = range(len(_KINDS))
_LEAST_PER_STEP = 0.1
"""A call that is rarer than this is no part of the steady step."""
_WORK = {"kernel": _KERNEL, "memcpy": _COPY, "memcpy_batch": _COPY, "memset": _COPY}


def _kind(operation: Operation) -> int:
    if operation.verb == "run" and operation.kind in _WORK:
        return _WORK[operation.kind]
    if operation.has(Effect.SYNCHRONIZES):
        return _WAIT
    if operation.has(Effect.UPDATES_EXECUTABLE | Effect.LOADS_GRAPH):
        return _UPDATE
    is_drivers = not operation.marks and operation.verb != "add"
    return _ALLOCATION if is_drivers and (operation.allocates or operation.frees) else NONE


_KIND_OF = np.array([_kind(each) for each in OPERATIONS], np.int8)


def _outside_calls(run: Run, steps: StepRows) -> tuple[CallRows, Indices]:
    """The rows, and their kinds."""
    calls = run.calls
    kinds = _KIND_OF[calls["operation"]]
    is_captured = calls.where(lambda op: op.verb == "run") & ~run.derived(eager_mask)
    rows = np.flatnonzero((kinds != NONE) & ~is_captured)
    rows = rows[steps.step_of(rows) != NONE]
    if steps.thread is not None:
        rows = rows[calls["thread"][rows] == steps.thread]
    return rows, kinds[rows]


def step_launches(run: Run, steps: StepRows) -> Indices:
    """Into `run.launches`."""
    rows = run.launches.row
    is_own = steps.thread is None or run.calls["thread"][rows] == steps.thread
    return np.flatnonzero((steps.step_of(rows) != NONE) & is_own)


def _work_nodes(run: Run) -> Counts:
    """By graph id: its kernels, copies and fills, with those of the graphs inside it."""
    nodes = run.nodes
    is_work = np.isin(nodes.kind, [NODE_KIND[kind] for kind in _WORK]) & (nodes.graph != 0)
    return np.bincount(run.graphs.root[nodes.graph[is_work]], minlength=len(run.graphs))


def _names(run: Run, rows: CallRows, kind: int) -> str:
    """The ops, kernels or functions of some calls."""
    if kind > _COPY:
        names = [function_name(run, row) for row in rows.tolist()]
    else:
        ops = run.derived(Facts).of_calls(rows)["op"].texts()
        names = [op or work for op, work in zip(ops, work_titles(run.trace, rows), strict=True)]
    return ", ".join(shortened([*dict.fromkeys(names)], 1))


def _by_line(run: Run, rows: CallRows, kinds: Indices, step_count: int) -> Iterator[OutsideWork]:
    calls, lines = run.calls, hash_rows(kinds, line_and_module_keys(run, rows))
    # Medians keep out the one call that loads a kernel or waits for a compiler.
    first, alike = factorize(hash_rows(lines, calls["kernel"][rows], calls["operation"][rows]))
    durations, counts = calls["duration"][rows], np.bincount(alike) / step_count
    groups = totals_by(lines[first], durations[median_members(alike, durations)] * counts)
    members, rows, kinds = indices_by_key(groups.group_of, 0), rows[first], kinds[first]
    for group, module in enumerate(modules_of(run, rows[groups.first])):
        own, kind = rows[members[group]], int(kinds[groups.first[group]])
        if (per_step := round(float(counts[members[group]].sum()), 3)) >= _LEAST_PER_STEP:
            source, call = run.trace.source(own[0]), call_number(run, own[0])
            name, time = _names(run, own, kind), round(groups.total[group])
            yield OutsideWork(_KINDS[kind], source, module, name, call, per_step, time)


def _gaps(run: Run, launches: CallRows, rows: CallRows, kinds: Indices) -> Iterator[StepGap]:
    """`launches` has a row for each step. The last step serves as the example."""
    starts = run.calls["start"][launches]
    times = np.median(starts[:, 1:] - (starts + run.calls["duration"][launches])[:, :-1], axis=0)
    bounds = np.searchsorted(rows, launches[-1])
    for gap in np.argsort(-times, kind="stable").tolist():
        inside = slice(*bounds[gap : gap + 2])
        counts = Counter(_KINDS[kind] for kind in kinds[inside].tolist())
        row = [*rows[inside][kinds[inside] == _WAIT], *rows[inside], launches[-1, gap + 1]][0]
        call = call_number(run, launches[-1, gap])
        yield StepGap(call, max(int(times[gap]), 0), dict(counts), run.trace.source(row))


def steady_step(run: Run) -> SteadyStep | None:
    if not (steps := run.derived(steady_steps)):
        return None
    count, launches, starts = len(steps.starts), step_launches(run, steps), run.calls["start"]
    rows, kinds = _outside_calls(run, steps)
    inside = int(_work_nodes(run)[run.derived(launched_graphs)[launches]].sum())
    outside = int(np.count_nonzero(kinds <= _COPY))
    # Steps that are alike launch equally often, but for launches that failed.
    pieces = len(launches) // count
    by_step = run.launches.row[launches[: pieces * count]].reshape(count, pieces)
    return SteadyStep(
        count=count,
        total=steps.total,
        call=call_number(run, steps.starts[-1]),
        host_time_ns=int(np.median(starts[steps.stops] - starts[steps.starts])),
        launches=pieces,
        nodes=round(inside / count),
        outside_share=outside / max(inside + outside, 1),
        outside=list(_by_line(run, rows, kinds, count)),
        gaps=list(_gaps(run, by_step, rows, kinds)) if pieces > 1 else [],
    )
