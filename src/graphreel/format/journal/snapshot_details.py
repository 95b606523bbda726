"""What a journal says of a snapshot beside its pages: pageable memory, arrays and textures."""

from graphreel.format.journal.definitions import Definition, JournalDefinitions
from graphreel.format.journal.slots import Slots
from graphreel.format.records import Natural, Texture
from graphreel.format.trace import Trace


class SnapshotDetailsDefinition(Definition, tag="snapshot_details"):
    slot_id: Natural
    pageable_addresses: list[Natural]
    array_descriptors: list[tuple[Natural, bytes]]
    """Each with the address of its array's region."""
    textures: list[tuple[Natural, int, bytes, bytes, bytes]]


def attach(trace: Trace, defined: JournalDefinitions, slots: Slots, data: memoryview) -> None:
    details = defined[SnapshotDetailsDefinition]
    rows = slots.rows_at([each.slot_id for each in details]).tolist()
    by_call = {
        trace.calls.value("number", row): each
        for row, each in zip(rows, details, strict=True)
        if row >= 0
    }
    for snapshot in trace.definitions.snapshots:
        if not (own := by_call.get(snapshot.call)):
            continue
        pageable, descriptors = set(own.pageable_addresses), dict(own.array_descriptors)
        for region in snapshot.regions:
            region.is_pageable = region.address in pageable
            region.array = descriptors.get(region.address, b"")
        snapshot.textures = [
            Texture(handle, bool(is_surface), *descriptions)
            for handle, is_surface, *descriptions in own.textures
        ]
