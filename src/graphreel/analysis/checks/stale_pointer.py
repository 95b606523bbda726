"""Launches whose nodes point into memory that has been freed."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    call_site_keys,
    cite_node,
    later_text,
    launched_text,
    memory_text,
    node_pointer_text,
    tensor_name,
)
from graphreel.analysis.faults.access import access_of
from graphreel.analysis.faults.freed_memory import StaleUses, find_stale_uses
from graphreel.analysis.faults.run_failure import explained_calls
from graphreel.analysis.findings import Evidence, Finding, Severity, cite, finding
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import distinct, group_by
from graphreel.model.pointers import may_be_padding
from graphreel.model.run import Run
from graphreel.spec.frameworks import READ, WRITTEN
from graphreel.text import counted

_VERBS = {READ: "reads", WRITTEN: "writes"}


def _afterwards(run: Run, freed: int, address: int, launch: int) -> Iterator[Evidence]:
    """What became of the memory between its free and the launch."""
    allocations = run.derived(Allocations)
    segment = allocations.segment[freed]
    if segment != freed and allocations.freed[segment] < launch:
        yield cite(run.trace, "released", allocations.freed[segment], "given back to the driver")
    is_later = (allocations.allocated > allocations.freed[freed]) & (allocations.allocated < launch)
    is_there = (allocations.address <= address) & (address < allocations.end)
    if allocations.is_block[freed] and allocations.in_shared_pool[freed]:
        is_there = allocations.address < allocations.end[freed]
        is_there &= (allocations.address[freed] < allocations.end) & (allocations.freed > launch)
    for owner in np.flatnonzero(is_later & is_there)[-1:].tolist():
        yield cite(run.trace, "reused", allocations.allocated[owner], memory_text(run, owner))


def _launched_detail(run: Run, stale: StaleUses) -> str:
    used = stale.used
    same = (stale.launch == stale.launch[0]) & (stale.freed == stale.freed[0])
    detail = node_pointer_text(run, used, 0)
    if nodes := len(distinct(used.entry[same])) - 1:
        detail += f", and {counted(nodes, 'more node')}"
    launches = run.launches.count_distinct(used.executable, stale.launch, used.stop)
    detail += later_text(launches - 1, "launch")
    if graphs := len(distinct(used.executable)) - 1:
        detail += f", with {counted(graphs, 'more graph')}"
    return detail


def _wording(run: Run, stale: StaleUses) -> tuple[str, str]:
    """What the graph uses, and what to do about it."""
    allocations, freed = run.derived(Allocations), stale.freed[0]
    memory = "pinned memory" if allocations.on_host[freed] else "memory"
    if name := tensor_name(run, stale.used.pointers, 0):
        memory = f"{memory} of `{name}`"
    if allocations.is_kind("mapped")[freed]:
        return f"{memory} that was unmapped", "map the memory again before the launch"
    if allocations.is_temporary[freed]:
        return (
            f"the {memory} of a temporary, which the pool has given to another array",
            "this pool keeps nothing for a graph: capture with a pool that nothing else uses",
        )
    advice = "keep the buffer alive for as long as the graph, or update the node before launching"
    if allocations.in_shared_pool[freed] and not allocations.on_host[freed]:
        advice = "keep the array alive and copy new values into it, or capture the graph again"
    elif allocations.is_block[freed]:
        advice = "keep the tensor alive and copy_() new values into it, or capture the graph again"
    return f"{memory} that was freed", advice


def _finding(run: Run, stale: StaleUses, is_sure: bool) -> Finding:
    allocations, trace, used = run.derived(Allocations), run.trace, stale.used
    freed, launch = int(stale.freed[0]), int(stale.launch[0])
    node, address = run.exec_nodes.node[used.entry[0]], int(used.pointers.address[0])
    evidence = [
        cite(trace, "freed", allocations.freed[freed], memory_text(run, freed)),
        *_afterwards(run, freed, address, launch),
        cite(trace, "launched", launch, _launched_detail(run, stale), node),
        cite_node(run, used.pointers.row[0], node, f"with {address:#x}"),
        cite(trace, "allocated", allocations.allocated[freed]),
    ]
    explains = explained_calls(run, used.executable, stale.launch, used.stop)
    what, advice = _wording(run, stale)
    verb = _VERBS.get(int(access_of(run, used.pointers[np.array([0])])[0]), "uses")
    severity: Severity = "error"
    if not is_sure and not explains:
        verb, severity = "may use", "note"
        advice = (
            "this may be a false positive: the 8 bytes could be uninitialized struct padding; "
            f"if they are a pointer, {advice}"
        )
    message = f"{launched_text(run, launch)} {verb} {what}"
    return finding("stale-pointer", message, evidence, advice, severity, explains=explains)


@check("stale-pointer")
def stale_pointers(run: Run) -> Iterator[Finding]:
    allocations = run.derived(Allocations)
    if not np.any(allocations.freed < run.launches.row.max(initial=0)):
        return
    if not len((stale := find_stale_uses(run)).launch):
        return
    is_real = ~may_be_padding(run, stale.used.pointers)
    # The temporaries of one graph are one mistake, on however many lines they were freed.
    is_lent = allocations.is_temporary[stale.freed]
    causes = np.where(is_lent, stale.launch, allocations.freed[stale.freed])
    for group in group_by(stale.launch, call_site_keys(run, causes)):
        is_sure = bool(is_real[group].any())
        yield _finding(run, stale[group[is_real[group] == is_sure]], is_sure)
