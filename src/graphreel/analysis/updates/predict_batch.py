"""One release's predicted verdict on every update of a trace, as arrays."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from zlib import crc32

import numpy as np

from graphreel.analysis.updates.node_pairs import NodePairs, NodeParams
from graphreel.analysis.updates.node_updates import node_rule_violations
from graphreel.analysis.updates.plans import GraphPair, PlanStop, UpdatePlan, plan_update
from graphreel.analysis.updates.rule_violations import Outcome, PairSteps, RuleViolations
from graphreel.analysis.updates.rules import whole_graph_rules
from graphreel.analysis.updates.update_inputs import UpdateInputs
from graphreel.analysis.updates.verdict import RESULTS, UpdateResult
from graphreel.format.array_types import Array, Hashes, Indices
from graphreel.model.arrays import NONE, factorize, hash_rows
from graphreel.model.run import Run
from graphreel.spec import Vendor
from graphreel.spec.enums import NODE_KIND
from graphreel.spec.releases import ReleaseRules, Update


def _violation_hashes(name: str, pairs: NodePairs | None, shown: str, nodes: Array) -> Hashes:
    """A hash of what a message says about each violation of a rule."""
    changes = []
    if pairs:
        changes = [hash_rows(pairs.old[f], pairs.new[f]) * pairs.changed(f) for f in shown.split()]
    return hash_rows(crc32(name.encode()), nodes, *changes)


def _outcome_columns(outcome: Outcome) -> tuple[int, int, int]:
    """The result, and the two named nodes as positions that count through inner graphs."""
    node, from_node = (
        NONE if outcome.graph is None or position is None else outcome.graph.first_slot + position
        for position in (outcome.node, outcome.from_node)
    )
    return RESULTS.index(outcome.result), node, from_node


def _slots(graph_pairs: Sequence[GraphPair], steps: PairSteps) -> tuple[Indices, Indices]:
    """Each step's old and new node, as positions that count through inner graphs."""
    firsts = np.array([(each.old.first_slot, each.new.first_slot) for each in graph_pairs])
    old, new = firsts.reshape(-1, 2).astype(np.int32).T
    return old[steps.graph_pair] + steps.old, new[steps.graph_pair] + steps.new


