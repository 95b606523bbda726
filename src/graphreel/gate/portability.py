"""What worked on the recorded runtime, and is predicted not to on the other vendor's."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis import citing
from graphreel.analysis.diff.alignment import _LIBRARY_KERNEL
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.analysis.updates.explanation import explain_update
from graphreel.analysis.updates.forecast import forecast
from graphreel.analysis.updates.verdict import RULES_OF, UpdateResult
from graphreel.format.ragged import Array
from graphreel.gate.grouping import by_line
from graphreel.model.run import Run
from graphreel.replay.worker.choice import choose_bindings, obstacle_texts
from graphreel.spec import OPERATIONS, Vendor
from graphreel.spec.enums import LAUNCH_ATTRIBUTE

_REMARKS_SHOWN = 4


def _launched_by_libraries(run: Run) -> Array:
    """The other vendor's libraries, and XLA for it, launch other kernels in their own ways."""
    calls, definitions = run.calls, run.trace.definitions
    kernels = [bool(_LIBRARY_KERNEL.search(each.name)) for each in definitions.kernels]
    if any(frame.file.endswith("pxla.py") for frame in definitions.frames):
        return np.asarray(calls["kernel"] != 0)
    return np.asarray(np.array(kernels)[calls["kernel"]])


def _lacks(run: Run, vendor: Vendor, chosen: Array) -> Iterator[tuple[str, Array]]:
    """What the vendor has none of, with the calls that need it. Replay decides in the same way."""
    calls = run.calls
    # Outside graphs, each vendor's libraries make calls of their own.
    touches_graph = (calls["graph"] != 0) | (calls["node"] != 0) | (calls["executable"] != 0)
    rows = np.flatnonzero(chosen & touches_graph)
    codes = calls["operation"][rows]
    for code in np.flatnonzero(np.bincount(codes)).tolist():
        operation, own = OPERATIONS[code], rows[codes == code]
        if operation.replay == "call":
            _, unmade = choose_bindings(run.trace, operation, own, vendor, lambda symbol: True)
            for field in sorted(unmade):
                yield from obstacle_texts(calls, operation, field, unmade[field])
    for name in run.attributes.names:
        if name not in LAUNCH_ATTRIBUTE.numbers(vendor):
            setters = run.attributes.setters(name)
            yield f"launch attribute {name}", setters[chosen[setters]]


def _updates(run: Run, vendor: Vendor, chosen: Array, advice: str) -> Iterator[Finding]:
    rows, predicted = run.executables.updates, forecast(run, vendor)
    troubled = chosen[rows] & ((predicted.result != 0) | predicted.has_hazards)
    for group in by_line(run, rows[troubled], predicted.result[troubled]):
        row = int(group[0])
        verdict = explain_update(run, row).predicted[vendor]
        what = {
            UpdateResult.SUCCESS: "accept this update and not do what it says",
            UpdateResult.CRASH: "crash in this update",
            UpdateResult.UNSUPPORTED: "have no way to make this update",
        }.get(verdict.result, f"refuse this update with {verdict.result}")
        remarks = (
            cite(run.trace, "reason", row if each.row is None else each.row, each.message)
            for each in (*verdict.objections, *verdict.hazards)[:_REMARKS_SHOWN]
        )
        evidence = [cite(run.trace, "updated", row, "accepted when it was recorded"), *remarks]
        message = f"{RULES_OF[vendor]} is predicted to {what}"
        yield finding("not-portable", message, evidence, advice, count=len(group))


def not_portable(run: Run, vendor: Vendor, chosen: Array) -> Iterator[Finding]:
    """`chosen` is a mask of the calls to judge."""
    chosen = chosen & (run.calls["result"] == 0)
    advice = f"`graphreel replay --on {vendor}` tries it on the runtime itself"
    for what, rows in _lacks(run, vendor, chosen & ~_launched_by_libraries(run)):
        for group in by_line(run, rows):
            row = int(group[0])
            evidence = [cite(run.trace, "needed", row, citing.function_name(run, row))]
            message = f"{vendor.upper()} has no {what}"
            yield finding("not-portable", message, evidence, advice, count=len(group))
    yield from _updates(run, vendor, chosen, advice)
