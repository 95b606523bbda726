"""The calls that allocate, map and free memory."""

from collections.abc import Callable, Iterable
from mmap import PAGESIZE

import numpy as np

from graphreel.format.calls import Calls
from graphreel.replay.backends.base import Backend, address_of
from graphreel.replay.protocol import Label
from graphreel.replay.worker.address_space import AddressSpace, host_memory
from graphreel.replay.worker.caller import CallArguments, Caller, Skip
from graphreel.replay.worker.ranges import MappedRange
from graphreel.spec.effects import Effect

_TOKEN_SIZE = 4096


def _peak_mapped_bytes(calls: Calls) -> float:
    signs = calls.mask("map_memory").astype(float) - calls.mask("unmap_memory")
    return float(np.cumsum(signs * (calls["result"] == 0) * calls["size"]).max(initial=0))


class Allocator:
    """Allocations are made for their results, and to give transfers memory of the right kind.

    Those that do not fit the budget get a token size, and their transfers go to scratch.
    """

    def __init__(
        self,
        calls: Calls,
        backend: Backend,
        space: AddressSpace,
        budget: int,
        send: Callable[[Label], None],
    ) -> None:
        self._calls, self._space, self._budget, self._send = calls, space, budget, send
        self._backend, self._has_warned = backend, not budget
        self._node_addresses: dict[int, int] = {}
        """What each allocation node got in the replay, by its row."""
        self._being_freed: dict[int, MappedRange] = {}
        """Allocations whose address one thread got again while another was still freeing it."""
        self.maps_virtual_memory = _peak_mapped_bytes(calls) <= budget
        if not self.maps_virtual_memory:
            send(Label("virtual memory is not mapped as the program mapped it"))

    def _add(self, new: MappedRange) -> None:
        if new.kind not in ("graph", "mapped"):
            self._budget -= new.backed
        for old in self._space.allocations.add(new):
            if old.actual and "graph" not in (old.kind, new.kind) and old.kind != "mapped":
                self._being_freed[old.address] = old

    def _affordable(self, size: int) -> int:
        if size <= max(self._budget, _TOKEN_SIZE):
            return size
        if not self._has_warned:
            self._has_warned = True
            self._send(Label("allocations that do not fit on this device get 4 KiB instead"))
        return _TOKEN_SIZE

    def note_without_call(self, row: int) -> int:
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

    def free_graph_memory(self, alloc_rows: Iterable[int]) -> None:
        """With snapshots, the call or launch that frees a graph's memory is skipped.

        So the replay frees it right after each launch, and the graph can be launched again.
        """
        for row in alloc_rows:
            if address := self._node_addresses.get(row):
                self._backend.free(address)

    def add_hooks(self, caller: Caller) -> None:
        operation = caller.operation
        if operation.name == "register_host":
            self._hook_register(caller)
        elif operation.has(Effect.VIRTUAL_MEMORY):
            self._hook_virtual(caller)
        elif operation.allocates:
            self._hook_allocate(caller)
        elif operation.frees:
            self._hook_free(caller)

    def _hook_allocate(self, caller: Caller) -> None:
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
                if nodes[row]:
                    self._node_addresses[row] = actual

        caller.before.append(shrink)
        caller.after.append(note)

    def _hook_register(self, caller: Caller) -> None:
        (slot,), (size_slot,) = caller.slots("address"), caller.slots("size")
        addresses, sizes, results = (
            caller.calls[name].data for name in ("address", "size", "result")
        )

        def stand_in(values: CallArguments, row: int) -> None:
            if results[row] > 0:
                raise Skip("skipped", "it failed because of the program's own host memory")
            values[size_slot] = self._affordable(sizes[row])
            self._space.host_buffers.append(host_memory(values[size_slot] + PAGESIZE))
            values[slot] = address_of(self._space.host_buffers[-1]) + addresses[row] % PAGESIZE

        def note(values: CallArguments, row: int) -> None:
            self._add(
                MappedRange(addresses[row], sizes[row], values[slot], values[size_slot], "pinned")
            )

        caller.before.append(stand_in)
        caller.after.append(note)

    def _hook_free(self, caller: Caller) -> None:
        (slot,) = caller.slots("address")
        addresses, nodes, results = (
            caller.calls[name].data for name in ("address", "node", "result")
        )
        space = self._space

        def look_up(values: CallArguments, row: int) -> None:
            if address := addresses[row]:
                found = self._being_freed.get(address) or space.allocations.find(address)
                if not found or not found.actual or address - found.address >= found.backed:
                    raise _skip_unknown_address(results[row])
                if found.kind == "graph" and space.restore_regions and not nodes[row]:
                    raise Skip(
                        "skipped", "the replay frees a graph's memory right after its launch"
                    )
                values[slot] = found.translate(address)

        def forget(values: CallArguments, row: int) -> None:
            found = self._being_freed.pop(addresses[row], None)
            if not found and (found := space.allocations.find(addresses[row])):
                # A graph's memory comes back at its next launch.
                if nodes[row] or found.kind == "graph":
                    return
                space.allocations.remove(addresses[row], 1)
            self._budget += found.backed if found else 0

        caller.before.append(look_up)
        caller.after.append(forget)

    def _hook_virtual(self, caller: Caller) -> None:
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
                raise _skip_unknown_address(results[row])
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

        if slots:
            caller.before.append(look_up)
        caller.after.append(note)


def _skip_unknown_address(recorded_result: int) -> Skip:
    if recorded_result:
        return Skip("skipped", "it failed on an address that no allocation had")
    return Skip("dependent", "its memory does not exist in the replay")
