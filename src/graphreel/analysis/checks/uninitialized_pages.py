"""Launches that read a range which got new pages, and no contents since."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    call_site_keys,
    cite_node_pointer,
    launched_text,
    memory_text,
    tensor_name,
)
from graphreel.analysis.faults.lost_contents import LostReads, find_lost_reads
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.format.array_types import Indices
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    distinct,
    group_by,
)
from graphreel.model.run import Run
from graphreel.text import counted


def _finding(run: Run, reads: LostReads, group: Indices) -> Finding:
    allocations, trace, index = run.derived(Allocations), run.trace, int(group[0])
    launch, old, used = int(reads.launch[index]), int(reads.old[index]), reads.used
    is_sure = reads.is_sure[index]
    name = tensor_name(run, used.pointers, index)
    others = len(distinct(used.pointers.address[group])) - 1
    more = f"; also for {counted(others, 'more buffer')}" if others else ""
    evidence = [
        cite(trace, "unmapped", allocations.freed[old], memory_text(run, old)),
        cite(
            trace,
            "mapped",
            allocations.allocated[reads.new[index]],
            "new pages at the same address",
        ),
        cite(trace, "launched", launch, f"nothing had written there since{more}"),
        cite_node_pointer(run, used, index),
    ]
    return finding(
        "uninitialized",
        f"{launched_text(run, launch)} {'reads' if is_sure else 'may read'} "
        f"{f'`{name}`' if name else 'a buffer'}, which lost its contents when it got new pages",
        evidence,
        "save the contents before the unmap and copy them back afterwards, or compute them again",
        "error" if is_sure else "warning",
        len(distinct(reads.launch[group])),
    )


@check("uninitialized")
def reads_of_new_pages(run: Run) -> Iterator[Finding]:
    if not (reads := find_lost_reads(run)):
        return
    sites = call_site_keys(run, run.derived(Allocations).freed[reads.old])
    for group in group_by(np.arange(len(sites)), sites):
        is_sure = reads.is_sure[group]
        yield _finding(run, reads, group[is_sure == is_sure.any()])
