"""What a launch should dispatch: the nodes of the last graph that its executable accepted."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.replayed import Dispatch
from graphreel.model.graph import Graph
from graphreel.model.nodes import KIND_OF_OPERATION
from graphreel.model.run import Run
from graphreel.spec.enums import NODE_KIND
from graphreel.spec.fields import LAUNCH_SHAPE

_DISPATCHED = {NODE_KIND[kind]: kind for kind in ("kernel", "memcpy", "memset")}
_SHAPE = (*LAUNCH_SHAPE, "shared_bytes")
_ADDRESS_PARTS = "", "_x", "_y", "_z", "_pitch", "_height"
_NEIGHBOURS = 4096


class ExpectedNode(NamedTuple):
    node: int
    param_row: int
    """The row with the node's parameters."""
    optional: bool
    """In the body of a conditional node."""


@dataclass(frozen=True)
class ExpectedLaunch:
    graph: Graph

    @classmethod
    def of_launch(cls, run: Run, row: int) -> "ExpectedLaunch":
        executable = run.calls.value("executable", row)
        held = run.executable(executable, row)
        load = int(run.exec_versions.current(executable, row))
        if run.vendor == "cuda" or load < 0 or run.exec_versions.is_instantiation[load]:
            return cls(held)
        # HIP accepts a graph with other edges, and those are the ones that the program asked for.
        accepted = run.graph(int(run.exec_versions.graph[load]), int(run.exec_versions.row[load]))
        states = {
            node: state
            for graph in held.walk()
            for node, *state in zip(
                graph.node_ids.tolist(), graph.param_rows, graph.enabled, strict=True
            )
        }

        def updated(graph: Graph) -> Graph:
            own = zip(graph.node_ids.tolist(), graph.param_rows, strict=True)
            both = np.array([states.get(node, (holder, 1)) for node, holder in own], np.int64)
            holders, enabled = both.reshape(-1, 2).T
            bodies = {place: tuple(map(updated, each)) for place, each in graph.bodies.items()}
            return replace(graph, param_rows=holders, enabled=enabled != 0, bodies=bodies)

        return cls(updated(accepted))

    def work(self) -> list[ExpectedNode]:
        def of(graph: Graph, optional: bool) -> Iterator[ExpectedNode]:
            columns = graph.kinds, graph.node_ids, graph.param_rows, graph.enabled
            for kind, node, holder, enabled in zip(
                *(each.tolist() for each in columns), strict=True
            ):
                if enabled and kind in _DISPATCHED:
                    yield ExpectedNode(node, holder, optional)
            for place, bodies in graph.bodies.items():
                for body in bodies:
                    yield from of(body, optional or graph.kind(place) == "conditional")

        return list(of(self.graph, False))

    def dependencies(self, counts: Callable[[int], bool]) -> list[tuple[int, int]]:
        """Pairs of nodes that count, where the second waits for the first through no other."""
        pairs: list[tuple[int, int]] = []

        def visit(graph: Graph, before_all: frozenset[int]) -> frozenset[int]:
            lists, nodes = graph.dependency_lists, graph.node_ids.tolist()
            # An edge with data of its own may let its node start early.
            early = set(graph.dependencies.owners[graph.edge_data != 0].tolist())
            done: dict[int, frozenset[int]] = {}
            for place in graph.topological_order:
                own = [] if place in early else lists[place]
                if len(own) == 1:
                    before = done[own[0]]
                else:
                    before = frozenset().union(*(done[each] for each in own)) if own else before_all
                if counts(nodes[place]):
                    pairs.extend((each, nodes[place]) for each in before)
                    before = frozenset([nodes[place]])
                elif graph.bodies.get(place) and graph.kind(place) == "child":
                    before = visit(graph.bodies[place][0], before) or before
                done[place] = before
            inner = set(graph.dependencies.items.tolist())
            return frozenset().union(*(each for place, each in done.items() if place not in inner))

        visit(self.graph, frozenset())
        return pairs


def _address(base: int, x: int, y: int, z: int, pitch: int, height: int) -> int:
    return base + x + (y + z * height) * pitch


def _fill(width: int, height: int, size: int, value: int, destination: int) -> Dispatch:
    pattern = value.to_bytes(8, "little")[:size]
    return Dispatch("memset", 0, (width * len(pattern), height, 1), pattern, destination)


class DispatchCache:
    """The dispatch that each call describes. Those of its neighbours are made with it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._known: dict[int, Dispatch] = {}

    def _describe(self, kind: int, rows: Array) -> Iterator[Dispatch]:
        read = partial(self._run.calls.values, rows=rows)

        def tuples(*names: str) -> Iterator[tuple[int, ...]]:
            return zip(*map(read, names), strict=True)

        def addresses(side: str) -> Iterator[int]:
            return map(_address, *(read(side + part) for part in _ADDRESS_PARTS))

        if kind == NODE_KIND["kernel"]:
            return map(
                partial(Dispatch, "kernel"), read("kernel"), tuples(*_SHAPE), read("arguments")
            )
        if kind != NODE_KIND["memcpy"]:
            fields = map(read, ("width", "height", "element_size", "value"))
            return map(_fill, *fields, addresses("destination"))
        shapes, sides = (
            tuples("width", "height", "depth"),
            map(addresses, ("destination", "source")),
        )
        return map(partial(Dispatch, "memcpy", 0), shapes, repeat(b""), *sides)

    def __call__(self, row: int) -> Dispatch:
        if row not in self._known:
            first = row - row % _NEIGHBOURS
            kinds = KIND_OF_OPERATION[self._run.calls["operation"][first : first + _NEIGHBOURS]]
            kind = int(kinds[row - first])
            rows = first + np.flatnonzero(kinds == kind)
            self._known |= zip(rows.tolist(), self._describe(kind, rows), strict=True)
        return self._known[row]
