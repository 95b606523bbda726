"""Launches that use a tensor whose name now means another one, while the old one is still alive."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis import evidence_text
from graphreel.analysis.checks.registry import check
from graphreel.analysis.faults.rebinding import Rebindings, StaleUse
from graphreel.analysis.findings import Finding, Unchecked, cite, finding
from graphreel.format.ragged import spans
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NONE, distinct, group_by
from graphreel.model.bindings import Bindings
from graphreel.model.labels import scoped_work_label
from graphreel.model.node_pointers import launched_pointers
from graphreel.model.run import Run
from graphreel.model.tensors import Tensors
from graphreel.spec.frameworks import ASSIGNED, LAST_ASSIGNMENT
from graphreel.text import counted


def _later_launches(run: Run, use: StaleUse) -> int:
    _, own = np.unique(use.used.executable, return_index=True)
    ranges = use.used.executable[own], use.launches[own], use.stops[own]
    return len(distinct(spans(*run.launches.timeline.index_ranges(*ranges)))) - 1


def _finding(run: Run, use: StaleUse, more_tensors: int) -> Finding:
    trace, bindings, allocations = run.trace, run.derived(Bindings), run.derived(Allocations)
    name, launch = run.derived(Tensors).names[use.old], int(use.launches[0])
    old, new = bindings.allocation[[use.old, use.new]].tolist()
    assigned = f"{name} now means the tensor at {bindings.address[use.new]:#x}"
    if not bindings.has(ASSIGNED)[use.new]:
        assigned += ", since some time before this line"
    if more_tensors:
        assigned += f"; and {counted(more_tensors, 'more tensor')}"
    launched = evidence_text.node_pointer_text(run, use.used, 0)
    launched += evidence_text.later_text(_later_launches(run, use), "launch")
    row, node = int(use.used.pointers.row[0]), run.exec_nodes.node[use.used.entry[0]]
    evidence = [
        cite(trace, "assigned", bindings.row[use.new], assigned),
        cite(trace, "allocated", allocations.allocated[new], "the new tensor"),
        cite(trace, "launched", launch, launched, node),
        evidence_text.cite_node(run, row, node, f"with {use.used.pointers.address[0]:#x}"),
        cite(trace, "allocated", allocations.allocated[old], evidence_text.memory_text(run, old)),
    ]
    advice = "copy_() the new values into the old tensor, or capture the graph again"
    if is_unsure := use.possible_copy != NONE:
        detail = f"{scoped_work_label(run, use.possible_copy)} reads or writes the old tensor"
        evidence.insert(2, cite(trace, "used", use.possible_copy, detail))
        advice = f"all is well if that kernel updates the old tensor; if it does not, {advice}"
    message = f"{evidence_text.launched_text(run, launch)} still uses the old `{name}`"
    return finding("rebound-tensor", message, evidence, advice, "note" if is_unsure else "error")


def _unfollowed(run: Run) -> Iterator[Unchecked]:
    """Names that changed so often that the recorder gave up, if a graph could be affected."""
    bindings, allocations = run.derived(Bindings), run.derived(Allocations)
    is_unfollowed = np.isin(bindings.name_id, bindings.name_id[bindings.has(LAST_ASSIGNMENT)])
    is_lasting = bindings.in_allocations(allocations.freed > run.launches.row[-1])
    own = np.flatnonzero(is_unfollowed & is_lasting)
    used = launched_pointers(run, allocations.addresses_of(bindings.allocation[own]))
    own = own[np.isin(bindings.allocation[own], used.pointers.allocation[~used.in_own_capture])]
    if len(own):
        more = len(distinct(bindings.name_id[own])) - 1
        others = f" and {counted(more, 'more name')}" if more else ""
        name = run.derived(Tensors).names[own[0]]
        yield Unchecked(f"later assignments to {name}{others}: there were too many to follow")


@check("rebound-tensor")
def rebound_tensors(run: Run) -> Iterator[Finding | Unchecked]:
    if not len(run.launches) or not len(bindings := run.derived(Bindings)):
        return
    if run.trace.header.python.startswith(("3.10", "3.11")):
        yield Unchecked(
            "tensors that were replaced, other than modules' parameters and buffers: "
            "that needs Python 3.12 or later"
        )
    yield from _unfollowed(run)
    if not (uses := run.derived(Rebindings).stale_uses()):
        return
    launches = np.array([use.launches[0] for use in uses])
    sites = evidence_text.call_site_keys(run, bindings.row[[use.new for use in uses]])
    is_unsure = np.array([use.possible_copy != NONE for use in uses])
    for group in group_by(launches, sites, is_unsure):
        tensors = distinct(bindings.allocation[[uses[index].old for index in group]])
        yield _finding(run, uses[group[0]], len(tensors) - 1)
