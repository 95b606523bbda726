"""Matches two graphs by their structure, as a person would, whatever a runtime makes of them."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from graphreel.analysis.updates.wording import node_location
from graphreel.model.graph import Graph

_ROUNDS_OF_CONTEXT = 2
Labels = tuple[Sequence[Hashable], Sequence[Hashable]]


@dataclass(frozen=True)
class EdgeChange:
    kind: Literal["added", "removed", "data"]
    source: int
    target: int
    """Positions in the old graph if the edge was removed, else in the new."""
    implied: bool = False
    """It follows from a node's being added or removed."""
    old_data: int = 0
    new_data: int = 0


@dataclass(frozen=True)
class Matching:
    """Nodes are positions. They are in the new graph, except in `removed` and `new_of`'s index."""

    old: Graph
    new: Graph
    new_of: list[int | None]
    old_of: list[int | None]
    added: list[int]
    removed: list[int]
    retyped: list[int]
    """Nodes that stand where a node of another kind stood."""
    edges: list[EdgeChange]
    reordered: list[int]
    """Nodes that list the same dependencies in another order."""
    early: list[int]
    """Nodes that were created before one that they used to follow."""
    bodies: dict[int, tuple["Matching", ...]]

    @property
    def same_structure(self) -> bool:
        """Whether the graphs are equal but for parameters and for the order of things."""
        inner = (body.same_structure for bodies in self.bodies.values() for body in bodies)
        return not (self.added or self.removed or self.retyped or self.edges) and all(inner)


def _labels(graph: Graph) -> list[tuple[int, str, str]]:
    """Each node's kind, kernel and line."""
    if graph.run is None:
        kernels = map(str, graph.values("kernel").tolist())
        return list(zip(graph.kinds.tolist(), kernels, [""] * len(graph), strict=True))
    kernels_of, stacks = graph.run.trace.definitions.kernels, graph.values("stack").tolist()
    examples = {stack: position for position, stack in enumerate(stacks)}
    locations = {stack: node_location(graph, position) for stack, position in examples.items()}
    nodes = zip(graph.kinds.tolist(), graph.values("kernel").tolist(), stacks, strict=True)
    return [(kind, kernels_of[kernel].name, locations[stack]) for kind, kernel, stack in nodes]


def _dependents(graph: Graph) -> list[list[int]]:
    lists: list[list[int]] = [[] for _ in range(len(graph))]
    for target, sources in enumerate(graph.dependency_lists):
        for source in sources:
            lists[source].append(target)
    return lists


