"""The structs that a trace's list fields hold as bytes. Both vendors lay them out alike."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from graphreel.spec.enums import EDGE_TYPE, LAUNCH_ATTRIBUTE, MEMORY_OP

ACCESS = struct.Struct("<3i")
"""A CUmemAccessDesc: the type of a location, its id, and the access flags."""

ATTRIBUTE = struct.Struct("<Q64s")
"""A LAUNCH_ATTRIBUTE code, then its value, filled with zeros."""
ATTRIBUTES_WITH_EVENTS = (
    LAUNCH_ATTRIBUTE["PROGRAMMATIC_EVENT"],
    LAUNCH_ATTRIBUTE["LAUNCH_COMPLETION_EVENT"],
)
"""Their value begins with the raw handle of an event."""

MEMORY_OP_PARAMS = struct.Struct("<IIQQI20x")
"""A CUstreamBatchMemOpParams. For a wait or a write: the type, padding, address, value, flags."""
MEMORY_OP_WAITS = MEMORY_OP["WAIT_VALUE_32"], MEMORY_OP["WAIT_VALUE_64"]
MEMORY_OP_WRITES = MEMORY_OP["WRITE_VALUE_32"], MEMORY_OP["WRITE_VALUE_64"]
MEMORY_OPS_WITHOUT_ADDRESS = MEMORY_OP["FLUSH_REMOTE_WRITES"], MEMORY_OP["BARRIER"]
MEMORY_OP_ADDRESS_OFFSETS = {
    **dict.fromkeys((*MEMORY_OP_WAITS, *MEMORY_OP_WRITES), 8),
    MEMORY_OP["ATOMIC_REDUCTION"]: 16,
}
"""For each type of operation that has an address, where in the struct it is."""


def launch_attributes(content: bytes) -> Iterator[tuple[str, bytes]]:
    """The name and the value of each whole attribute in a call's `attributes`."""
    whole = len(content) - len(content) % ATTRIBUTE.size
    for code, value in ATTRIBUTE.iter_unpack(content[:whole]):
        yield LAUNCH_ATTRIBUTE.name_of(code), value


EDGE_DATA_SHIFTS = {"from_port": 0, "to_port": 8, "type": 16}
"""Where each byte of a CUgraphEdgeData lies in its word, for code that works on arrays."""


class EdgeData(NamedTuple):
    from_port: int
    to_port: int
    type: int

    @classmethod
    def unpack(cls, word: int) -> "EdgeData":
        return cls(*(word >> shift & 0xFF for shift in EDGE_DATA_SHIFTS.values()))

    @property
    def is_programmatic(self) -> bool:
        return self.type == EDGE_TYPE["PROGRAMMATIC"]
