"""What a node can depend on that recorded memory does not bring back."""

from collections.abc import Collection

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.records import Kernel
from graphreel.model.address_ranges import AddressSet, as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.pointers import find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.spec.enums import INSTANTIATE_FLAGS

Extents = Collection[tuple[int, int]]
"""Addresses, each with a size."""

LAUNCHES_A_GRAPH = "it launches a graph from the device"
USES_GRAPH_MEMORY = "it uses memory that another graph allocated, which is not recorded"

# Kernels of these libraries wait for other processes.
_COLLECTIVES = ("nccl", "rccl", "mscclpp", "nvshmem", "cross_device_reduce")


def waits_for_processes(kernel: Kernel) -> bool:
    return any(word in kernel.name.lower() for word in _COLLECTIVES)


def has_textures(run: Run, row: int) -> bool:
    """A handle is a small number among the arguments, so any later kernel may be using one."""
    return bool(np.any(run.calls.rows("create_texture") < row))


def _device_graphs(run: Run) -> AddressSet:
    names = np.flatnonzero(run.executables.flags & INSTANTIATE_FLAGS["DEVICE_LAUNCH"])
    handles = as_addresses(run.trace.handles["executable"][names])
    handles = handles[handles > 0]
    return AddressSet(handles, handles + 1)


def _graph_memory(run: Run) -> AddressSet:
    allocations = run.derived(Allocations)
    return allocations.addresses_of(allocations.is_from_alloc_node)


def graph_launchers(run: Run, holders: Array) -> Array:
    """The calls that give a kernel the handle of a graph that the device can launch."""
    if not (handles := run.derived(_device_graphs)):
        return holders[:0]
    return find_pointers(run, holders, handles, dead=True).row


def node_memory(run: Run, allocation_nodes: Array) -> tuple[tuple[int, int], ...]:
    addresses, sizes = (run.calls[name][allocation_nodes].tolist() for name in ("address", "size"))
    return tuple(zip(addresses, sizes, strict=True))


def graph_memory_readers(run: Run, holders: Array, own: Extents) -> Array:
    """The calls whose nodes may read what an allocation node made, other than that in `own`."""
    if not (memory := run.derived(_graph_memory)):
        return holders[:0]
    found = find_pointers(run, holders, memory)
    found = found[run.derived(Allocations).is_from_alloc_node[found.allocation] & ~found.is_write]
    begins, sizes = as_addresses(np.array([*own], np.uint64).reshape(-1, 2).T)
    found = found[~AddressSet(begins, begins + sizes).overlaps(found.address, found.end)]
    return found.row[~may_be_padding(run, found)]