class _Matcher:
    """One attempt. Each method pairs some of the nodes that have no match yet."""

    def __init__(self, old: Graph, new: Graph) -> None:
        self.old, self.new = old, new
        self.new_of: list[int | None] = [None] * len(old)
        self.old_of: list[int | None] = [None] * len(new)
        self._old_dependents, self._new_dependents = _dependents(old), _dependents(new)

    def _join(self, was: int, now: int) -> None:
        self.new_of[was], self.old_of[now] = now, was

    def _free(self) -> tuple[list[int], list[int]]:
        old = [position for position, match in enumerate(self.new_of) if match is None]
        return old, [position for position, match in enumerate(self.old_of) if match is None]

    def _by_key(
        self, old_key: Callable[[int], Hashable], new_key: Callable[[int], Hashable]
    ) -> None:
        old, new = self._free()
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for was in old:
            waiting[old_key(was)].append(was)
        for now in (
            [each for each in self.new.topological_order if self.old_of[each] is None]
            if old and new
            else ()
        ):
            if (key := new_key(now)) is not None and (candidates := waiting.get(key)):
                self._join(candidates.popleft(), now)

    def by_sequence(self, labels: Labels) -> None:
        """Aligns the two orders of creation."""
        old, new = self._free()
        numbers: dict[Hashable, int] = {}
        before = [numbers.setdefault(labels[0][position], len(numbers)) for position in old]
        after = [numbers.setdefault(labels[1][position], len(numbers)) for position in new]
        if set(before).isdisjoint(after):
            return
        from rapidfuzz.distance import Levenshtein  # slow to import, and most runs never get here

        for start, other, size in Levenshtein.editops(
            before, after, score_hint=32
        ).as_matching_blocks():
            for step in range(size):
                self._join(old[start + step], new[other + step])

    def by_label(self, labels: Labels) -> None:
        self._by_key(labels[0].__getitem__, labels[1].__getitem__)

    def by_dependencies(self, labels: Labels) -> None:
        """From the roots on, nodes with one label whose dependencies are matched."""
        old, new = self.old.dependency_lists, self.new.dependency_lists
        self._by_key(
            lambda was: (labels[0][was], frozenset(old[was])),
            lambda now: (labels[1][now], frozenset(self.old_of[each] for each in new[now])),
        )

    def by_dependents(self, labels: Labels) -> None:
        """Nodes with one label, or none, that the same paired nodes depend on."""

        def old_key(was: int) -> Hashable:
            return labels[0][was], frozenset(self._old_dependents[was])

        def new_key(now: int) -> Hashable:
            dependents = frozenset(self.old_of[each] for each in self._new_dependents[now])
            return (labels[1][now], dependents) if dependents else None

        self._by_key(old_key, new_key)

    def by_surroundings(self) -> None:
        """Nodes of any kind that have the same dependencies and paired dependents."""
        paired = [match is not None for match in self.new_of]

        def new_key(now: int) -> Hashable:
            before = frozenset(self.old_of[each] for each in self.new.dependency_lists[now])
            after = (self.old_of[each] for each in self._new_dependents[now])
            return before, frozenset(each for each in after if each is not None and paired[each])

        def old_key(was: int) -> Hashable:
            after = (each for each in self._old_dependents[was] if paired[each])
            return frozenset(self.old.dependency_lists[was]), frozenset(after)

        self._by_key(old_key, new_key)

    def with_context(self, labels: Labels) -> Labels:
        """Labels that also tell where in its graph a node lies."""

        def extend(graph: Graph, own: Sequence[Hashable], dependents: list[list[int]]) -> list[int]:
            hashes = [hash(label) for label in own]
            sweeps = (
                (graph.topological_order[::-1], dependents),
                (graph.topological_order, graph.dependency_lists),
            )
            for order, neighbours in sweeps * _ROUNDS_OF_CONTEXT:
                for position in order:
                    beside = sorted(hashes[each] for each in neighbours[position])
                    hashes[position] = hash((hashes[position], *beside))
            return hashes

        return extend(self.old, labels[0], self._old_dependents), extend(
            self.new, labels[1], self._new_dependents
        )


def _edges(graph: Graph) -> dict[tuple[int, int], int]:
    ends = zip(graph.dependencies.items.tolist(), graph.dependencies.owners.tolist(), strict=True)
    return dict(zip(ends, graph.edge_data.tolist(), strict=True))


def _bridges(graph: Graph, matches: list[int | None]) -> Callable[[int], set[int]]:
    """For a node, those that lead to it through nodes without a match."""

    @lru_cache(maxsize=1)
    def sources(target: int) -> set[int]:
        waiting = [each for each in graph.dependency_lists[target] if matches[each] is None]
        seen = set(waiting)
        for position in waiting:
            fresh = [each for each in graph.dependency_lists[position] if each not in seen]
            seen.update(fresh)
            waiting += [each for each in fresh if matches[each] is None]
        return seen

    return sources


