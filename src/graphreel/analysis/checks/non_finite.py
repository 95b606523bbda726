"""The NaN or infinity that fired `record --trigger nan`."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import cite_allocation
from graphreel.analysis.findings import Evidence, Finding, Unchecked, cite, finding
from graphreel.model.allocations import Allocations
from graphreel.model.run import Run


def _evidence(run: Run, row: int | None, address: int) -> Iterator[Evidence]:
    if row is None:
        return
    yield cite(run.trace, "launched", row, f"recorded: the first is at {address:#x}")
    (allocation,) = run.derived(Allocations).at(np.array([address]), np.array([row])).tolist()
    if allocation >= 0:
        yield cite_allocation(run, allocation)


@check("non-finite")
def fired_trigger(run: Run) -> Iterator[Finding | Unchecked]:
    if not (trigger := run.trace.header.trigger):
        return
    if trigger.blind_spot:
        yield Unchecked(f"some launches under --trigger: {trigger.blind_spot}")
    row = run.calls.row_of(trigger.call)
    is_trimmed_off = trigger.call and row is None
    if trigger.kind != "nan" or is_trimmed_off:
        return
    outcome = "that lasts" if trigger.lasted else "that the program downloads"
    advice = "run `graphreel bisect` on this trace to learn which node it was"
    if trigger.problem:
        advice = f"record with --memory --launch {trigger.launch}, and run `graphreel bisect --nan`"
    yield finding(
        "non-finite",
        f"launch {trigger.launch:,} makes a NaN or an infinity {outcome}",
        [*_evidence(run, row, trigger.address)],
        advice,
        "error" if trigger.lasted else "warning",
        launch=trigger.launch,
    )
