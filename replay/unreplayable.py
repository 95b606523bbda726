"""Why a node cannot run on a snapshot's memory, and why a launch may give other bytes there."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import numpy as np

from graphreel.format.array_types import CallRows, Mask
from graphreel.format.records import Region, Snapshot
from graphreel.format.replayed import MemoryComparison
from graphreel.format.trace import Trace
from graphreel.model.address_ranges import AddressSet, as_addresses
from graphreel.model.allocations import Allocations
from graphreel.model.guesses import is_collective
from graphreel.model.kernels import short_name
from graphreel.model.nodes import KIND_OF_OPERATION
from graphreel.model.pointers import DESTINATION, SOURCE, find_pointers, may_be_padding
from graphreel.model.run import Run
from graphreel.spec.effects import Effect
from graphreel.spec.enums import INSTANTIATE_FLAGS, MEMORY_TYPE, NODE_KIND

AddressRange = tuple[int, int]
"""An address and a size."""

HOST_FUNCTION = "it is a host function"
USES_GRAPH_MEMORY = "it uses memory that another graph allocated, which is not recorded"
_BY_KIND = {
    "host": HOST_FUNCTION,
    "wait_semaphore": "it waits for another program",
    "memcpy_batch": "it is a batch of copies, which cannot be replayed",
}
# The recorder's notes, in every release.
_NO_SNAPSHOT = "the memory before a chosen launch is not recorded"
_BUSY_STREAMS = "other streams were busy"


@cache
def _operations_of_kind(*kinds: str) -> Mask:
    return np.isin(KIND_OF_OPERATION, [NODE_KIND[kind] for kind in kinds])


def rows_of_kind(run: Run, param_rows: CallRows, *kinds: str) -> CallRows:
    is_wanted: Mask = _operations_of_kind(*kinds)[run.calls.at("operation", param_rows)]
    return param_rows[is_wanted]


def node_memory(run: Run, alloc_rows: CallRows) -> tuple[AddressRange, ...]:
    """What some allocation nodes had."""
    addresses, sizes = (run.calls.at(name, alloc_rows).tolist() for name in ("address", "size"))
    return tuple(zip(addresses, sizes, strict=True))


def address_set(ranges: Iterable[AddressRange]) -> AddressSet:
    begins, sizes = as_addresses(np.array([*ranges], np.uint64).reshape(-1, 2).T)
    return AddressSet(begins, begins + sizes)


def launch_memory(run: Run, param_rows: CallRows, regions: Iterable[Region]) -> AddressSet:
    """All that exists when a launch is replayed: its regions, and what its own nodes allocate."""
    own = node_memory(run, rows_of_kind(run, param_rows, "alloc"))
    return address_set([*own, *((region.address, region.size) for region in regions)])


def missing_code(trace: Trace, kernel_id: int) -> str:
    kernel = trace.definitions.kernels[kernel_id]
    if f"image/{kernel.image}" in trace.blobs and kernel.parameters is not None:
        return ""
    return f"the trace lacks the code or the layout of {short_name(kernel)}"


def _device_launchable_handles(run: Run) -> AddressSet:
    exec_ids = np.flatnonzero(run.executables.flags & INSTANTIATE_FLAGS["DEVICE_LAUNCH"])
    handles = run.trace.handles["executable"][exec_ids].tolist()
    return address_set((handle, 1) for handle in handles if handle)


def _device_launchers(run: Run, param_rows: CallRows) -> CallRows:
    if not (handles := run.derived(_device_launchable_handles)):
        return param_rows[:0]
    return find_pointers(run, param_rows, handles, dead=True).row


def _graph_memory(run: Run) -> AddressSet:
    allocations = run.derived(Allocations)
    return allocations.addresses_of(allocations.is_from_alloc_node)


def _is_collective_kernel(run: Run) -> Mask:
    return np.array([*map(is_collective, run.trace.definitions.kernels)], bool)


def _collectives(run: Run, param_rows: CallRows) -> CallRows:
    rows = rows_of_kind(run, param_rows, "kernel")
    waits: Mask = run.derived(_is_collective_kernel)[run.calls.at("kernel", rows)]
    return rows[waits]


def _array_copies(run: Run, param_rows: CallRows) -> CallRows:
    rows = rows_of_kind(run, param_rows, "memcpy")
    sides = [run.calls.at(name, rows) for name in ("source_type", "destination_type")]
    return np.asarray(rows[(np.array(sides) == MEMORY_TYPE["ARRAY"]).any(axis=0)])


def _unrecorded_sources(run: Run, param_rows: CallRows, memory: AddressSet) -> CallRows:
    """A copy whose destination is not recorded either changes nothing that is compared."""
    if not len(rows := rows_of_kind(run, param_rows, "memcpy")):
        return rows
    found = find_pointers(run, rows, memory, dead=True)
    writers, readers = (found.row[found.arg_offset == side] for side in (DESTINATION, SOURCE))
    return np.setdiff1d(writers, readers)


def _unrecorded_graph_memory(run: Run, param_rows: CallRows, memory: AddressSet) -> CallRows:
    if not (graph_memory := run.derived(_graph_memory)):
        return param_rows[:0]
    found = find_pointers(run, param_rows, graph_memory)
    found = found[run.derived(Allocations).is_from_alloc_node[found.allocation] & ~found.is_write]
    found = found[~memory.overlaps(found.address, found.end)]
    return found.row[~may_be_padding(run, found)]


def unreplayable_nodes(run: Run, param_rows: CallRows, regions: Sequence[Region]) -> dict[int, str]:
    """For the nodes of one launch: why each cannot run on these regions, by its `param_row`."""
    memory = launch_memory(run, param_rows, regions)
    reasons = {
        "it waits for other processes": _collectives(run, param_rows),
        "it launches a graph from the device": _device_launchers(run, param_rows),
        USES_GRAPH_MEMORY: _unrecorded_graph_memory(run, param_rows, memory),
        "it copies to or from a CUDA array": _array_copies(run, param_rows),
        "it copies from memory that was not recorded": _unrecorded_sources(run, param_rows, memory),
        **{why: rows_of_kind(run, param_rows, kind) for kind, why in _BY_KIND.items()},
    }
    return {row: why for why, rows in reversed(reasons.items()) for row in rows.tolist()}


def _first_unknown_texture(run: Run) -> int:
    """The first release recorded neither a texture's handle nor the texture."""
    rows = run.calls.rows("create_texture")
    is_unknown = (run.calls.at("result", rows) == 0) & (run.calls.at("value", rows) == 0)
    return int(rows[is_unknown].min(initial=len(run.calls)))


