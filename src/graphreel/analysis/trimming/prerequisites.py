"""The calls without which a call cannot be made at all."""

import numpy as np

from graphreel.format.array_types import (
    CallRows,
)
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, NONE, Timeline, take_or
from graphreel.model.nodes import first_rows, successful_rows
from graphreel.model.pointers import find_pointers
from graphreel.model.run import Run
from graphreel.spec import FIELDS, HANDLE_KINDS, Effect
from graphreel.spec.fields import DIAGNOSTICS

HANDLE_FIELDS = {
    name: field.handle for name, field in FIELDS.items() if field.handle and not field.is_list
}


def _creating_rows(run: Run, kind: str) -> CallRows:
    calls = run.calls
    creates = calls.where(lambda op: kind in f"{op.creates} {op.finds}".split())
    rows = np.flatnonzero(creates & (calls["result"] == 0))
    return first_rows(calls[kind][rows], rows, len(run.trace.handles[kind]), NONE)


class Prerequisites:
    """The nodes that a new node depends on are not among them: it can be created without them."""

    def __init__(self, run: Run) -> None:
        self._run, calls, captures = run, run.calls, run.captures
        known = {"graph": run.graphs.created, "node": run.nodes.created}
        self.created_at = {
            kind: known[kind] if kind in known else _creating_rows(run, kind)
            for kind in HANDLE_KINDS
        }
        """For each kind of handle, the row that created each id, or NONE."""
        self._records = successful_rows(calls, Effect.RECORDS_EVENT | Effect.RECORDS_DEVICE_EVENT)
        self._by_event = Timeline(calls["event"][self._records], self._records)
        self._waits = calls.mask(Effect.STREAM_WAITS_FOR_EVENT | Effect.WAITS_FOR_EVENT)
        builds = calls.where(lambda op: op.verb in ("add", "run") or op.name == "add_edges")
        self._needs_dependencies = ~builds | (calls["result"] != 0)

        allocations = run.derived(Allocations)
        self._paired_call = np.full(len(calls), NONE, np.int32)
        """The other end of a capture, the allocation of a free, or the segment of a block."""
        ended, freed = captures.end != NEVER, allocations.freed != NEVER
        self._paired_call[captures.begin[ended]] = captures.end[ended]
        self._paired_call[captures.end[ended]] = captures.begin[ended]
        self._paired_call[allocations.freed[freed]] = allocations.allocated[freed]
        blocks = np.flatnonzero(allocations.is_block)
        self._paired_call[allocations.allocated[blocks]] = allocations.allocated[
            allocations.segment[blocks]
        ]

    def of(self, rows: CallRows) -> tuple[CallRows, CallRows]:
        """Pairs of rows: one of `rows`, and one that it needs."""
        run, calls = self._run, self._run.calls
        pairs = [(rows, self._paired_call[rows])]
        for name, kind in HANDLE_FIELDS.items():
            if name not in DIAGNOSTICS and len(self.created_at[kind]) > 1:
                named = rows[calls[name][rows] != 0]
                pairs.append((named, self.created_at[kind][calls[name][named]]))
        strict = rows[self._needs_dependencies[rows]]
        for name in "dependencies", "dependents":
            nodes = calls.lists(name).take(strict)
            pairs.append((strict[nodes.owners], run.nodes.created[nodes.items]))
        captured = rows[calls["capture"][rows] != 0]
        pairs.append((captured, take_or(run.captures.begin, run.captures.of_rows(captured))))
        waits = rows[self._waits[rows]]
        records = self._by_event.latest(calls["event"][waits], waits)
        pairs.append((waits, take_or(self._records, records)))
        found = find_pointers(run, rows)
        pairs.append((found.row, run.derived(Allocations).allocated[found.allocation]))
        dependent, needed = map(np.concatenate, zip(*pairs, strict=True))
        real = (needed >= 0) & (needed != dependent)
        return dependent[real], needed[real]
