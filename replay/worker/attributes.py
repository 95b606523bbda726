"""Launch attributes, some of which hold an event."""

import numpy as np

from graphreel.format.array_types import Addresses, CallRows
from graphreel.format.trace import Trace
from graphreel.replay.backends.base import address_of
from graphreel.replay.worker.caller import CallArguments, Caller
from graphreel.replay.worker.handles import HandleTables
from graphreel.spec.list_items import ATTRIBUTE, ATTRIBUTES_WITH_EVENTS


def add_attribute_hooks(caller: Caller, trace: Trace, handles: HandleTables) -> None:
    """A trace lays attributes out as CUDA does, and HIP gives its own the same numbers."""
    lists = caller.calls.lists("attributes")
    records = lists.items.view("<u8").reshape(-1, ATTRIBUTE.size // 8)
    firsts = lists.offsets // ATTRIBUTE.size

    def addresses(rows: CallRows) -> Addresses:
        return np.asarray(address_of(lists.items) + lists.offsets[rows])

    def look_up_events(values: CallArguments, row: int) -> None:
        for record in records[firsts[row] : firsts[row + 1]]:
            if record[0] in ATTRIBUTES_WITH_EVENTS and record[1]:
                event_ids = np.flatnonzero(trace.handles["event"] == record[1]).tolist()
                alive = [each for n in event_ids if (each := handles.tables["event"][n])]
                if not alive:
                    raise handles.missing("event", max(event_ids, default=0))
                record[1] = alive[-1]

    caller.computed |= {
        "attribute_list": addresses,
        "attribute_count": lambda rows: firsts[rows + 1] - firsts[rows],
        "attribute_id": lambda rows: records[firsts[rows], 0],
        "attribute_value": lambda rows: addresses(rows) + 8,
    }
    if np.isin(records[:, 0], ATTRIBUTES_WITH_EVENTS).any():
        caller.before.append(look_up_events)
