"""Launches whose nodes point into memory that has been freed."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    call_site_keys,
    cite_node,
    later_text,
    launched_text,
    memory_text,
    node_pointer_text,
)
from graphreel.analysis.faults.run_failure import explained_calls
from graphreel.analysis.findings import Evidence, Finding, Severity, cite, finding
from graphreel.format.array_types import Array
from graphreel.format.ragged import spans
from graphreel.model.address_ranges import capped
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, NONE, distinct, group_by, take_or
from graphreel.model.kernels import argument_at, parameter_types
from graphreel.model.node_pointers import NodePointers, launched_pointers
from graphreel.model.pointers import (
    DESTINATION,
    SOURCE,
    Pointers,
    is_whole_argument,
    may_be_padding,
)
from graphreel.model.run import Run
from graphreel.text import counted

_MOST_DANGLING = 256
_MOST_REMAPPINGS = 256
_MOST_COUNTED = 20_000_000
_VERBS = {SOURCE: "reads", DESTINATION: "writes"}


def _owners(allocations: Allocations, which: Array) -> Array:
    """What has to stay alive. A block of a graph's pool is safe for as long as its segment is."""
    return np.where(allocations.in_graph_pool[which], allocations.segment[which], which)


def _adopt_dangling(run: Run, found: Pointers) -> None:
    """Gives each pointer argument that dangled from the start the allocation that it last had."""
    allocations, kernels = run.derived(Allocations), run.trace.definitions.kernels
    dead = np.flatnonzero((found.allocation == NONE) & (found.arg_offset >= 0))
    dead = dead[is_whole_argument(run, found[dead])]
    slots = run.calls.at("kernel", found.row[dead]), found.arg_offset[dead], found.address[dead]
    for group in islice(group_by(dead, *slots), _MOST_DANGLING):
        name, place, address = (int(each[group[0]]) for each in slots)
        kernel, argument = kernels[name], argument_at(kernels[name], place)
        if argument and parameter_types(kernel)[argument[0] - 1].endswith("*"):
            covers = (allocations.address <= address) & (address < allocations.end)
            held = np.flatnonzero(covers & ~allocations.is_block)
            last = np.searchsorted(allocations.allocated[held], found.row[dead[group]]) - 1
            found.allocation[dead[group]] = take_or(held, last)


def _first_stale_launches(run: Run, used: NodePointers, owners: Array) -> Array:
    """For each use, the first launch after its memory went, or NONE. Updates `owners`.

    A program that maps or registers memory at the same address again means its graphs to use it.
    """
    allocations = run.derived(Allocations)
    chosen = run.calls.mask("map_memory", "register_host")[allocations.allocated]
    given_up = np.append(run.calls.rows("free_addresses"), NEVER)
    first, asked = np.full(len(used), NONE), np.arange(len(used))
    for _ in range(_MOST_REMAPPINGS):
        freed = allocations.freed[owners[asked]]
        since = np.maximum(freed, used.start[asked])
        first[asked], _ = run.launches.between(used.executable[asked], since, used.stop[asked])
        kept = (first[asked] >= 0) & chosen[owners[asked]]
        asked, freed = asked[kept], freed[kept]
        again = allocations.segment_at(used.pointers.address[asked], first[asked])
        is_reserved = given_up[np.searchsorted(given_up, freed)] > first[asked]
        kept = take_or(chosen, again, False) & is_reserved & (again != owners[asked])
        asked = asked[kept]
        owners[asked], first[asked] = again[kept], NONE
        if not len(asked):
            break
    return first


def _afterwards(run: Run, owner: int, address: int, launch: int) -> Iterator[Evidence]:
    """What became of the memory between its free and the launch."""
    allocations = run.derived(Allocations)
    freed, segment = allocations.freed[owner], allocations.segment[owner]
    if segment != owner and allocations.freed[segment] < launch:
        yield cite(run.trace, "released", allocations.freed[segment], "given back to the driver")
    takers = (allocations.allocated > freed) & (allocations.allocated < launch)
    takers &= (allocations.address <= address) & (address < allocations.end)
    if len(taken := np.flatnonzero(takers)):
        taker = int(taken[-1])
        yield cite(run.trace, "reused", allocations.allocated[taker], memory_text(run, taker))


def _finding(run: Run, used: NodePointers, owners: Array, launches: Array, sure: bool) -> Finding:
    allocations, trace = run.derived(Allocations), run.trace
    owner, launch = int(owners[0]), int(launches[0])
    first, counts = run.launches.timeline.index_ranges(used.executable, launches, used.stop)
    later = len(distinct(spans(first, capped(counts, _MOST_COUNTED)))) - 1
    same = (launches == launch) & (owners == owner)
    others = len(distinct(used.entry[same])) - 1
    nodes = f", and {counted(others, 'more node')}" if others else ""
    graphs = len(distinct(used.executable)) - 1
    in_graphs = f", with {counted(graphs, 'more graph')}" if graphs else ""
    launched = f"{node_pointer_text(run, used, 0)}{nodes}{later_text(later, 'launch')}{in_graphs}"
    node = run.exec_nodes.node[used.entry[0]]
    evidence = [
        cite(trace, "freed", allocations.freed[owner], memory_text(run, owner)),
        *_afterwards(run, owner, int(used.pointers.address[0]), launch),
        cite(trace, "launched", launch, launched, node),
        cite_node(run, used.pointers.row[0], node, f"with {used.pointers.address[0]:#x}"),
        cite(trace, "allocated", allocations.allocated[owner]),
    ]
    explains = explained_calls(run, used.executable, launches, used.stop)
    sure = sure or bool(explains)
    verb = _VERBS.get(int(used.pointers.arg_offset[0]), "uses") if sure else "may use"
    what = "pinned memory" if allocations.on_host[owner] else "memory"
    advice = "keep the buffer alive for as long as the graph, or update the node before launching"
    if allocations.is_block[owner]:
        advice = "keep the tensor alive and copy_() new values into it, or capture the graph again"
    if not sure:
        advice = f"the word may be only a leftover in a struct's padding; if it is not, {advice}"
    message = f"{launched_text(run, launch)} {verb} {what} that was freed"
    severity: Severity = "error" if sure else "note"
    return finding("stale-pointer", message, evidence, advice, severity, explains=explains)


@check("stale-pointer")
def stale_pointers(run: Run) -> Iterator[Finding]:
    if not len(run.launches):
        return
    allocations = run.derived(Allocations)
    every = _owners(allocations, np.arange(len(allocations)))
    goes = allocations.freed[every] < run.launches.row[-1]

    def may_be_stale(used: NodePointers) -> Array:
        mask: Array = (
            take_or(allocations.freed, take_or(every, used.pointers.allocation)) < used.stop
        )
        return mask

    used = launched_pointers(run, allocations.addresses_of(goes), dead=True, keep=may_be_stale)
    _adopt_dangling(run, used.pointers)
    used = used[take_or(goes & ~allocations.is_cached_segment, used.pointers.allocation, False)]
    owners = every[used.pointers.allocation]
    launches = _first_stale_launches(run, used, owners)
    if not len(stale := np.flatnonzero(launches >= 0)):
        return
    used, owners, launches = used[stale], owners[stale], launches[stale]
    doubtful = may_be_padding(run, used.pointers)
    frees = call_site_keys(run, allocations.freed[owners])
    for group in group_by(launches, frees):
        if sure := not doubtful[group].all():
            group = group[~doubtful[group]]
        yield _finding(run, used[group], owners[group], launches[group], sure)
