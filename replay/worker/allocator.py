"""The calls that allocate, map and free memory."""

from collections.abc import Callable
from mmap import PAGESIZE

import numpy as np

from graphreel.format.calls import Calls
from graphreel.replay.backends.base import address_of
from graphreel.replay.protocol import Label
from graphreel.replay.worker.address_space import AddressSpace, host_memory
from graphreel.replay.worker.caller import CallArguments, Caller, Skip
from graphreel.replay.worker.ranges import MappedRange

_TOKEN = 4096
_LARGEST_REGISTERED = 1 << 36
VIRTUAL_MEMORY = frozenset(
    """reserve_addresses free_addresses create_physical retain_physical release_physical
    map_memory unmap_memory set_access""".split()
)


def _most_mapped(calls: Calls) -> float:
    signs = calls.mask("map_memory").astype(float) - calls.mask("unmap_memory")
    return float(np.cumsum(signs * (calls["result"] == 0) * calls["size"]).max(initial=0))


class Allocator:
    """Allocations are made for their results, and to give transfers memory of the right kind.

    Those that do not fit the budget get a token size, and their transfers go to scratch.
    """

    def __init__(
        self, calls: Calls, space: AddressSpace, budget: int, send: Callable[[Label], None]
    ) -> None:
        self._calls, self._space, self._budget, self._send = calls, space, budget, send
        self._told = not budget
        self._overtaken: dict[int, MappedRange] = {}
        """Allocations whose address one thread got again while another was still freeing it."""
        self.maps_virtual_memory = _most_mapped(calls) <= budget
        if not self.maps_virtual_memory:
            send(Label("virtual memory is noted, and not mapped as the program mapped it"))

    def _add(self, new: MappedRange) -> None:
        self._budget -= new.backed * (new.kind not in ("graph", "mapped"))
        for old in self._space.allocations.add(new):
            if old.actual and "graph" not in (old.kind, new.kind) and old.kind != "mapped":
                self._overtaken[old.address] = old

    def _affordable(self, size: int) -> int:
        if size <= max(self._budget, _TOKEN):
            return size
        if not self._told:
            self._told = True
            self._send(Label("allocations that do not fit on this device have a token size"))
        return _TOKEN

    def note_only(self, row: int) -> int:
        """The step for a call that is not made: notes which addresses are device memory."""
        address, size, result = (
            self._calls.value(name, row) for name in ("address", "size", "result")
        )
        allocations = self._space.allocations
        if not result and self._calls.operation(row).frees:
            allocations.remove(address, size)
        elif not result and not allocations.find(address):
            allocations.add(MappedRange(address, size))
        return max(int(result), 0)

    def add_hooks(self, caller: Caller) -> None:
        operation = caller.operation
        if operation.name == "register_host":
            self._wire_register(caller)
        elif operation.name in VIRTUAL_MEMORY:
            self._wire_virtual(caller)
        elif operation.allocates:
            self._wire_allocate(caller)
        elif operation.frees:
            self._wire_free(caller)

    def _wire_allocate(self, caller: Caller) -> None:
        addresses, sizes, nodes, results = (
            caller.calls[name].data for name in ("address", "size", "node", "result")
        )
        slots, word, kind = caller.slots("size"), caller.word("address"), caller.operation.allocates
        assert kind and word is not None

        def shrink(values: CallArguments, row: int) -> None:
            if slots and not nodes[row] and not results[row]:
                values[slots[0]] = self._affordable(sizes[row])

        def note(values: CallArguments, row: int) -> None:
            backed = values[slots[0]] if slots else sizes[row]
            if addresses[row]:
                actual, own_kind = caller.words[word], "graph" if nodes[row] else kind
                self._add(MappedRange(addresses[row], sizes[row], actual, backed, own_kind))

        caller.before.append(shrink)
        caller.after.append(note)

    def _wire_register(self, caller: Caller) -> None:
        (slot,), (size_slot,) = caller.slots("address"), caller.slots("size")
        addresses, sizes, results = (
            caller.calls[name].data for name in ("address", "size", "result")
        )

        def stand_in(values: CallArguments, row: int) -> None:
            if results[row] > 0:
                raise Skip("skipped", "it failed because of the program's own host memory")
            values[size_slot] = self._affordable(min(sizes[row], _LARGEST_REGISTERED))
            self._space.held.append(host_memory(values[size_slot] + PAGESIZE))
            values[slot] = address_of(self._space.held[-1]) + addresses[row] % PAGESIZE

        def note(values: CallArguments, row: int) -> None:
            self._add(
                MappedRange(addresses[row], sizes[row], values[slot], values[size_slot], "pinned")
            )

        caller.before.append(stand_in)
        caller.after.append(note)

    def _wire_free(self, caller: Caller) -> None:
        (slot,) = caller.slots("address")
        addresses, nodes, results = (
            caller.calls[name].data for name in ("address", "node", "result")
        )
        space = self._space

        def look_up(values: CallArguments, row: int) -> None:
            if address := addresses[row]:
                found = self._overtaken.get(address) or space.allocations.find(address)
                if not found or not found.actual or address - found.address >= found.backed:
                    raise _unknown(results[row])
                if found.kind == "graph" and space.restore_regions and not nodes[row]:
                    raise Skip("skipped", "the launch that allocates its memory may be skipped")
                values[slot] = found.translate(address)

        def forget(values: CallArguments, row: int) -> None:
            found = self._overtaken.pop(addresses[row], None)
            if not found and (found := space.allocations.find(addresses[row])):
                # A graph's memory comes back at its next launch.
                if nodes[row] or found.kind == "graph":
                    return
                space.allocations.remove(addresses[row], 1)
            self._budget += found.backed if found else 0

        caller.before.append(look_up)
        caller.after.append(forget)

    def _wire_virtual(self, caller: Caller) -> None:
        name, space = caller.operation.name, self._space
        addresses, sizes, results = (
            caller.calls[name].data for name in ("address", "size", "result")
        )
        slots, word = caller.slots("address"), caller.word("address")

        def look_up(values: CallArguments, row: int) -> None:
            address = addresses[row]
            reserved, mapped = space.reservations.find(address), space.allocations.find(address)
            needs_mapping = name not in ("map_memory", "free_addresses") and not results[row]
            if (
                not reserved
                or address + sizes[row] > reserved.end
                or (needs_mapping and not mapped)
            ):
                raise _unknown(results[row])
            values[slots[0]] = reserved.translate(address)

        def note(values: CallArguments, row: int) -> None:
            address, size = addresses[row], sizes[row]
            if word is not None:
                space.reservations.add(MappedRange(address, size, caller.words[word]))
            elif name == "free_addresses":
                space.reservations.remove(address, size)
            elif name == "map_memory":
                self._add(MappedRange(address, size, values[slots[0]], size, "mapped"))
            elif name == "unmap_memory":
                space.allocations.remove(address, size)

        caller.before += [look_up] * len(slots)
        caller.after.append(note)


def _unknown(recorded_result: int) -> Skip:
    if recorded_result:
        return Skip("skipped", "it failed on an address that no allocation had")
    return Skip("dependent", "its memory does not exist in the replay")
