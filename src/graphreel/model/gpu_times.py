"""When each node ran on the GPU, in the launches that `record --timing` sampled."""

from functools import cached_property

import numpy as np

from graphreel.format.array_types import Indices, Nanoseconds, NodeIds
from graphreel.format.gpu_times import read_gpu_times
from graphreel.model.arrays import NONE, find_sorted, indices_by_key, take_or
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


class GpuTimes:
    """Get it with `run.derived(GpuTimes)`. It is empty for a recording without --timing.

    There is one entry for each time that a kernel, copy or fill ran, in order of launch and start.
    """

    def __init__(self, run: Run) -> None:
        self._run, launches = run, run.launches
        times = read_gpu_times(run.trace)
        times = times[np.lexsort((times["start"], times["call"]))]
        launch = np.zeros(0, np.int64)
        if len(times):
            launch = find_sorted(run.calls.at("number", launches.row), times["call"])
        times, launch = times[launch >= 0], launch[launch >= 0]
        exec_ids, rows = launches.executable[launch], launches.row[launch]
        slot = np.full(len(times), NONE)
        of_executables = indices_by_key(exec_ids, 0)
        for exec_id in np.unique(exec_ids[run.executables.exist(exec_ids, rows)]).tolist():
            entries = of_executables[exec_id]
            slots, indices = (
                _slots_by_driver_index(run, exec_id),
                times["node"][entries] & 0xFFFFFFFF,
            )
            slot[entries] = take_or(
                slots, np.where(indices < len(slots), indices.astype(int), NONE)
            )

        found = np.flatnonzero(slot >= 0)
        node, param_row = np.zeros((2, 0), np.int32)
        if len(found):
            held = run.exec_nodes.entries(exec_ids[found], slot[found], rows[found])
            node, param_row = run.exec_nodes.node[held], run.exec_nodes.param_row[held]
        # The driver runs some copies and fills as kernels.
        kinds = run.nodes.kind[node] if len(found) else node
        fits = (kinds == NODE_KIND["kernel"]) & (
            run.calls.at("grid_x", param_row) == times["grid_x"][found]
        )
        fits |= np.isin(kinds, [NODE_KIND["memcpy"], NODE_KIND["memset"]])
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
    def _medians(self) -> tuple[NodeIds, Nanoseconds]:
        order = np.lexsort((self.duration, self.node))
        nodes, first, counts = np.unique(self.node[order], return_index=True, return_counts=True)
        return nodes, self.duration[order][first + (counts - 1) // 2]

    def median(self, node_ids: NodeIds) -> Nanoseconds:
        """Each node's typical time, or NONE if it was never measured."""
        nodes, medians = self._medians
        return take_or(medians, find_sorted(nodes, node_ids))