class BatchPrediction:
    """Its arrays stand beside `run.executables.updates`."""

    def __init__(self, run: Run, rules: ReleaseRules) -> None:
        self._run, self._rules = run, rules
        calls, rows = run.calls, run.executables.updates
        self.result = np.zeros(len(rows), np.int8)
        """An index into RESULTS."""
        self.error_node, self.error_from_node = np.zeros((2, len(rows)), np.int32)
        """Node ids, or 0."""
        self.has_hazards = np.zeros(len(rows), bool)
        """Whether the runtime accepts the update and does not apply all of it."""
        self.signature = np.zeros(len(rows), np.uint64)
        """Equal for updates that violate the same rules in the same way. A plain success has 0."""
        self.stops_early = np.zeros(len(rows), bool)
        """Whether the topology makes the runtime stop before it has seen all parameters."""
        # Only the checks of a trace's own vendor ask which nodes a refusal has already changed.
        self._follows_refusals = (
            rules.vendor == run.vendor
            and Update.KEEPS_PART_OF_REFUSAL in rules.update
            and (rules != run.rules or not run.exec_versions.accepted.all())
        )
        if len(inputs := run.derived(UpdateInputs)):
            self._predict_graphs(inputs)
        for violation in reversed(list(node_rule_violations(run, np.arange(len(rows)), rules))):
            updates = violation.updates
            self.signature[updates] += _violation_hashes(
                violation.name, violation.pairs, violation.shown, calls.at("node", rows[updates])
            )
            self.result[updates] = RESULTS.index(violation.result)
            self.has_hazards[updates] |= violation.result == UpdateResult.SUCCESS
        self.has_hazards &= self.result == 0

    def _kinds_to_test(self) -> set[int] | None:
        if self._follows_refusals:
            return None
        kinds = {rule.kind for rule in whole_graph_rules(self._rules) if rule.kind}
        # All rules about kernels are about their attributes.
        return {NODE_KIND[kind] for kind in kinds if kind != "kernel" or self._run.attributes.names}

    def _plans(self, inputs: UpdateInputs, flags: Array) -> tuple[list[UpdatePlan], Indices]:
        """A plan for each pair of topologies, and which of them each example follows."""
        versions, examples = self._run.exec_versions, inputs.examples
        graphs, slots = versions.graph_versions, versions.child_slot[examples]
        old, new = versions.instantiated_version[examples], versions.graph_version[examples]
        if np.any(old != old[0]) or np.any(new != old):
            old, new = graphs.topology[old], graphs.topology[new]
        firsts, plan_of_example = factorize(hash_rows(old, new, slots, inputs.reshapes, flags))
        plans = []
        for first in firsts.tolist():
            whole, offered = graphs.structure(int(old[first])), graphs.structure(int(new[first]))
            of_child = not versions.is_whole_graph[examples[first]]
            updated = whole.body_at(int(slots[first])) if of_child else whole
            if updated is None:
                stop = PlanStop(UpdateResult.INVALID_VALUE, GraphPair(whole, offered))
                plans.append(UpdatePlan(self._rules, stop=stop))
            else:
                outermost = whole if of_child else None
                plans.append(
                    plan_update(updated, offered, self._rules, int(flags[first]), outermost)
                )
        return plans, plan_of_example

    def _predict_graphs(self, inputs: UpdateInputs) -> None:
        run, examples = self._run, inputs.examples

        def look_up(
            graph_pairs: Sequence[GraphPair], steps: PairSteps
        ) -> Iterator[tuple[Indices, NodeParams, NodeParams]]:
            versions, (old, new) = examples[steps.update], _slots(graph_pairs, steps)
            yield np.arange(len(old)), inputs.old(versions, old)[1], inputs.new(versions, new)[1]

        flags = run.executables.flags[run.exec_versions.executable[examples]]
        plans, plan = self._plans(inputs, flags)
        found = RuleViolations(self._rules, plans, plan, flags, look_up, self._kinds_to_test())
        stops, hazards = np.array([(bool(p.stop), bool(p.hazards)) for p in plans])[plan].T
        signature = np.where(stops | hazards, hash_rows(plan) | np.uint64(1), np.uint64(0))
        owners, nodes = found.steps.update, _slots(found.graph_pairs, found.steps)[1]
        for rule, steps, pairs in found.violations:
            hashes = _violation_hashes(rule.name, pairs, rule.shown, nodes[steps])
            np.add.at(signature, owners[steps], hashes)
            if rule.result == UpdateResult.SUCCESS:
                hazards[owners[steps]] = True
        if self._follows_refusals:
            steps = found.applied_before_refusal()
            np.add.at(signature, owners[steps], hash_rows(nodes[steps]))
        outcomes = np.array([_outcome_columns(each) for each in found.outcomes])
        result, node, from_node = outcomes[found.outcome_of_update].T
        for column, values in (
            (self.result, result),
            (self.error_node, inputs.nodes(examples, node)),
            (self.error_from_node, inputs.nodes(examples, from_node)),
            (self.has_hazards, hazards),
            (self.signature, signature),
            (self.stops_early, stops),
        ):
            column[inputs.update] = values[inputs.example_of_update]


def _predictions(run: Run) -> Callable[[ReleaseRules], BatchPrediction]:
    return cache(partial(BatchPrediction, run))


def predict_batch(run: Run, release: ReleaseRules | Vendor) -> BatchPrediction:
    """A vendor stands for its release in `run.predicted_rules`."""
    rules = run.predicted_rules[release] if isinstance(release, str) else release
    return run.derived(_predictions)(rules)
