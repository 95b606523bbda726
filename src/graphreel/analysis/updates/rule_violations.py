"""Which rules the paired nodes of some plans break. Many plans cost little more than one."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from graphreel.analysis.updates.node_pairs import NodePairs, NodeParams
from graphreel.analysis.updates.plans import GraphPair, UpdatePlan
from graphreel.analysis.updates.rules import GRAPH_RULES, UpdateRule, violated_rules
from graphreel.format.array_types import Array
from graphreel.format.ragged import offsets_of, spans
from graphreel.model.arrays import differs_from_previous, hash_rows, index_within
from graphreel.model.graph import Graph


class RuleViolation(NamedTuple):
    step: int
    """The first at which the plan meets it."""
    rule: UpdateRule
    level: GraphPair
    positions: list[int]
    pairs: NodePairs
    first: int
    """The place of the first of its nodes in `pairs`."""


def _side(graphs: Sequence[Graph], levels: Array, positions: Array) -> tuple[NodeParams, Array]:
    """The node at each position of each level's graph, and its kind."""
    starts = offsets_of([len(graph) for graph in graphs])
    places, attributes = starts[levels] + positions, {}
    for name in dict.fromkeys(name for graph in graphs for name in graph.attributes):
        having = [number for number, graph in enumerate(graphs) if name in graph.attributes]
        words = np.concatenate([graphs[number].attributes[name] for number in having])
        hashes = np.zeros(starts[-1], np.uint64)
        own = spans(starts[having], np.diff(starts)[having])
        hashes[own] = hash_rows(*words.T) * words.any(axis=1)
        attributes[name] = hashes[places]
    holders = np.concatenate([graph.param_rows for graph in graphs])[places]
    kinds = np.concatenate([graph.kinds for graph in graphs])[places]
    return NodeParams(graphs[0].calls, holders, attributes, graphs[0].run), kinds


class RuleViolations:
    """Of one vendor's plans. `flags` has those of each plan's instantiation."""

    def __init__(self, plans: Sequence[UpdatePlan], flags: Sequence[int]) -> None:
        self._levels = [level for plan in plans for level in plan.levels]
        self.of_plan: list[list[RuleViolation]] = [[] for _ in plans]
        """In the order of their first steps."""
        if not any(plan.steps for plan in plans):
            return
        counts = np.array([len(plan.steps) for plan in plans])
        steps = np.fromiter(
            chain.from_iterable(step for plan in plans for step in plan.steps), np.int64
        )
        levels, old, new = steps.reshape(-1, 3).T
        owners = np.repeat(np.arange(len(plans)), counts)
        levels = levels + offsets_of([len(plan.levels) for plan in plans])[owners]
        # By level, and then by step. The plans stay in their order.
        order = np.argsort(levels, kind="stable")
        self._level, self._position, self._step = (
            levels[order],
            new[order],
            index_within(counts)[order],
        )
        self._starts = offsets_of(counts).tolist()
        self._groups = list(self._pairs(old[order], np.array(flags, np.uint64)[owners]))
        for members, pairs in self._groups:
            for rule, found in violated_rules(GRAPH_RULES[plans[0].vendor], pairs):
                for place, level, positions in self._by_level(members[found]):
                    first = int(found[place])
                    step, plan = int(self._step[members[first]]), owners[members[first]]
                    self.of_plan[plan].append(
                        RuleViolation(step, rule, level, positions, pairs, first)
                    )
        for breaches in self.of_plan:
            breaches.sort(key=lambda breach: breach.step)

    def _pairs(self, old: Array, flags: Array) -> Iterator[tuple[Array, NodePairs]]:
        """Some steps, and their pairs. All of a trace's graphs share their calls, and go at once.

        Each graph that is written out in Python has calls of its own, inner ones too.
        """
        sharing: dict[tuple[int, int], list[int]] = {}
        for number, level in enumerate(self._levels):
            sharing.setdefault((id(level.old.calls), id(level.new.calls)), []).append(number)
        counts = np.bincount(self._level, minlength=len(self._levels))
        starts = offsets_of(counts)
        for numbers in sharing.values():
            members = spans(starts[numbers], counts[numbers])
            levels = np.repeat(np.arange(len(numbers)), counts[numbers])
            olds, news, _, inner, frozen = zip(
                *(self._levels[each] for each in numbers), strict=True
            )
            before, _ = _side(olds, levels, old[members])
            after, kinds = _side(news, levels, self._position[members])
            facts = flags[members], np.array(inner)[levels], np.array(frozen)[levels]
            yield members, NodePairs(before, after, kinds, *facts)

    def _by_level(self, found: Array) -> Iterator[tuple[int, GraphPair, list[int]]]:
        """Some steps, a level at a time: where they begin, the level, and their new positions."""
        levels, positions = self._level[found], self._position[found].tolist()
        for start, stop in pairwise(
            [*np.flatnonzero(differs_from_previous(levels)).tolist(), len(found)]
        ):
            yield start, self._levels[levels[start]], positions[start:stop]

    @cached_property
    def _changes(self) -> Array:
        changes = np.zeros(len(self._step), bool)
        for members, pairs in self._groups:
            changes[members] = ~pairs.frozen & pairs.differ
        return changes

    def applied(self, plan: int, steps: int) -> Iterator[tuple[GraphPair, list[int]]]:
        """The nodes that get other parameters in a plan's first steps, if each is applied."""
        if steps:
            own = slice(*self._starts[plan : plan + 2])
            if len(found := np.flatnonzero(self._changes[own] & (self._step[own] < steps))):
                yield from (each[1:] for each in self._by_level(found + own.start))
