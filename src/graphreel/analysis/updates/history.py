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
)
from graphreel.analysis.updates.predict_batch import predict_batch
from graphreel.analysis.updates.update_inputs import UpdateInputs
from graphreel.analysis.updates.verdict import RULES_OF, UpdateResult, Verdict
from graphreel.format.array_types import Array
from graphreel.model.arrays import NONE, distinct, factorize, hash_rows, indices_by_key, pack_pair
from graphreel.model.run import Run
from graphreel.spec import VENDORS


@dataclass(frozen=True)
class UpdateGroup:
    """Updates from one line, with one verdict and the same reasons."""

    rows: Array
    explanation: UpdateExplanation
    """Of the first."""
    changes: tuple[ParamChange, ...] = ()


def _looks(run: Run, wanted: Array) -> Array:
    """For each wanted update that offers a graph, a hash of all that is said of the two graphs."""
    offers, loads, looks = (
        run.derived(UpdateInputs),
        run.exec_versions,
        np.zeros(len(wanted), np.uint64),
    )
    if (shown := wanted[offers.update]).any():
        updates, situations = offers.update[shown], offers.situation[shown]
        first, alike = factorize(situations)
        examples = offers.examples[situations[first]]
        hashes = offers.looks(examples, predict_batch(run, run.vendor).stops_early[updates[first]])
        shapes = (
            loads.graph_versions.topology[each[examples]]
            for each in (loads.instantiated_version, loads.graph_version)
        )
        looks[updates] = hash_rows(hashes, *shapes)[alike]
    return looks


class UpdateHistory:
    """Arrays stand beside `rows`. Updates of one *case* have the same verdicts and reasons."""

    def __init__(self, run: Run) -> None:
        self._run, calls = run, run.calls
        self.rows = rows = run.executables.updates
        results = calls["result"][rows]
        self.accepted, self.refused = results == 0, results > 0
        signatures = [predict_batch(run, vendor).signature for vendor in VENDORS]
        offers = run.derived(UpdateInputs)
        self._notable = notable = ~self.accepted | ((signatures[0] | signatures[1]) != 0)
        """Whether there is more to say of an update than which parameters it changed."""
        notable[offers.update] |= offers.reshapes[offers.situation]
        keys = pack_pair(run.derived(call_sites)[rows], calls["operation"][rows]).astype(np.uint64)
        some, executables = rows[notable], calls.at("executable", rows[notable])
        keys[notable] = hash_rows(
            keys[notable],
            _looks(run, notable)[notable],
            *(each[notable] for each in signatures),
            *(calls.at(name, some) for name in ("result", "update_result", "node")),
            *(run.nodes.number[calls.at(name, some)] for name in ("error_node", "error_from_node")),
            np.where(run.executables.exist(executables, some), 0, executables),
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

    def explain(self, updates: Array) -> None:
        """Works out their explanations together, which is cheaper than one at a time."""
        run, known = self._run, self._explained
        updates = distinct(updates[[each not in known for each in updates.tolist()]])
        notable = updates[self._notable[updates]]
        for update, whole in zip(notable.tolist(), explain_updates(run, notable), strict=False):
            known[update] = replace(whole, matching=None)
        plain = {each: Verdict(UpdateResult.SUCCESS, rules=RULES_OF[each]) for each in VENDORS}
        for update in updates[~self._notable[updates]].tolist():
            row = int(self.rows[update])
            known[update] = UpdateExplanation(row, recorded_result(run, row), 0, 0, plain, ())

    @cached_property
    def applied(self) -> AppliedChanges:
        return self._run.derived(AppliedChanges)

    def groups(
        self, chosen: Array | None = None, most: int | None = None, changes: bool = True
    ) -> list[UpdateGroup]:
        """The chosen updates, folded, in the order of their first calls.

        With `most`, only so many cases are explained: refusals first, then the most frequent.
        """
        updates = np.arange(len(self)) if chosen is None else np.flatnonzero(chosen)
        counts = np.bincount(self.case[updates], minlength=len(self.examples))
        cases = np.lexsort((-counts, self.accepted[self.examples]))
        cases = cases[counts[cases] > 0][:most]
        firsts = np.zeros(len(counts), np.int64)
        firsts[self.case[updates[::-1]]] = updates[::-1]
        numbers: dict[object, int] = {}
        fold_of_case = np.full(len(counts), NONE)
        explanations: list[UpdateExplanation] = []
        self.explain(firsts[cases])
        for update in np.sort(firsts[cases]).tolist():
            explanation, case = self.explanation(update), self.case[update]
            fold_of_case[case] = numbers.setdefault(self._wording(explanation), len(numbers))
            if len(numbers) > len(explanations):
                explanations.append(explanation)
        groups = np.full(len(self), NONE)
        groups[updates] = fold_of_case[self.case[updates]]
        members = indices_by_key(groups + 1, len(numbers) + 1)
        changed = self.applied.changes(groups, len(numbers)) if changes else [[]] * len(numbers)
        return [
            UpdateGroup(self.rows[members[fold + 1]], explanation, tuple(changed[fold]))
            for fold, explanation in enumerate(explanations)
        ]

    def _wording(self, explanation: UpdateExplanation) -> object:
        """All that a report prints of a case."""
        run, row = self._run, explanation.row
        nodes = (
            node_number(run, explanation.error_node),
            node_number(run, explanation.error_from_node),
        )
        predicted = tuple(
            (
                each.result,
                each.error_node,
                each.error_from_node,
                *map(str, each.objections + each.hazards),
            )
            for each in explanation.predicted.values()
        )
        call = run.derived(call_sites)[row], run.calls["operation"][row]
        return *call, explanation.result, *nodes, predicted, *map(str, explanation.reasons)
