"""What a journal says of `record --trigger`: the launch that is to blame, so far."""

from typing import Literal

from graphreel.format.journal.definitions import Definition, JournalDefinitions
from graphreel.format.journal.slots import Slots
from graphreel.format.records import Natural, Trigger
from graphreel.format.trace import Trace
from graphreel.spec.triggers import TRIGGER_KINDS


class TriggerDefinition(Definition, tag="trigger"):
    """Each replaces the one before it."""

    asked: Natural
    """A bit for each of TRIGGER_KINDS."""
    kind: Literal["nan", "fault", ""]
    slot_id: Natural
    launch: Natural
    lasted: int
    address: Natural
    dtype: str
    problem: str
    first_harmless: Natural
    blind_spot: str


class ProvisionalSnapshotDefinition(Definition, tag="provisional_snapshot"):
    """Taken before it was known whether the launch's NaN would last."""

    slot_id: Natural


def attach(trace: Trace, defined: JournalDefinitions, slots: Slots, data: memoryview) -> None:
    if not defined[TriggerDefinition]:
        return
    last, numbers = defined[TriggerDefinition][-1], trace.calls["number"]
    (row,) = slots.rows_at([last.slot_id]).tolist()
    call = int(numbers[row]) if last.kind and row >= 0 else 0
    rows = slots.rows_at([each.slot_id for each in defined[ProvisionalSnapshotDefinition]])
    dropped = {*numbers[rows[rows >= 0]].tolist()} - {call}
    snapshots = trace.definitions.snapshots
    snapshots[:] = [each for each in snapshots if each.call not in dropped]
    is_lost = last.kind and not any(each.call == call for each in snapshots)
    trace.header.trigger = Trigger(
        asked=[kind for bit, kind in enumerate(TRIGGER_KINDS) if last.asked >> bit & 1],
        kind=last.kind,
        call=call,
        launch=last.launch,
        lasted=bool(last.lasted) or not last.kind,
        address=last.address,
        dtype=last.dtype,
        problem=last.problem or ("the journal no longer holds it" if is_lost else ""),
        first_harmless=last.first_harmless,
        blind_spot=last.blind_spot,
    )
