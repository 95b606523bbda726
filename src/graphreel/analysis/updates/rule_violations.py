"""Tests the planned pairs of nodes against a release's rules, and so decides each verdict.

This is the one place where the verdict on an offered graph is decided. `predict` puts it into
words, and `predict_batch` into columns. They differ only in how they look up parameters.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from graphreel.analysis.updates.node_pairs import NodePairs, NodeParams
from graphreel.analysis.updates.plans import Around, GraphPair, Handling, PlanStop, UpdatePlan
from graphreel.analysis.updates.rules import (
    UpdateRule,
    keeps_old_params,
    violated_rules,
    whole_graph_rules,
)
from graphreel.analysis.updates.verdict import UpdateResult
from graphreel.format.array_types import Array, Indices, Mask
from graphreel.format.ragged import Ragged, offsets_of
from graphreel.model.arrays import NEVER, NONE, check_node_limit, factorize, pack_pair, take_or
from graphreel.model.graph import Graph
from graphreel.spec.releases import ReleaseRules, Update

_WITHOUT_ANSWER = (UpdateResult.CRASH, UpdateResult.UNSUPPORTED)


class PairSteps(NamedTuple):
    """The pairs of nodes to test: update after update, each in the order of the visits."""

    update: Indices
    graph_pair: Indices
    old: Indices
    new: Indices
    """Positions in the two graphs of `graph_pair`."""


ParamLookup = Callable[
    [Sequence[GraphPair], PairSteps], Iterator[tuple[Indices, NodeParams, NodeParams]]
]
"""Gives the old and new nodes of all steps, in one or more parts."""


class RuleViolation(NamedTuple):
    rule: UpdateRule
    steps: Indices
    pairs: NodePairs
    """Beside `steps`."""


class Outcome(NamedTuple):
    """What the runtime answers. The nodes that it names are positions in `graph`."""

    result: UpdateResult
    graph: Graph | None = None
    node: int | None = None
    from_node: int | None = None
    around: Around = ()


def _outcome(plan: UpdatePlan, stop: PlanStop | None) -> Outcome:
    if stop is None:
        return Outcome(UpdateResult.SUCCESS)
    result, compares = stop.result, Update.COMPARES_CHILDREN in plan.rules.update
    if plan.of_child and result not in (*_WITHOUT_ANSWER, UpdateResult.UNKNOWN):
        # A per-node update has only a return code.
        failure = UpdateResult.GRAPH_EXEC_UPDATE_FAILURE if compares else UpdateResult.INVALID_VALUE
        return Outcome(failure)
    if result in _WITHOUT_ANSWER or plan.of_child:
        return Outcome(result)
    if stop.graphs.around and not compares:
        return Outcome(result, *stop.graphs.around[0])
    if stop.node is None:
        return Outcome(result)
    return Outcome(result, stop.graphs.new, stop.node, stop.from_node, stop.graphs.around)


class RuleViolations:
    """Of some updates under one release's rules. Several updates can follow one plan."""

    def __init__(
        self,
        rules: ReleaseRules,
        plans: Sequence[UpdatePlan],
        plan_of_update: Indices,
        flags: Array,
        look_up: ParamLookup,
        kinds: Collection[int] | None = None,
    ) -> None:
        """`flags` has each update's instantiation flags. With `kinds`, only those are tested."""
        self._rules, self._plans, self._plan_of_update = rules, plans, plan_of_update
        self.graph_pairs = [each for plan in plans for each in plan.graph_pairs]
        self._handling = np.array([each.handling for each in self.graph_pairs], np.int8)
        self.steps, self._planned_step, step_kinds = self._list_steps(kinds)
        inner = np.array([each.inner for each in self.graph_pairs], bool)
        self._parts: list[tuple[Indices, NodePairs]] = []
        for steps, old, new in look_up(self.graph_pairs, self.steps) if len(step_kinds) else ():
            graph_pair, own_flags = self.steps.graph_pair[steps], flags[self.steps.update[steps]]
            columns = step_kinds[steps], own_flags, inner[graph_pair], self._handling[graph_pair]
            self._parts.append((steps, NodePairs(old, new, *columns)))
        self.violations = [
            RuleViolation(rule, steps[found], pairs.take(found))
            for steps, pairs in self._parts
            for rule, found in violated_rules(whole_graph_rules(rules), pairs)
        ]
        self._refused_step, refusal = self._first_refusals()
        self.outcomes, self.outcome_of_update = self._outcomes(refusal)

    def _list_steps(self, kinds: Collection[int] | None) -> tuple[PairSteps, Indices, Array]:
        """The steps of every update. Also which step of all plans each is, and its kind."""
        plans = self._plans
        numbers = chain.from_iterable(step for plan in plans for step in plan.steps)
        graph_pair, old, new = np.fromiter(numbers, np.int32).reshape(-1, 3).T
        plan = np.repeat(np.arange(len(plans)), [len(each.steps) for each in plans])
        graph_pair = graph_pair + offsets_of([len(each.graph_pairs) for each in plans])[plan]
        lists = [each.new.kinds for each in self.graph_pairs]
        starts = offsets_of([len(each) for each in lists])
        kind = np.concatenate([*lists, np.zeros(0, np.int8)])[starts[graph_pair] + new]
        tested = np.arange(len(plan))
        if kinds is not None:
            unusual = self._handling[graph_pair] != Handling.APPLIED
            tested = np.flatnonzero(np.isin(kind, list(kinds)) | unusual)
        counts = np.bincount(plan[tested], minlength=len(plans))
        check_node_limit(counts[self._plan_of_update])
        of_update = Ragged.from_lengths(counts, tested).take(self._plan_of_update)
        step = of_update.items
        return PairSteps(of_update.owners, graph_pair[step], old[step], new[step]), step, kind[step]

    def _first_refusals(self) -> tuple[Indices, Indices]:
        """For each update, the first step that a rule refuses, or NEVER, and the violation."""
        first = np.full(len(self._plan_of_update), NEVER)
        refusal = np.full(len(first), NONE)
        for index, (rule, steps, _) in enumerate(self.violations):
            if rule.result != UpdateResult.SUCCESS:
                earlier = np.sort(steps[steps < first[self.steps.update[steps]]])[::-1]
                updates = self.steps.update[earlier]
                first[updates], refusal[updates] = earlier, index
        return first, refusal

    def _outcomes(self, refusal: Indices) -> tuple[list[Outcome], Indices]:
        """The distinct outcomes, and which of them each update has."""
        step = take_or(self._planned_step, np.where(refusal == NONE, NONE, self._refused_step))
        keys = np.where(refusal == NONE, ~self._plan_of_update, pack_pair(refusal, step))
        examples, outcome_of_update = factorize(keys)
        outcomes = []
        for update in examples.tolist():
            plan = self._plans[self._plan_of_update[update]]
            stop = plan.stop
            if refusal[update] != NONE:
                at, rule = self._refused_step[update], self.violations[refusal[update]].rule
                graphs = self.graph_pairs[self.steps.graph_pair[at]]
                stop = PlanStop(rule.result, graphs, int(self.steps.new[at]))
            outcomes.append(_outcome(plan, stop))
        return outcomes, outcome_of_update

    def was_visited(self, steps: Indices) -> Mask:
        """Whether the runtime got past each step."""
        return np.asarray(steps < self._refused_step[self.steps.update[steps]])

    def applied_before_refusal(self) -> Indices:
        """The steps that give a node other parameters, although their update is refused."""
        found = [np.zeros(0, np.int64)]
        if Update.KEEPS_PART_OF_REFUSAL in self._rules.update:
            harmless = (UpdateResult.SUCCESS, *_WITHOUT_ANSWER)
            refuses = np.array([each.result not in harmless for each in self.outcomes], bool)
            refused = refuses[self.outcome_of_update]
            for steps, pairs in self._parts:
                visited = refused[self.steps.update[steps]] & self.was_visited(steps)
                if len(indices := np.flatnonzero(visited)):
                    some = pairs.take(indices)
                    found.append(steps[indices[some.differ & ~keeps_old_params(self._rules, some)]])
        return np.concatenate(found)
