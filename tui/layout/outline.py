"""A graph as a list of rows, with its modules or repeats folded and its inner graphs opened.

A node is known by its *slot*: its position in the outermost graph's `walk`.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import Hashes, NodeIds
from graphreel.format.ragged import Ragged
from graphreel.model.fact_column import FactColumn
from graphreel.model.graph import Graph
from graphreel.tui.layout.lanes import Lanes, drawing_order
from graphreel.tui.layout.modules import module_folds, open_at_first
from graphreel.tui.layout.repeats import Repeat, find_repeats

SMALLEST_TO_FOLD = 13
_SMALLEST_TO_SEARCH_IN_MODULE = 40

Fold = tuple[int, ...]
"""Names what can be opened: a node by its slot, or a repeat by its graph, start and period."""


class OrderedNodes:
    """One graph's nodes in drawing order. A *rank* is an index in that order."""

    def __init__(self, graph: Graph, keys: Hashes, paths: FactColumn | None = None) -> None:
        self.graph, self.order = graph, drawing_order(graph.dependencies)
        self.rank = np.argsort(self.order)
        listed = graph.dependencies.take(self.order)
        self.dependencies = Ragged(listed.offsets, self.rank[listed.items])
        self._keys = keys[self.order]
        self.repeats: list[Repeat] = []
        if len(graph) >= SMALLEST_TO_FOLD and paths:
            in_order = FactColumn(paths.labels, paths.indices[self.order])
            self.repeats = module_folds(in_order, self._repeats_in)
        elif len(graph) >= SMALLEST_TO_FOLD:
            self.repeats = find_repeats(self._keys, self.dependencies)

    def _repeats_in(self, start: int, stop: int) -> list[Repeat]:
        if stop - start < _SMALLEST_TO_SEARCH_IN_MODULE:
            return []
        found = find_repeats(self._keys[start:stop], self.dependencies.take(np.arange(start, stop)))
        return [each.shifted(start) for each in found]

    def fold(self, repeat: Repeat) -> Fold:
        return self.graph.first_slot, repeat.start, repeat.period

    def around(self, rank: int) -> list[Repeat]:
        """The repeats that hold a rank, outermost first."""
        found: list[Repeat] = []
        repeats: Sequence[Repeat] = self.repeats
        while index := bisect_right(repeats, rank, key=lambda each: each.start):
            if rank >= repeats[index - 1].stop:
                break
            found.append(repeats[index - 1])
            repeats = found[-1].inner
        return found


class OutlineLevel:
    """One graph's rows. A closed repeat has its first round, and one row for all the others."""

    def __init__(self, nodes: OrderedNodes, opened: frozenset[Fold]) -> None:
        self.nodes, self.graph = nodes, nodes.graph
        begins, closed = np.ones(len(nodes.graph), bool), {}
        repeats = list(nodes.repeats)
        for repeat in repeats:
            is_closed = nodes.fold(repeat) not in opened
            if is_closed:
                begins[repeat.first_hidden + 1 : repeat.stop] = False
                closed[repeat.first_hidden] = repeat
            if not (is_closed and repeat.module):
                repeats += repeat.inner
        self.starts = np.flatnonzero(begins)
        """Each row's first rank."""
        self.row_of = np.cumsum(begins) - 1
        self.closed = {int(self.row_of[rank]): repeat for rank, repeat in closed.items()}
        sources, targets = nodes.dependencies.items, nodes.dependencies.owners
        self.lanes = Lanes(len(self.starts), self.row_of[sources], self.row_of[targets])

    def position(self, row: int) -> int:
        return int(self.nodes.order[self.starts[row]])


class OutlineRow(NamedTuple):
    """One row of an outline: a node, the nodes of a closed fold, or the title of an inner graph."""

    level: OutlineLevel
    row: int
    """In its level; -1 for a title."""
    outer: tuple["OutlineRow", ...] = ()
    """The nodes around it, outermost first."""

    @property
    def repeat(self) -> Repeat | None:
        return self.level.closed.get(self.row)

    @property
    def graph(self) -> Graph:
        return self.level.graph

    @property
    def position(self) -> int:
        return self.level.position(self.row)

    @property
    def slot(self) -> int:
        return self.outer[-1].slot if self.row < 0 else self.level.graph.first_slot + self.position


