"""What the worker needs to know from the model."""

import numpy as np

from graphreel.format.ragged import Array
from graphreel.format.records import Kernel, Snapshot
from graphreel.model.arrays import pick
from graphreel.model.kernels import short_name
from graphreel.model.run import Run
from graphreel.replay.job import Job, Restore
from graphreel.spec.enums import NODE_KIND

# Kernels of these libraries wait for other processes.
_COLLECTIVES = ("nccl", "rccl", "mscclpp", "nvshmem", "cross_device_reduce")
_WAITING_KINDS = ("wait_semaphore", "signal_semaphore", "memcpy_batch")


def waits_for_processes(kernel: Kernel) -> bool:
    return any(word in kernel.name.lower() for word in _COLLECTIVES)


def _needed_until(run: Run) -> Array:
    contents, launches = run.contents, run.launches
    last = pick(launches.row, launches.timeline.latest(contents.executable, contents.stop - 1))
    launched = (last >= contents.start) & (contents.holder >= 0)
    needed = np.zeros(len(run.calls), np.int32)
    np.maximum.at(needed, contents.holder[launched], last[launched])
    return needed


def _watched(run: Run) -> Array:
    """The first launch after each instantiation and each update, accepted or not."""
    rows = np.concatenate([run.calls.rows("instantiate"), run.executables.updates])
    launches = run.launches
    following = launches.timeline.next(run.calls["executable"][rows], rows)
    return np.asarray(launches.row[np.unique(following[following >= 0])])


def _unrecorded_source(run: Run, copies: Array, ranges: list[tuple[int, int]]) -> bool:
    sources = set(run.calls["source"][copies].tolist())
    return any(all(not start <= each < start + size for start, size in ranges) for each in sources)


def _restore(run: Run, index: int, snapshot: Snapshot, row: int) -> Restore:
    calls, definitions = run.calls, run.trace.definitions
    graphs = list(run.executable(int(calls["executable"][row]), row).walk())
    kinds = np.concatenate([graph.kinds for graph in graphs])
    holders = np.concatenate([graph.holders for graph in graphs])

    def of_kind(*names: str) -> Array:
        return holders[np.isin(kinds, [NODE_KIND[name] for name in names])]

    kernels = frozenset(calls["kernel"][of_kind("kernel")].tolist())
    allocations = of_kind("alloc")
    addresses, sizes = (calls[name][allocations].tolist() for name in ("address", "size"))
    node_memory = tuple(zip(addresses, sizes, strict=True))
    ranges = [*node_memory, *((region.address, region.size) for region in snapshot.regions)]

    obstacles = []
    if calls["result"][row] or any(each.size and not each.after for each in snapshot.regions):
        obstacles.append("it did not end well in the recording")
    for kernel in (definitions.kernels[each] for each in sorted(kernels)):
        if waits_for_processes(kernel):
            obstacles.append(f"{short_name(kernel)} waits for other processes")
        elif f"image/{kernel.image}" not in run.trace.blobs or kernel.parameters is None:
            obstacles.append(f"the trace lacks the code or the layout of {short_name(kernel)}")
    if len(of_kind(*_WAITING_KINDS)):
        obstacles.append("it has a node that no replay can make")
    if _unrecorded_source(run, of_kind("memcpy"), ranges):
        obstacles.append("it copies from memory that was not recorded")
    return Restore(
        index,
        kernels,
        frozenset(calls["condition"][of_kind("conditional")].tolist()),
        node_memory,
        obstacles[0] if obstacles else "",
        "its host nodes ran as stand-ins that write nothing" if len(of_kind("host")) else "",
    )


def _restores(run: Run) -> dict[int, Restore]:
    restores = {}
    for index, snapshot in enumerate(run.trace.definitions.snapshots):
        row = run.calls.row_of(snapshot.call)
        if row is not None and run.calls.operation(row).name == "launch_graph":
            restores[row] = _restore(run, index, snapshot, row)
    return restores


def plan_job(run: Run, memory: bool, relocate: bool, left_out: frozenset[int]) -> Job:
    rows = frozenset(row for number in left_out if (row := run.calls.row_of(number)) is not None)
    watched = frozenset(_watched(run).tolist())
    return Job(_needed_until(run), watched, _restores(run) if memory else {}, relocate, rows)
