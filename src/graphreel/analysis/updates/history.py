"""Every update of a trace, with those that are alike explained once."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from graphreel.analysis.updates.applied_changes import AppliedChanges, ParamChange, call_sites
from graphreel.analysis.updates.explanation import (
    UpdateExplanation,
    explain_updates,
    node_number,
    recorded_result,
    rules_in_use,
)
from graphreel.analysis.updates.predict_batch import predict_batch
from graphreel.analysis.updates.update_inputs import UpdateInputs
from graphreel.analysis.updates.verdict import UpdateResult, Verdict
from graphreel.format.array_types import CallRows, Hashes, Indices, Mask
from graphreel.model.arrays import NONE, distinct, factorize, hash_rows, indices_by_key, pack_pair
from graphreel.model.run import Run


@dataclass(frozen=True)
class UpdateGroup:
    """Updates from one source line, with one verdict and the same reasons."""

    rows: CallRows
    explanation: UpdateExplanation
    """Of the first."""
    changes: tuple[ParamChange, ...] = ()


def _graph_hashes(run: Run, wanted: Mask) -> Hashes:
    """For each wanted update with a graph, a hash of all that is said about the two graphs."""
    inputs, versions = run.derived(UpdateInputs), run.exec_versions
    hashes = np.zeros(len(wanted), np.uint64)
    if (shown := wanted[inputs.update]).any():
        updates, examples = inputs.update[shown], inputs.example_of_update[shown]
        firsts, alike = factorize(examples)
        entries = inputs.examples[examples[firsts]]
        stops_early = predict_batch(run, run.rules).stops_early[updates[firsts]]
        topologies = (
            versions.graph_versions.topology[graphs[entries]]
            for graphs in (versions.instantiated_version, versions.graph_version)
        )
        of_nodes = inputs.explanation_hashes(entries, stops_early)
        hashes[updates] = hash_rows(of_nodes, *topologies)[alike]
    return hashes


class UpdateHistory:
    """Arrays stand beside `rows`. Updates of one *case* have the same verdicts and reasons."""

    def __init__(self, run: Run) -> None:
        self._run, calls = run, run.calls
        self.rows = rows = run.executables.updates
        results = calls["result"][rows]
        self.accepted, self.refused = results == 0, results > 0
        signatures = [predict_batch(run, rules).signature for rules in rules_in_use(run)]
        inputs = run.derived(UpdateInputs)
        self._notable = notable = ~self.accepted | np.any([each != 0 for each in signatures], 0)
        """Whether there is more to say about an update than which parameters it changed."""
        notable[inputs.update] |= inputs.reshapes[inputs.example_of_update]
        keys = pack_pair(run.derived(call_sites)[rows], calls["operation"][rows]).astype(np.uint64)
        some, execs = rows[notable], calls.at("executable", rows[notable])
        keys[notable] = hash_rows(
            keys[notable],
            _graph_hashes(run, notable)[notable],
            *(each[notable] for each in signatures),
            *(calls.at(name, some) for name in ("result", "update_result", "node")),
            *(run.nodes.number[calls.at(name, some)] for name in ("error_node", "error_from_node")),
            np.where(run.executables.exist(execs, some), 0, execs),
        )
        self.examples, self.case = factorize(keys)
        """The first update of each case, and each update's case."""
        self._explained: dict[int, UpdateExplanation] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def explanation(self, update: int) -> UpdateExplanation:
        """Without the matching. Its words hold for the update's whole case."""
        if update not in self._explained:
            self.explain(np.array([update]))
        return self._explained[update]

    def explain(self, updates: Indices) -> None:
        """Computes their explanations together, which is cheaper than one at a time."""
        run, known = self._run, self._explained
        updates = distinct(updates[[each not in known for each in updates.tolist()]])
        notable = updates[self._notable[updates]]
        for update, whole in zip(notable.tolist(), explain_updates(run, notable), strict=False):
            known[update] = replace(whole, matching=None)
        own = Verdict(UpdateResult.SUCCESS, rules=run.rules.name)
        each = {vendor: replace(own, rules=r.name) for vendor, r in run.predicted_rules.items()}
        for update in updates[~self._notable[updates]].tolist():
            row = int(self.rows[update])
            known[update] = UpdateExplanation(row, recorded_result(run, row), 0, 0, own, each, ())

    @cached_property
    def applied(self) -> AppliedChanges:
        return self._run.derived(AppliedChanges)

    def groups(
        self, chosen: Mask | None = None, most: int | None = None, changes: bool = True
    ) -> list[UpdateGroup]:
        """The chosen updates in groups, in the order of their first calls.

        With `most`, only so many cases are explained: refusals first, then the most frequent.
        """
        updates = np.arange(len(self)) if chosen is None else np.flatnonzero(chosen)
        counts = np.bincount(self.case[updates], minlength=len(self.examples))
        cases = np.lexsort((-counts, self.accepted[self.examples]))
        cases = cases[counts[cases] > 0][:most]
        firsts = np.zeros(len(counts), np.int64)
        firsts[self.case[updates[::-1]]] = updates[::-1]
        group_of_text: dict[object, int] = {}
        group_of_case = np.full(len(counts), NONE)
        explanations: list[UpdateExplanation] = []
        self.explain(firsts[cases])
        for update in np.sort(firsts[cases]).tolist():
            explanation = self.explanation(update)
            group = group_of_text.setdefault(self._printed(explanation), len(explanations))
            group_of_case[self.case[update]] = group
            if group == len(explanations):
                explanations.append(explanation)
        groups = np.full(len(self), NONE)
        groups[updates] = group_of_case[self.case[updates]]
        members = indices_by_key(groups + 1, len(explanations) + 1)
        changed = self.applied.changes(groups, len(explanations)) if changes else None
        return [
            UpdateGroup(
                self.rows[members[group + 1]], each, tuple(changed[group] if changed else ())
            )
            for group, each in enumerate(explanations)
        ]

    def _printed(self, explanation: UpdateExplanation) -> object:
        """All that a report prints about a case."""
        run, row = self._run, explanation.row
        nodes = (node_number(run, e) for e in (explanation.error_node, explanation.error_from_node))
        predicted = tuple(
            (v.result, v.error_node, v.error_from_node, *map(str, v.objections + v.hazards))
            for v in explanation.predicted.values()
        )
        call = run.derived(call_sites)[row], run.calls["operation"][row]
        return *call, explanation.result, *nodes, predicted, *map(str, explanation.reasons)