def _edge_changes(matcher: _Matcher) -> Iterator[EdgeChange]:
    old, new = _edges(matcher.old), _edges(matcher.new)
    old_bridges = _bridges(matcher.old, matcher.new_of)
    new_bridges = _bridges(matcher.new, matcher.old_of)
    for (source, target), data in new.items():
        first, second = matcher.old_of[source], matcher.old_of[target]
        if first is None or second is None:
            yield EdgeChange("added", source, target, True, new_data=data)
        elif (first, second) not in old:
            implied = first in old_bridges(second)
            yield EdgeChange("added", source, target, implied, new_data=data)
        elif old[first, second] != data:
            yield EdgeChange("data", source, target, False, old[first, second], data)
    for (source, target), data in old.items():
        first, second = matcher.new_of[source], matcher.new_of[target]
        if first is None or second is None:
            yield EdgeChange("removed", source, target, True, data)
        elif (first, second) not in new:
            implied = first in new_bridges(second)
            yield EdgeChange("removed", source, target, implied, data)


def _result(matcher: _Matcher) -> Matching:
    old, new, old_of = matcher.old, matcher.new, matcher.old_of
    pairs = [(was, now) for now, was in enumerate(old_of) if was is not None]
    before, after = np.array(pairs, np.int64).reshape(-1, 2).T
    reordered = []
    for was, now in pairs:
        if len(had := old.dependency_lists[was]) > 1:
            has = [old_of[each] for each in new.dependency_lists[now]]
            if has != had and set(has) == set(had):
                reordered.append(now)
    return Matching(
        old,
        new,
        matcher.new_of,
        old_of,
        added=[position for position, match in enumerate(old_of) if match is None],
        removed=[position for position, match in enumerate(matcher.new_of) if match is None],
        retyped=after[old.kinds[before] != new.kinds[after]].tolist(),
        edges=list(_edge_changes(matcher)),
        reordered=reordered,
        early=after[before > np.minimum.accumulate(before[::-1])[::-1]].tolist(),
        bodies={},
    )


def _attempts(old: Graph, new: Graph, levels: list[Labels]) -> Iterator[_Matcher]:
    """Most programs create their nodes in the same order each time. Others keep only the edges."""
    matcher = _Matcher(old, new)
    for labels in levels[:2]:
        matcher.by_sequence(labels)
        matcher.by_dependencies(labels)
    yield matcher
    matcher = _Matcher(old, new)
    matcher.by_dependencies(matcher.with_context(levels[1]))
    matcher.by_dependencies(levels[1])
    matcher.by_dependents(levels[1])
    yield matcher
    if len(old) == len(new):
        matcher = _Matcher(old, new)
        matcher.by_sequence((range(len(old)), range(len(new))))
        yield matcher


def _cost(matching: Matching, labels: Labels) -> tuple[int, int]:
    """How much there is to tell. A node in a new role costs more than a moved edge."""
    pairs = ((was, now) for now, was in enumerate(matching.old_of) if was is not None)
    relabelled = sum(labels[0][was] != labels[1][now] for was, now in pairs)
    edges = sum(not edge.implied for edge in matching.edges)
    told = 2 * (len(matching.added) + len(matching.removed) + relabelled) + edges
    return told, len(matching.reordered) + len(matching.early)


def match_graphs(old: Graph, new: Graph) -> Matching:
    """The graphs can come from two traces: kernels and source files are compared by name."""
    full = _labels(old), _labels(new)
    levels: list[Labels] = [
        ([label[:size] for label in full[0]], [label[:size] for label in full[1]])
        for size in (3, 2, 1)
    ]
    results = []
    for matcher in _attempts(old, new, levels):
        matcher.by_surroundings()
        matcher.by_label(levels[1])
        matcher.by_dependencies(levels[2])
        matching = _result(matcher)
        results.append((_cost(matching, levels[1]), matching))
        # Nothing can be shorter than the nodes that one graph has more of.
        if results[-1][0] == (2 * abs(len(old) - len(new)), 0):
            break
    best = min(results, key=lambda each: each[0])[1]
    for now, bodies in new.bodies.items():
        if (was := best.old_of[now]) is not None and was in old.bodies:
            best.bodies[now] = tuple(map(match_graphs, old.bodies[was], bodies))
    return best