def _first_shared_memory(run: Run) -> int:
    return int(run.calls.rows(Effect.SHARES_MEMORY).min(initial=len(run.calls)))


def lacks_textures(run: Run, launch_row: int, snapshot: Snapshot) -> bool:
    """A handle is a small number among the arguments, so any kernel may be using one."""
    has_unknown = run.derived(_first_unknown_texture) < launch_row
    return has_unknown or any(not texture.resource for texture in snapshot.textures)


def _is_gpu_work(run: Run) -> Mask:
    is_work = run.calls.where(lambda op: op.verb == "run" and not op.orders)
    return np.asarray(is_work & (run.calls["capture"] == 0))


def _has_work_of_other_threads(run: Run, launch_row: int) -> bool:
    """The snapshots are taken after the thread's previous call, and before its next."""
    if len(run.trace.definitions.threads) < 2:
        return False
    threads, is_work = run.calls["thread"], run.derived(_is_gpu_work)
    for step in -1, 1:
        for row in range(launch_row + step, -1 if step < 0 else len(threads), step):
            if threads[row] == threads[launch_row]:
                break
            if is_work[row]:
                return True
    return False


def unrestored_inputs(
    run: Run, launch_row: int, param_rows: CallRows, snapshot: Snapshot
) -> Iterator[str]:
    """What the launch may have depended on, and a replay does not bring back."""
    if len(rows_of_kind(run, param_rows, "kernel")) and lacks_textures(run, launch_row, snapshot):
        yield "not all of the program's textures are restored"
    if any(note.startswith(_BUSY_STREAMS) for note in run.trace.header.notes):
        yield "other streams were busy while its memory was recorded"
    if run.derived(_first_shared_memory) < launch_row:
        yield "another process may have written to the memory that the program shares with it"
    if _has_work_of_other_threads(run, launch_row):
        yield "another thread submitted work while its memory was recorded"


def unrecorded_launches(run: Run) -> list[MemoryComparison]:
    """For launches that `--memory` chose and then left out, as past `--memory-limit`.

    The trace does not say which they were, so the first launch without a snapshot stands for them.
    """
    notes = [note for note in run.trace.header.notes if note.startswith(_NO_SNAPSHOT)]
    if not notes:
        return []
    with_snapshot = [snapshot.call for snapshot in run.trace.definitions.snapshots]
    without = np.setdiff1d(run.calls.at("number", run.launches.row), with_snapshot)
    return [MemoryComparison(call, caveat="; ".join(notes)) for call in without[:1].tolist()]
