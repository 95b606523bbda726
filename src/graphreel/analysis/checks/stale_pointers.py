"""Launches whose nodes point into memory that has been freed."""

from collections.abc import Iterator
from itertools import islice

import numpy as np

from graphreel.analysis import citing
from graphreel.analysis.checks.registry import check
from graphreel.analysis.failure import consequences
from graphreel.analysis.findings import Evidence, Finding, Severity, cite, finding
from graphreel.format.ragged import Array, spans
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, NONE, distinct, pick
from graphreel.model.kernels import argument_at, parameter_types
from graphreel.model.pointers import DESTINATION, SOURCE, Pointers, are_doubtful, stand_alone
from graphreel.model.ranges import capped
from graphreel.model.run import Run
from graphreel.model.uses import Uses, uses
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
    dead = np.flatnonzero((found.allocation == NONE) & (found.place >= 0))
    dead = dead[stand_alone(run, found[dead])]
    slots = run.calls.at("kernel", found.row[dead]), found.place[dead], found.address[dead]
    for group in islice(citing.repeats(dead, *slots), _MOST_DANGLING):
        name, place, address = (int(each[group[0]]) for each in slots)
        kernel, argument = kernels[name], argument_at(kernels[name], place)
        if argument and parameter_types(kernel)[argument[0] - 1].endswith("*"):
            covers = (allocations.address <= address) & (address < allocations.end)
            held = np.flatnonzero(covers & ~allocations.is_block)
            last = np.searchsorted(allocations.made[held], found.row[dead[group]]) - 1
            found.allocation[dead[group]] = pick(held, last)


def _first_stale_launches(run: Run, used: Uses, owners: Array) -> Array:
    """For each use, the first launch after its memory went, or NONE. Updates `owners`.

    A program that maps or registers memory at the same address again means its graphs to use it.
    """
    allocations = run.derived(Allocations)
    chosen = run.calls.mask("map_memory", "register_host")[allocations.made]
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
        kept = pick(chosen, again, False) & is_reserved & (again != owners[asked])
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
    takers = (allocations.made > freed) & (allocations.made < launch)
    takers &= (allocations.address <= address) & (address < allocations.end)
    if len(taken := np.flatnonzero(takers)):
        taker = int(taken[-1])
        yield cite(run.trace, "reused", allocations.made[taker], citing.memory_text(run, taker))


def _finding(run: Run, used: Uses, owners: Array, launches: Array, sure: bool) -> Finding:
    allocations, trace = run.derived(Allocations), run.trace
    owner, launch = int(owners[0]), int(launches[0])
    first, counts = run.launches.timeline.ranges(used.executable, launches, used.stop)
    later = len(distinct(spans(first, capped(counts, _MOST_COUNTED)))) - 1
    same = (launches == launch) & (owners == owner)
    others = len(distinct(used.entry[same])) - 1
    nodes = f", and {counted(others, 'more node')}" if others else ""
    graphs = len(distinct(used.executable)) - 1
    in_graphs = f", with {counted(graphs, 'more graph')}" if graphs else ""
    launched = (
        f"{citing.use_text(run, used, 0)}{nodes}{citing.later_text(later, 'launch')}{in_graphs}"
    )
    node = run.contents.node[used.entry[0]]
    evidence = [
        cite(trace, "freed", allocations.freed[owner], citing.memory_text(run, owner)),
        *_afterwards(run, owner, int(used.pointers.address[0]), launch),
        cite(trace, "launched", launch, launched, node),
        citing.cite_node(run, used.pointers.row[0], node, f"with {used.pointers.address[0]:#x}"),
        cite(trace, "allocated", allocations.made[owner]),
    ]
    explains = consequences(run, used.executable, launches, used.stop)
    sure = sure or bool(explains)
    verb = _VERBS.get(int(used.pointers.place[0]), "uses") if sure else "may use"
    what = "pinned memory" if allocations.on_host[owner] else "memory"
    advice = "keep the buffer alive for as long as the graph, or update the node before launching"
    if allocations.is_block[owner]:
        advice = "keep the tensor alive and copy_() new values into it, or capture the graph again"
    if not sure:
        advice = f"the word may be only a leftover in a struct's padding; if it is not, {advice}"
    message = f"{citing.launched_text(run, launch)} {verb} {what} that was freed"
    severity: Severity = "error" if sure else "note"
    return finding("stale-pointer", message, evidence, advice, severity, explains=explains)


@check("stale-pointer")
def stale_pointers(run: Run) -> Iterator[Finding]:
    if not len(run.launches):
        return
    allocations = run.derived(Allocations)
    every = _owners(allocations, np.arange(len(allocations)))
    goes = allocations.freed[every] < run.launches.row[-1]

    def may_be_stale(used: Uses) -> Array:
        mask: Array = pick(allocations.freed, pick(every, used.pointers.allocation)) < used.stop
        return mask

    used = uses(run, allocations.coverage(goes), dead=True, keep=may_be_stale)
    _adopt_dangling(run, used.pointers)
    used = used[pick(goes & ~allocations.is_cache, used.pointers.allocation, False)]
    owners = every[used.pointers.allocation]
    launches = _first_stale_launches(run, used, owners)
    if not len(stale := np.flatnonzero(launches >= 0)):
        return
    used, owners, launches = used[stale], owners[stale], launches[stale]
    doubtful = are_doubtful(run, used.pointers)
    frees = citing.sites(run, allocations.freed[owners])
    for group in citing.repeats(launches, frees):
        if sure := not doubtful[group].all():
            group = group[~doubtful[group]]
        yield _finding(run, used[group], owners[group], launches[group], sure)
