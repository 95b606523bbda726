"""Gives XLA's kernels the ops, lines and tensors of their HLO instructions.

A kernel has its fusion's name, and its arguments are the fusion's operands and then its results.
"""

from collections import defaultdict
from functools import cache
from itertools import compress
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace as changed

from graphreel.format.array_types import CallRows, Indices, Words
from graphreel.format.journal.framework_tables import FrameworkTables, source_lines
from graphreel.format.journal.hlo import HloKernel, kernels_of
from graphreel.format.ragged import Ragged, offsets_of, spans
from graphreel.format.records import Frame, Kernel, Scope
from graphreel.format.trace import Trace
from graphreel.format.user_code import python_frames
from graphreel.spec.frameworks import READ, TYPE_SHIFT, WRITTEN

_SCRATCH_ARGUMENTS = 2
"""Triton can add as many pointers of its own."""


class XlaProgram(NamedTuple):
    compiled_at: int
    """Unix time in nanoseconds."""
    hlo: str


def _agreed(groups: list[list[HloKernel]]) -> list[HloKernel]:
    """One function that was compiled for several sizes differs only in its tensors."""
    if all(each == groups[0] for each in groups):
        return groups[0] if groups else []
    untyped = [[each._replace(inputs=(), outputs=()) for each in group] for group in groups]
    return untyped[0] if all(each == untyped[0] for each in untyped) else []


def _fusions_of_kernels(
    trace: Trace, programs: list[XlaProgram], first_rows: dict[int, int]
) -> list[tuple[list[int], list[HloKernel]]]:
    """Kernels, with the equal fusions of one program that they run between them.

    Programs reuse kernel names. A kernel is from the one that has most of its graph's kernels.
    Where that leaves several which have not run yet, it gets only what they agree on.
    """
    calls, kernels = trace.calls, trace.definitions.kernels
    fusions = [kernels_of(program.hlo) for program in programs]
    having: dict[str, list[int]] = defaultdict(list)
    for program, names in enumerate(fusions):
        for name in names:
            having[name].append(program)
    # XLA can load one kernel anew for each fusion that runs it.
    alike: dict[tuple[str, int, int], list[int]] = defaultdict(list)
    in_graph: dict[int, set[str]] = defaultdict(set)
    for kernel_id, row in sorted(first_rows.items(), key=lambda item: item[1]):
        name, graph = kernels[kernel_id].name, int(calls["graph"][row])
        alike[name, graph, 0 if graph else kernel_id].append(kernel_id)
        in_graph[graph].add(name)
    shared = cache(lambda graph, program: len(in_graph[graph] & fusions[program].keys()))
    has_run: set[tuple[int, str]] = set()
    chosen: dict[tuple[int, int], tuple[list[int], list[HloKernel]]] = {}
    for (name, graph, _), kernel_ids in alike.items():
        now = trace.header.started + int(calls["start"][first_rows[kernel_ids[0]]])
        ready = [each for each in having[name] if programs[each].compiled_at <= now]
        scores = [shared(graph, each) if graph else 0 for each in ready]
        best = list(compress(ready, np.equal(scores, max(scores, default=0))))
        new = [program for program in best if (program, name) not in has_run] or best[-1:]
        if agreed := _agreed([fusions[each][name] for each in new]):
            key = new[0], id(fusions[new[0]][name])
            chosen.setdefault(key, ([], agreed))[0].extend(kernel_ids)
        has_run.update((program, name) for program in new[:1])
    return list(chosen.values())


def _shared(fusions: list[HloKernel]) -> HloKernel:
    """What is true whichever of the fusions a call runs."""
    ops = {each.scope.op for each in fusions}
    return fusions[0]._replace(
        scope=Scope(op=ops.pop() if len(ops) == 1 else ""), stack=(), parts=()
    )


def _own_lines(fusion: HloKernel) -> tuple[Frame, ...]:
    stacks = (python_frames(stack) for stack in fusion.parts)
    innermost = (next((frame for frame in stack if frame.own), None) for stack in stacks)
    return tuple(filter(None, dict.fromkeys(innermost)))


