"""Launch attributes, some of which hold an event."""

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.trace import Trace
from graphreel.replay.backends.base import address_of
from graphreel.replay.worker.caller import CallArguments, Caller
from graphreel.replay.worker.handles import HandleTables
from graphreel.spec import FIELDS
from graphreel.spec.enums import LAUNCH_ATTRIBUTE

_RECORD = FIELDS["attributes"].width
_WITH_EVENTS = [LAUNCH_ATTRIBUTE["PROGRAMMATIC_EVENT"], LAUNCH_ATTRIBUTE["LAUNCH_COMPLETION_EVENT"]]


def add_attribute_hooks(caller: Caller, trace: Trace, handles: HandleTables) -> None:
    """A trace lays attributes out as CUDA does, and HIP numbers those that it has alike."""
    lists = caller.calls.lists("attributes")
    records = lists.items.view("<u8").reshape(-1, _RECORD // 8)
    firsts = lists.offsets // _RECORD

    def addresses(rows: Array) -> Array:
        return np.asarray(address_of(lists.items) + lists.offsets[rows])

    def look_up_events(values: CallArguments, row: int) -> None:
        for record in records[firsts[row] : firsts[row + 1]]:
            if record[0] in _WITH_EVENTS and record[1]:
                names = np.flatnonzero(trace.handles["event"] == record[1]).tolist()
                alive = [each for name in names if (each := handles.tables["event"][name])]
                if not alive:
                    raise handles.missing("event", max(names, default=0))
                record[1] = alive[-1]

    caller.known |= {
        "attribute_list": addresses,
        "attribute_count": lambda rows: firsts[rows + 1] - firsts[rows],
        "attribute_id": lambda rows: records[firsts[rows], 0],
        "attribute_value": lambda rows: addresses(rows) + 8,
    }
    if np.isin(records[:, 0], _WITH_EVENTS).any():
        caller.before.append(look_up_events)
