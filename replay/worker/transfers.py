"""Copies, fills and other work that touches memory by address."""

import ctypes

import numpy as np

from graphreel.format.array_types import CallRows, Indices, Sizes
from graphreel.format.calls import Calls
from graphreel.replay.backends.base import address_of
from graphreel.replay.worker.address_space import AddressSpace
from graphreel.replay.worker.caller import CallArguments, Caller, Skip
from graphreel.spec.enums import MEMORY_TYPE
from graphreel.spec.list_items import (
    MEMORY_OP_PARAMS,
    MEMORY_OP_WAITS,
    MEMORY_OP_WRITES,
    MEMORY_OPS_WITHOUT_ADDRESS,
)

_HOST, _DEVICE = MEMORY_TYPE["HOST"], MEMORY_TYPE["DEVICE"]
_DEFAULT_DIRECTION = 4
_HUGE = 2.0**62


def transfer_span(calls: Calls, side: str, rows: CallRows) -> tuple[Sizes, Sizes]:
    """How far past its address each transfer starts, and ends. Floats cannot wrap around."""

    def column(name: str) -> Sizes:
        return calls[name][rows].astype(float)

    height, depth = np.maximum(column("height"), 1), np.maximum(column("depth"), 1)
    fills = column("width") * column("element_size") + (height - 1) * column("pitch")
    plane = np.maximum(column(f"{side}_height"), height)
    pitch = np.maximum(column(f"{side}_pitch"), column("width"))
    starts = (column(f"{side}_z") * plane + column(f"{side}_y")) * pitch + column(f"{side}_x")
    copies = starts + ((depth - 1) * plane + height - 1) * pitch + column("width")
    first, end = np.minimum([starts, np.maximum(fills, copies)], _HUGE).astype(np.int64)
    return first, end


def _hook_side(caller: Caller, space: AddressSpace, side: str) -> None:
    calls, rows, is_source = caller.calls, caller.rows, side == "source"
    host_slots = caller.slots(f"{side}_host")
    (slot,) = caller.slots(side, f"{side}_device")
    host_slot = host_slots[0] if host_slots else slot
    spans = np.zeros((2, len(calls)), np.int64)
    spans[:, rows] = transfer_span(calls, side, rows)
    starts, ends, addresses, types = (
        each.data for each in (*spans, calls[side], calls[f"{side}_type"])
    )
    is_fill = caller.operation.kind == "memset"

    def resolve(values: CallArguments, row: int) -> None:
        declared = _DEVICE if is_fill else types[row]
        address = space.resolve(addresses[row], ends[row], declared, row, is_source, starts[row])
        values[host_slot if declared == _HOST else slot] = address

    caller.before.append(resolve)


def copy_directions(calls: Calls, rows: CallRows) -> Indices:
    """The hipMemcpyKind of each copy."""
    source, destination = (calls[f"{side}_type"][rows] for side in ("source", "destination"))
    explicit = np.isin(source, (_HOST, _DEVICE)) & np.isin(destination, (_HOST, _DEVICE))
    directions = 2 * (source == _DEVICE) + (destination == _DEVICE)
    return np.where(explicit, directions, _DEFAULT_DIRECTION)


def _hook_value(caller: Caller, space: AddressSpace) -> None:
    (slot,) = caller.slots("address")

    def resolve(values: CallArguments, row: int) -> None:
        values[slot] = space.resolve(values[slot], 8, _DEVICE, row, False)

    caller.before.append(resolve)


def _hook_batch(caller: Caller, space: AddressSpace) -> None:
    """A wait becomes one that is over at once, since nobody would write what it waits for."""
    (slot,) = caller.slots("operations")
    width, held = MEMORY_OP_PARAMS.size, [np.zeros(0, "u1")]

    def resolve(values: CallArguments, row: int) -> None:
        given = caller.calls.lists("operations")[row].copy()
        held[0] = safe = np.zeros_like(given)
        for start in range(0, len(given), width):
            op_type, _, address, value, flags = MEMORY_OP_PARAMS.unpack_from(given.data, start)
            if op_type in MEMORY_OP_WAITS:
                address, value, flags = _zero_word(space), 0, 0
            elif op_type in MEMORY_OP_WRITES:
                address = space.resolve(address, 8, _DEVICE, row, False)
            elif op_type in MEMORY_OPS_WITHOUT_ADDRESS:
                safe[start : start + 8] = given[start : start + 8]
                continue
            else:
                raise Skip("skipped", f"a replay does not support memory operation {op_type}")
            MEMORY_OP_PARAMS.pack_into(safe.data, start, op_type, 0, address, value, flags)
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
        caller.computed["direction"] = lambda rows: copy_directions(caller.calls, rows)
        _hook_side(caller, space, "source")
    if kind in ("memcpy", "memset"):
        _hook_side(caller, space, "destination")
    elif kind == "memory_ops":
        (_hook_batch if caller.slots("operations") else _hook_value)(caller, space)