def _fusion_of_rows(trace: Trace, rows: CallRows, count: int) -> Indices:
    """Which of the fusions that share a kernel each of its calls runs, or `count` if unknown."""
    calls = trace.calls
    nodes, which = calls["node"][rows], np.full(len(rows), count)
    is_new = calls.where(lambda op: op.verb in ("run", "add"))[rows]
    for own in (is_new & (nodes != 0), is_new & (nodes == 0)):
        # XLA goes through its program in order, once for each graph or each run.
        if own.sum() % count == 0:
            which[own] = np.arange(own.sum()) % count
    of_node = np.full(len(trace.handles["node"]), count)
    of_node[nodes[is_new]] = which[is_new]
    return np.where(is_new | (nodes == 0), which, of_node[nodes])


def _tensor_words(
    trace: Trace, rows: CallRows, kernel: Kernel, fusion: HloKernel, tables: FrameworkTables
) -> Words:
    """A row of (address, type) pairs for each call, or empty rows if the arguments do not fit."""
    count, parameters = len(fusion.inputs) + len(fusion.outputs), kernel.parameters or ()
    fits = 0 < count <= len(parameters) <= count + _SCRATCH_ARGUMENTS
    fits &= parameters[:count] == tuple((8 * index, 8) for index in range(count))
    if not fits or trace.calls.lengths_at("arguments", rows).min() < 8 * count:
        return np.zeros((len(rows), 0), np.uint64)
    words = np.empty((len(rows), count, 2), np.uint64)
    words[..., 0] = trace.calls.items_at("arguments", rows, 8 * count).view("<u8")
    words[..., 1] = [
        tables.tensor_types.index(kind) << TYPE_SHIFT | access
        for kinds, access in ((fusion.inputs, READ), (fusion.outputs, WRITTEN))
        for kind in kinds
    ]
    return words.reshape(len(rows), -1)


def _with_lists(lists: Ragged, added: list[tuple[CallRows, Words]]) -> Ragged:
    starts, lengths = lists.offsets[:-1].copy(), lists.lengths.copy()
    parts = [lists.items, *(words.ravel() for _, words in added)]
    for (rows, words), start in zip(
        added, offsets_of(np.array([*map(len, parts)]))[1:], strict=False
    ):
        starts[rows], lengths[rows] = start + words.shape[1] * np.arange(len(rows)), words.shape[1]
    return Ragged.from_lengths(lengths, np.concatenate(parts)[spans(starts, lengths)])


def name_xla_kernels(trace: Trace, programs: list[XlaProgram], tables: FrameworkTables) -> None:
    calls, kernels = trace.calls, trace.definitions.kernels
    stacks, scopes = calls["stack"].copy(), calls["scope"].copy()
    is_update = calls.where(lambda op: op.verb in ("set", "update"))
    rows = np.flatnonzero(calls.where(lambda op: op.kind == "kernel" and op.verb))
    rows = rows[np.argsort(calls["kernel"][rows], kind="stable")]
    kernel_ids, starts = np.unique(calls["kernel"][rows], return_index=True)
    rows_of = dict(zip(kernel_ids.tolist(), np.split(rows, starts[1:]), strict=False))
    first_rows = {kernel_id: int(own[0]) for kernel_id, own in rows_of.items()}
    added = []
    for alike, fusions in _fusions_of_kernels(trace, programs, first_rows):
        rows = np.sort(np.concatenate([rows_of[each] for each in alike]))
        for own, kernel in ((rows_of[each], kernels[each]) for each in alike):
            added.append((own, _tensor_words(trace, own, kernel, fusions[0], tables)))
        which = _fusion_of_rows(trace, rows, len(fusions))
        for index, fusion in enumerate([*fusions, _shared(fusions)]):
            own = rows[which == index]
            if not len(own):
                continue
            scopes[own] = tables.scopes.index(changed(fusion.scope, lines=_own_lines(fusion)))
            if fusion.stack:
                # The frame that made the call stays, since it shows that JAX did, and not the user.
                caller = [each for each in trace.stack(own[0])[:1] if not each.own]
                lines = [*source_lines(caller), *fusion.stack]
                stacks[own[~is_update[own]]] = tables.stack_index(lines)
    tensors = _with_lists(calls.lists("tensors"), added)
    trace.calls = calls.replace(stack=stacks, scope=scopes, tensors=tensors)
