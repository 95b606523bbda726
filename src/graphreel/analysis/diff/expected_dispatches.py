"""What a launch should dispatch: the nodes of the last graph that its executable accepted."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import CallRows
from graphreel.format.replayed import Dispatch
from graphreel.model.graph import Graph
from graphreel.model.nodes import KIND_OF_OPERATION
from graphreel.model.run import Run
from graphreel.spec.enums import NODE_KIND
from graphreel.spec.fields import LAUNCH_SHAPE
from graphreel.spec.releases import Update

_DISPATCHED = {NODE_KIND[kind]: kind for kind in ("kernel", "memcpy", "memset")}
_SHAPE = (*LAUNCH_SHAPE, "shared_bytes")
_ADDRESS_PARTS = "", "_x", "_y", "_z", "_pitch", "_height"
_BATCH = 4096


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
        current = run.executable(executable, row)
        versions = run.exec_versions
        if Update.PAIRS_FROM_SINKS in run.rules.update or not len(run.executables.accepted):
            return cls(current)
        # HIP accepts a graph with other edges, and those are the ones that the program asked for.
        if (version := int(versions.current(executable, row))) < 0:
            return cls(current)
        since = slice(version + 1, int(np.searchsorted(versions.row, row)))
        of_children = (versions.executable[since] == executable) & versions.accepted[since]
        children = version + 1 + np.flatnonzero(of_children)
        if versions.is_instantiation[version] and not len(children):
            return cls(current)

        def offered(version: int) -> Graph:
            return run.graph(int(versions.graph[version]), int(versions.row[version]))

        accepted = offered(version)
        position_of = {node: position for position, node in enumerate(accepted.node_ids.tolist())}
        latest = dict(zip(versions.child_slot[children].tolist(), children.tolist(), strict=True))
        bodies = {
            position_of[current.node_ids[slot]]: (offered(child),)
            for slot, child in latest.items()
            if 0 <= slot < len(current) and current.node_ids[slot] in position_of
        }
        accepted = replace(accepted, bodies={**accepted.bodies, **bodies})
        states = {
            node: state
            for graph in current.walk()
            for node, *state in zip(
                graph.node_ids.tolist(), graph.param_rows, graph.enabled, strict=True
            )
        }

        def updated(graph: Graph) -> Graph:
            own = zip(graph.node_ids.tolist(), graph.param_rows, strict=True)
            both = np.array([states.get(node, (param_row, 1)) for node, param_row in own], np.int64)
            param_rows, enabled = both.reshape(-1, 2).T
            bodies = {
                position: tuple(map(updated, each)) for position, each in graph.bodies.items()
            }
            return replace(graph, param_rows=param_rows, enabled=enabled != 0, bodies=bodies)

        return cls(updated(accepted))

    def work(self) -> list[ExpectedNode]:
        def of(graph: Graph, optional: bool) -> Iterator[ExpectedNode]:
            columns = graph.kinds, graph.node_ids, graph.param_rows, graph.enabled
            for kind, node, param_row, enabled in zip(
                *(each.tolist() for each in columns), strict=True
            ):
                if enabled and kind in _DISPATCHED:
                    yield ExpectedNode(node, param_row, optional)
            for position, bodies in graph.bodies.items():
                for body in bodies:
                    yield from of(body, optional or graph.kind(position) == "conditional")

        return list(of(self.graph, False))

    def dependencies(self, counts: Callable[[int], bool]) -> list[tuple[int, int]]:
        """The edges between the nodes that `counts` accepts, leading through all other nodes."""
        pairs: list[tuple[int, int]] = []

        def visit(graph: Graph, before_all: frozenset[int]) -> frozenset[int]:
            lists, nodes = graph.dependency_lists, graph.node_ids.tolist()
            # An edge with data of its own may let its node start early.
            early = set(graph.dependencies.owners[graph.edge_data != 0].tolist())
            done: dict[int, frozenset[int]] = {}
            for position in graph.topological_order:
                own = [] if position in early else lists[position]
                if len(own) == 1:
                    before = done[own[0]]
                else:
                    before = frozenset().union(*(done[each] for each in own)) if own else before_all
                if counts(nodes[position]):
                    pairs.extend((each, nodes[position]) for each in before)
                    before = frozenset([nodes[position]])
                elif graph.bodies.get(position) and graph.kind(position) == "child":
                    before = visit(graph.bodies[position][0], before) or before
                done[position] = before
            inner = set(graph.dependencies.items.tolist())
            return frozenset().union(
                *(each for position, each in done.items() if position not in inner)
            )

        visit(self.graph, frozenset())
        return pairs


def _address(base: int, x: int, y: int, z: int, pitch: int, height: int) -> int:
    return base + x + (y + z * height) * pitch


def _fill(width: int, height: int, size: int, value: int, destination: int) -> Dispatch:
    pattern = value.to_bytes(8, "little")[:size]
    return Dispatch("memset", 0, (width * len(pattern), height, 1), pattern, destination)


class DispatchCache:
    """The dispatch that each call describes. They are built in batches."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._known: dict[int, Dispatch] = {}

    def _describe(self, kind: int, rows: CallRows) -> Iterator[Dispatch]:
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
            first = row - row % _BATCH
            kinds = KIND_OF_OPERATION[self._run.calls["operation"][first : first + _BATCH]]
            kind = int(kinds[row - first])
            rows = first + np.flatnonzero(kinds == kind)
            self._known |= zip(rows.tolist(), self._describe(kind, rows), strict=True)
        return self._known[row]
