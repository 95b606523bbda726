"""When each node ran on the GPU, in the launches that `record --timing` sampled."""

from functools import cached_property

import numpy as np

from graphreel.format.array_types import Array, Indices, Mask, Nanoseconds, NodeIds
from graphreel.format.gpu_times import GPU_TIMES_BLOB, TWIN_TIMES_BLOB, read_gpu_times
from graphreel.model.arrays import NONE, differs_from_previous, find_sorted, indices_by_key, take_or
from graphreel.model.graph import Graph
from graphreel.model.run import Run
from graphreel.spec.enums import NODE_KIND


def _driver_indices(run: Run, graph_id: int, row: int) -> tuple[dict[int, int], int]:
    """The driver's index of each node that a graph has had by `row`, and the next one.

    The driver does not reuse the index of a removed node, and a clone keeps its original's.
    """
    nodes, clones = run.nodes, run.nodes.graph_clones
    inherited: dict[int, int] = {}
    count = 0
    for entry in np.flatnonzero((clones.clone == graph_id) & (clones.row < row))[:1].tolist():
        inherited, count = _driver_indices(run, int(clones.original[entry]), int(clones.row[entry]))
    indices, own = {}, nodes.of_graph[graph_id]
    for node in own[nodes.created[own] <= row].tolist():
        if (original := int(nodes.cloned_from[node])) in inherited:
            indices[node] = inherited[original]
        else:
            indices[node], count = count, count + 1
    return indices, count


def _slots_by_driver_index(run: Run, exec_id: int) -> Indices:
    """An executable graph numbers its inner graphs' nodes after its own, depth first."""
    row = int(run.executables.instantiated[exec_id])
    graph = run.executable(exec_id, row)
    indices, count = _driver_indices(run, graph.id, row)
    own = np.full(count, NONE)
    own[[indices[node] for node in graph.node_ids.tolist()]] = np.arange(len(graph))
    slots, waiting = [own], _bodies(graph)[::-1]
    while waiting:
        body = waiting.pop()
        slots.append(body.first_slot + np.arange(len(body)))
        waiting += _bodies(body)[::-1]
    return np.concatenate(slots)


def _bodies(graph: Graph) -> list[Graph]:
    return [body for position in sorted(graph.bodies) for body in graph.bodies[position]]


def _launch_indices(run: Run, times: Array) -> Indices:
    """NONE where the launch, or the instantiation of what it ran, is not in the trace."""
    launches = run.launches
    known = np.flatnonzero(run.executables.exist(launches.executable, launches.row))
    return take_or(known, find_sorted(run.calls.at("number", launches.row[known]), times["call"]))


def _twin_slots(run: Run, times: Array, launch: Indices) -> Indices:
    slots, of_launches = np.full(len(times), NONE), indices_by_key(launch + 1, 0)
    sampled = np.unique(launch[launch >= 0])
    graphs = run.executables_at(run.launches.executable[sampled], run.launches.row[sampled])
    for index, graph in zip(sampled.tolist(), graphs, strict=True):
        node_ids = np.concatenate([each.node_ids for each in graph.walk()])
        handles, entries = run.trace.handles["node"][node_ids], of_launches[index + 1]
        order = np.argsort(handles)
        slots[entries] = take_or(order, find_sorted(handles[order], times["node"][entries]))
    return slots


def _cupti_slots(run: Run, times: Array, launch: Indices) -> Indices:
    exec_ids, slots = take_or(run.launches.executable, launch, 0), np.full(len(times), NONE)
    of_executables = indices_by_key(exec_ids, 0)
    for exec_id in np.unique(exec_ids[launch >= 0]).tolist():
        entries, by_index = of_executables[exec_id], _slots_by_driver_index(run, exec_id)
        indices = (times["node"][entries] & 0xFFFFFFFF).astype(np.int64)
        slots[entries] = take_or(by_index, np.where(indices < len(by_index), indices, NONE))
    return slots


def _measurements(run: Run) -> tuple[Array, Indices, Indices, Mask]:
    """Each one, with its launch and its slot, and whether it is from CUPTI."""
    parts = []
    for label, slots_of in ((TWIN_TIMES_BLOB, _twin_slots), (GPU_TIMES_BLOB, _cupti_slots)):
        times, launch, slots = read_gpu_times(run.trace, label), *np.zeros((2, 0), np.int64)
        if len(times):
            launch = _launch_indices(run, times)
            slots = slots_of(run, times, launch)
        parts.append((times, launch, slots, np.full(len(times), label == GPU_TIMES_BLOB)))
    times, launch, slots, from_cupti = map(np.concatenate, zip(*parts, strict=True))
    order = np.lexsort((times["start"], launch))
    order = order[launch[order] >= 0]
    return times[order], launch[order], slots[order], from_cupti[order]


class GpuTimes:
    """Get it with `run.derived(GpuTimes)`. It is empty for a recording without --timing.

    There is one entry for each time that a kernel, copy or fill ran, in order of launch and start.
    """

    def __init__(self, run: Run) -> None:
        times, launch, slot, from_cupti = _measurements(run)
        found = np.flatnonzero(slot >= 0)
        node, param_row = np.zeros((2, 0), np.int32)
        if len(found):
            launches, sampled = run.launches, launch[found]
            held = run.exec_nodes.entries(
                launches.executable[sampled], slot[found], launches.row[sampled]
            )
            node, param_row = run.exec_nodes.node[held], run.exec_nodes.param_row[held]
        # CUPTI's numbering is not documented, so it is checked. The driver runs some
        # copies and fills as kernels.
        kinds = run.nodes.kind[node] if len(found) else node
        fits = (kinds == NODE_KIND["kernel"]) & (
            run.calls.at("grid_x", param_row) == times["grid_x"][found]
        )
        fits |= np.isin(kinds, [NODE_KIND["memcpy"], NODE_KIND["memset"]])
        fits |= ~from_cupti[found]
        kept = found[fits]
        self.launch: Indices = launch[kept]
        """An index into `run.launches`."""
        self.slot: Indices = slot[kept]
        """The node's position in the `walk` of `run.executable` at that launch."""
        self.node: NodeIds = node[fits]
        self.param_row = param_row[fits]
        self.start: Nanoseconds = times["start"][kept]
        """Counted like a call's start."""
        self.duration: Nanoseconds = times["duration"][kept].clip(0, 1 << 50)
        self.unmatched = len(times) - len(kept)
        """How many measurements belong to no node that is known."""

    def __len__(self) -> int:
        return len(self.launch)

    @cached_property
    def first_entries(self) -> Indices:
        """Of each sampled launch."""
        return np.flatnonzero(differs_from_previous(self.launch))

    @cached_property
    def launch_times(self) -> Nanoseconds:
        """For each sampled launch, from its first node's start to its last node's end."""
        ends = np.maximum.reduceat(self.start + self.duration, self.first_entries)
        return np.asarray(ends - self.start[self.first_entries])

    @cached_property
    def _medians(self) -> tuple[NodeIds, Nanoseconds]:
        order = np.lexsort((self.duration, self.node))
        nodes, first, counts = np.unique(self.node[order], return_index=True, return_counts=True)
        return nodes, self.duration[order][first + (counts - 1) // 2]

    def median(self, node_ids: NodeIds) -> Nanoseconds:
        """Each node's typical time, or NONE if it was never measured."""
        nodes, medians = self._medians
        return take_or(medians, find_sorted(nodes, node_ids))
