"""A graph's outline, with the marks on its nodes."""

from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from graphreel.analysis.updates.applied_changes import call_sites
from graphreel.format.array_types import Array, Hashes, Indices
from graphreel.model.arrays import hash_rows, list_sums
from graphreel.model.facts import FactColumn, Facts
from graphreel.model.graph import Graph
from graphreel.model.run import Run
from graphreel.tui.layout.outline import Fold, GraphOutline, GraphTree, OutlineRow
from graphreel.tui.marks import Mark, Marks

_MOST_TO_OPEN = 40


@dataclass(frozen=True)
class Drawing:
    run: Run
    outline: GraphOutline
    marks: Marks

    @property
    def tree(self) -> GraphTree:
        return self.outline.tree

    def with_open(self, opened: frozenset[Fold]) -> "Drawing":
        if opened == self.outline.opened:
            return self
        return Drawing(self.run, GraphOutline(self.tree, opened), self.marks)

    def showing(self, slot: int | None) -> "Drawing":
        folds = () if slot is None else self.tree.folds_over(slot)
        return self.with_open(self.outline.opened.union(folds))

    @cached_property
    def important(self) -> list[int]:
        """The slots with a mark that is not minor."""
        return sorted(slot for slot, mark in self.marks.items() if not mark.is_minor)

    @cached_property
    def landmarks(self) -> list[int]:
        """Where the keys for next and previous stop."""
        nodes = self.tree.ordered(self.tree.graph)
        starts = (int(nodes.order[repeat.start]) for repeat in nodes.repeats)
        return self.important or sorted({*self.marks, *starts})

    @cached_property
    def _weights(self) -> Array:
        weights = np.zeros(len(self.tree.node_ids), np.int8)
        weights[list(self.marks)], weights[self.important] = 1, 2
        return weights

    def hidden(self, outline_row: OutlineRow) -> Indices:
        """The positions that a folded row stands for."""
        repeat = outline_row.repeat
        assert repeat
        return outline_row.level.nodes.order[repeat.first_hidden : repeat.stop]

    def mark_at(self, outline_row: OutlineRow) -> Mark | None:
        """A node's, or for a folded row the most important that it hides."""
        if not outline_row.repeat:
            return self.marks.get(outline_row.slot)
        slots = outline_row.graph.first_slot + self.hidden(outline_row)
        return self.marks.get(int(slots[self._weights[slots].argmax()]))


def _module_paths(run: Run, graph: Graph) -> FactColumn:
    return run.derived(Facts).groups(run.nodes.first_param_row[graph.node_ids])


def has_modules(run: Run, graph: Graph) -> bool:
    indices = np.concatenate([_module_paths(run, part).indices for part in graph.walk()])
    return bool(np.any(indices != indices[:1]))


def draw(
    run: Run,
    graph: Graph,
    marks: Marks,
    opened: frozenset[Fold] | None = None,
    by_marks: bool = False,
    by_module: bool = True,
) -> Drawing:
    """Nodes fold into those of the same kernel and line, and `by_marks`, with the same mark.

    With `by_module`, a graph whose nodes come from several modules folds into those instead.
    """
    signs = np.zeros(sum(map(len, graph.walk())), np.int64)
    if by_marks:
        signs[list(marks)] = [hash(mark) for mark in marks.values()]

    def keys(part: Graph) -> Hashes:
        own = signs[part.first_slot : part.first_slot + len(part)]
        edges = list_sums(hash_rows(part.edge_data), part.dependencies.offsets)
        sites = run.derived(call_sites)[part.param_rows]
        found = hash_rows(part.kinds, part.values("kernel"), sites, part.enabled, edges, own)
        for position, bodies in part.bodies.items():
            inner = [(keys(body).tobytes(), body.dependencies.items.tobytes()) for body in bodies]
            found[position] ^= np.uint64(abs(hash(tuple(inner))))
        return found

    paths = partial(_module_paths, run) if by_module and has_modules(run, graph) else None
    tree = GraphTree(graph, keys, paths)
    if opened is None:
        opened = tree.inner_folds() if len(signs) <= _MOST_TO_OPEN else frozenset()
        inner = [slot for slot, mark in marks.items() if slot >= len(graph) and not mark.is_minor]
        opened = opened.union(tree.main_modules(), *map(tree.folds_over, inner[:_MOST_TO_OPEN]))
    return Drawing(run, GraphOutline(tree, opened), marks)