@dataclass(frozen=True, eq=False)
class GraphTree:
    """A graph and those inside it. Nodes with equal keys may fold into each other."""

    graph: Graph
    keys: Callable[[Graph], Hashes] = attrgetter("kinds")
    paths: Callable[[Graph], FactColumn] | None = None
    """Each node's module, if the graph is to fold by module."""

    @cached_property
    def _parts(self) -> list[Graph]:
        return [graph for graph in self.graph.walk() if len(graph)]

    @cached_property
    def _parent_slots(self) -> dict[int, int]:
        parts = ((graph, *held) for graph in self._parts for held in graph.bodies.items())
        return {id(body): graph.first_slot + at for graph, at, bodies in parts for body in bodies}

    @cached_property
    def _ordered(self) -> dict[int, OrderedNodes]:
        return {}

    @cached_property
    def node_ids(self) -> NodeIds:
        """Each slot's node."""
        return np.concatenate([np.zeros(0, np.int64), *(graph.node_ids for graph in self._parts)])

    def ordered(self, graph: Graph) -> OrderedNodes:
        if id(graph) not in self._ordered:
            self._ordered[id(graph)] = OrderedNodes(
                graph, self.keys(graph), self.paths(graph) if self.paths else None
            )
        return self._ordered[id(graph)]

    def slot_of(self, node: int) -> int | None:
        return next(iter(np.flatnonzero(self.node_ids == node).tolist()), None)

    def locate(self, slot: int) -> tuple[Graph, int]:
        graph = self._parts[bisect_right(self._parts, slot, key=lambda each: each.first_slot) - 1]
        return graph, slot - graph.first_slot

    def parent_slot(self, slot: int) -> int | None:
        """The child or conditional node around a node."""
        return self._parent_slots.get(id(self.locate(slot)[0]))

    def folds_over(self, slot: int) -> Iterator[Fold]:
        """What must be open for a node to have a row of its own."""
        graph, position = self.locate(slot)
        nodes = self.ordered(graph)
        for repeat in nodes.around(rank := int(nodes.rank[position])):
            if rank >= repeat.first_hidden:
                yield nodes.fold(repeat)
        if (parent := self.parent_slot(slot)) is not None:
            yield (parent,)
            yield from self.folds_over(parent)

    def inner_folds(self) -> frozenset[Fold]:
        return frozenset((slot,) for slot in self._parent_slots.values())

    def main_modules(self) -> frozenset[Fold]:
        nodes = self.ordered(self.graph)
        return frozenset(map(nodes.fold, open_at_first(nodes.repeats, len(self.graph))))

    def all_folds(self) -> frozenset[Fold]:
        folds = set(self.inner_folds())
        for nodes in map(self.ordered, self._parts):
            repeats = list(nodes.repeats)
            for repeat in repeats:
                repeats += repeat.inner
                folds.add(nodes.fold(repeat))
        return frozenset(folds)


class GraphOutline:
    def __init__(self, tree: GraphTree, opened: frozenset[Fold] = frozenset()) -> None:
        self.tree, self.opened = tree, opened
        self._firsts: list[OutlineRow] = []
        self._starts = [0]
        self._pieces: dict[int, list[int]] = {}
        self.width = 0
        """The most lanes on any row."""
        self._add(tree.graph, (), 0)

    def _add(self, graph: Graph, outer: tuple[OutlineRow, ...], indent: int) -> None:
        level, done = OutlineLevel(self.tree.ordered(graph), self.opened), -1 if outer else 0
        self.width = max(self.width, indent + level.lanes.width)

        def add_rows(stop: int) -> int:
            self._pieces.setdefault(id(graph), []).append(len(self._firsts))
            self._firsts.append(OutlineRow(level, done, outer))
            self._starts.append(self._starts[-1] + stop - done)
            return stop

        parents = (at for at in graph.bodies if (graph.first_slot + at,) in self.opened)
        for row in sorted({int(level.row_of[level.nodes.rank[at]]) for at in parents}):
            if row not in level.closed:
                done = add_rows(row + 1)
                for body in graph.bodies[level.position(row)]:
                    self._add(
                        body, (*outer, OutlineRow(level, row, outer)), indent + level.lanes.width
                    )
        if done < len(level.starts):
            add_rows(len(level.starts))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> OutlineRow:
        piece = bisect_right(self._starts, index) - 1
        first = self._firsts[piece]
        return first._replace(row=first.row + index - self._starts[piece])

    def index_of(self, slot: int) -> int:
        """The row that shows a node, or else the one that hides it."""
        graph, position = self.tree.locate(slot)
        if not (pieces := self._pieces.get(id(graph))):
            return self.index_of(self.tree.parent_slot(slot) or 0)
        level = self._firsts[pieces[0]].level
        row = int(level.row_of[level.nodes.rank[position]])
        piece = pieces[bisect_right(pieces, row, key=lambda each: self._firsts[each].row) - 1]
        return self._starts[piece] + row - self._firsts[piece].row
