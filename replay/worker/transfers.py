"""Copies, fills and other work that touches memory by address."""

import ctypes
import struct

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.calls import Calls
from graphreel.replay.backends.base import address_of
from graphreel.replay.worker.address_space import AddressSpace
from graphreel.replay.worker.caller import CallArguments, Caller, Skip
from graphreel.spec import FIELDS
from graphreel.spec.enums import MEMORY_TYPE

_HOST, _DEVICE = MEMORY_TYPE["HOST"], MEMORY_TYPE["DEVICE"]
_DEFAULT_DIRECTION = 4
_HUGE = 2.0**62

# The start of a CUstreamBatchMemOpParams: operation, address, value and flags.
_MEMORY_OP = struct.Struct("<I4xQQI")
_WAITS, _WRITES, _WITHOUT_ADDRESS = (1, 4), (2, 5), (3, 6)


def transfer_extents(calls: Calls, side: str, rows: Array) -> Array:
    """How far past its address each transfer reaches. Floats cannot wrap around."""

    def column(name: str) -> Array:
        return calls[name][rows].astype(float)

    height = np.maximum(column("height"), 1)
    fills = column("width") * column("element_size") + (height - 1) * column("pitch")
    slices = column(f"{side}_z") + np.maximum(column("depth"), 1) - 1
    lines = slices * np.maximum(column(f"{side}_height"), height) + column(f"{side}_y") + height - 1
    pitch = np.maximum(column(f"{side}_pitch"), column("width"))
    copies = lines * pitch + column(f"{side}_x") + column("width")
    return np.asarray(np.minimum(np.maximum(fills, copies), _HUGE), np.int64)


def _wire_side(caller: Caller, space: AddressSpace, side: str) -> None:
    calls, rows, is_source = caller.calls, caller.rows, side == "source"
    host_slots = caller.slots(f"{side}_host")
    (slot,) = caller.slots(side, f"{side}_device")
    host_slot = host_slots[0] if host_slots else slot
    extents = np.zeros(len(calls), np.int64)
    extents[rows] = transfer_extents(calls, side, rows)
    reach, addresses, types = extents.data, calls[side].data, calls[f"{side}_type"].data
    is_fill = caller.operation.kind == "memset"

    def resolve(values: CallArguments, row: int) -> None:
        declared = _DEVICE if is_fill else types[row]
        address = space.resolve(addresses[row], reach[row], declared, row, is_source)
        values[host_slot if declared == _HOST else slot] = address

    caller.before.append(resolve)


def copy_directions(calls: Calls, rows: Array) -> Array:
    """The hipMemcpyKind of each copy."""
    source, destination = (calls[f"{side}_type"][rows] for side in ("source", "destination"))
    explicit = np.isin(source, (_HOST, _DEVICE)) & np.isin(destination, (_HOST, _DEVICE))
    directions = 2 * (source == _DEVICE) + (destination == _DEVICE)
    return np.where(explicit, directions, _DEFAULT_DIRECTION)


def _wire_value(caller: Caller, space: AddressSpace) -> None:
    (slot,) = caller.slots("address")

    def resolve(values: CallArguments, row: int) -> None:
        values[slot] = space.resolve(values[slot], 8, _DEVICE, row, False)

    caller.before.append(resolve)


def _wire_batch(caller: Caller, space: AddressSpace) -> None:
    """A wait becomes one that is over at once, since nobody would write what it waits for."""
    (slot,) = caller.slots("operations")
    width, held = FIELDS["operations"].width, [np.zeros(0, "u1")]

    def resolve(values: CallArguments, row: int) -> None:
        given = caller.calls.lists("operations")[row].copy()
        held[0] = safe = np.zeros_like(given)
        for start in range(0, len(given), width):
            what, address, value, flags = _MEMORY_OP.unpack_from(given.data, start)
            if what in _WAITS:
                address, value, flags = _zero_word(space), 0, 0
            elif what in _WRITES:
                address = space.resolve(address, 8, _DEVICE, row, False)
            elif what in _WITHOUT_ADDRESS:
                safe[start : start + 8] = given[start : start + 8]
                continue
            else:
                raise Skip("skipped", f"graphreel does not know memory operation {what}")
            _MEMORY_OP.pack_into(safe.data, start, what, address, value, flags)
        values[slot] = address_of(safe) if len(safe) else 0

    caller.before.append(resolve)


def _zero_word(space: AddressSpace) -> int:
    """Pinned scratch for sources is never written after this."""
    address = space.scratch("pinned", 8, is_source=True)
    ctypes.memset(address, 0, 8)
    return address


def add_transfer_hooks(caller: Caller, space: AddressSpace) -> None:
    kind = caller.operation.kind
    if kind == "memcpy":
        caller.known["direction"] = lambda rows: copy_directions(caller.calls, rows)
        _wire_side(caller, space, "source")
    if kind in ("memcpy", "memset"):
        _wire_side(caller, space, "destination")
    elif kind == "memory_ops":
        (_wire_batch if caller.slots("operations") else _wire_value)(caller, space)
