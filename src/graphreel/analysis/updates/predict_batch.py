"""One runtime's predicted verdict on every update of a trace, as arrays."""

from typing import NamedTuple
from zlib import crc32

import numpy as np

from graphreel.analysis.updates.node_pairs import NodePairs
from graphreel.analysis.updates.node_updates import node_rule_violations
from graphreel.analysis.updates.plans import UpdatePlan, as_child_result, plan_update
from graphreel.analysis.updates.predict import DEVICE_LAUNCH
from graphreel.analysis.updates.rules import GRAPH_RULES, violated_rules
from graphreel.analysis.updates.update_inputs import UpdateInputs
from graphreel.analysis.updates.verdict import RESULTS, UpdateResult
from graphreel.format.array_types import Array
from graphreel.format.ragged import Ragged
from graphreel.model.arrays import NEVER, NONE, check_node_limit, factorize, hash_rows
from graphreel.model.run import Run
from graphreel.spec import Vendor
from graphreel.spec.enums import NODE_KIND

_INVALID, _UNSUPPORTED = map(RESULTS.index, (UpdateResult.INVALID_VALUE, UpdateResult.UNSUPPORTED))
_NAMELESS = [RESULTS.index(UpdateResult.CRASH), _UNSUPPORTED]


class _Course(NamedTuple):
    """A plan in positions that count through inner graphs."""

    result: int
    node: int = NONE
    from_node: int = NONE
    has_hazards: bool = False
    steps: tuple[tuple[int, int, int, int, bool, bool], ...] = ()
    """The slot, the new position, the position to blame, the kind, and whether inner and frozen."""


def _course(plan: UpdatePlan, kinds: set[int]) -> _Course:
    steps, level_kinds = [], [level.new.kinds.tolist() for level in plan.levels]
    for number, was, now in plan.steps:
        level, kind = plan.levels[number], level_kinds[number][now]
        if kind in kinds or level.frozen:
            graph, blamed = plan.blamed(level, now)
            places = (
                level.old.first_slot + was,
                level.new.first_slot + now,
                graph.first_slot + (blamed or 0),
            )
            steps.append((*places, kind, level.inner, level.frozen))
    nodes = [NONE, NONE]
    if plan.stop:
        graph, node = plan.blamed(plan.stop.level, plan.stop.node)
        nodes = [
            NONE if each is None else graph.first_slot + each
            for each in (node, plan.stop.from_node)
        ]
    return _Course(RESULTS.index(plan.result), nodes[0], nodes[1], bool(plan.hazards), tuple(steps))


def _fingerprints(name: str, pairs: NodePairs | None, shown: str, places: Array) -> Array:
    """What a message says of each breach of a rule."""
    changes = []
    for field in shown.split() if pairs else ():
        assert pairs is not None
        changes.append(hash_rows(pairs.old[field], pairs.new[field]) * pairs.changed(field))
    return hash_rows(crc32(name.encode()), places, *changes)


class BatchPrediction:
    """Beside `run.executables.updates`. It agrees with `prediction.judge` on each of them."""

    def __init__(self, run: Run, vendor: Vendor) -> None:
        self._run, self._vendor = run, vendor
        calls, rows = run.calls, run.executables.updates
        self.result = np.zeros(len(rows), np.int8)
        """An index into RESULTS."""
        self.error_node, self.error_from_node = np.zeros((2, len(rows)), np.int32)
        """Nodes' names, or 0."""
        self.has_hazards = np.zeros(len(rows), bool)
        """Whether the runtime accepts the update and does not do what it says."""
        self.signature = np.zeros(len(rows), np.uint64)
        """Equal for updates that break the same rules in the same way. A plain success has 0."""
        self.stops_early = np.zeros(len(rows), bool)
        """Whether the structure ends the runtime's walk before it has seen all parameters."""
        if len(offers := run.derived(UpdateInputs)):
            self._judge_offers(offers)
        per_node = np.flatnonzero(~calls.mask("update_graph")[rows])
        for breach in reversed(list(node_rule_violations(run, per_node, vendor))):
            nodes = calls.at("node", rows[breach.updates])
            self.signature[breach.updates] += _fingerprints(
                breach.name, breach.pairs, breach.shown, nodes
            )
            self.result[breach.updates] = RESULTS.index(breach.result)
        missing = ~run.executables.exist(calls.at("executable", rows), rows)
        self.result[missing], self.signature[missing] = _INVALID, 1
        self.has_hazards &= self.result == 0

    def _kinds_to_test(self) -> set[int]:
        run = self._run
        if self._vendor == run.vendor == "hip" and not run.exec_versions.accepted.all():
            return set(NODE_KIND.codes.values())  # to see which of them a refusal has applied
        kinds = {rule.kind for rule in GRAPH_RULES[self._vendor]}
        return {NODE_KIND[kind] for kind in kinds if kind != "kernel" or run.attributes.names}

    def _courses(self, examples: Array, reshapes: Array) -> tuple[list[_Course], Array]:
        """A course for each pair of shapes, and which of them each example takes."""
        loads, kinds = self._run.exec_versions, self._kinds_to_test()
        old, new = loads.instantiated_version[examples], loads.graph_version[examples]
        if np.any(old != old[0]) or np.any(new != old):
            old, new = loads.graph_versions.topology[old], loads.graph_versions.topology[new]
        flags = self._run.executables.flags[loads.executable[examples]]
        barred = (flags & DEVICE_LAUNCH != 0) & (self._vendor == "hip")
        first, which = factorize(hash_rows(old, new, loads.child_slot[examples], reshapes, barred))
        courses = []
        for place, load in zip(first.tolist(), examples[first].tolist(), strict=True):
            whole, offered = (
                loads.graph_versions.structure(int(each[place])) for each in (old, new)
            )
            target = (
                whole if loads.is_whole_graph[load] else whole.body_at(int(loads.child_slot[load]))
            )
            if target is None or barred[place]:
                courses.append(_Course(_INVALID if target is None else _UNSUPPORTED))
            else:
                plan = plan_update(target, offered, self._vendor, of_child=target is not whole)
                courses.append(_course(plan, kinds))
        return courses, which

    def _judge_offers(self, offers: UpdateInputs) -> None:
        run, examples = self._run, offers.examples
        courses, which = self._courses(examples, offers.reshapes)
        result, node, from_node, hazards = np.array([each[:4] for each in courses], np.int64)[
            which
        ].T.copy()
        stops = result != 0
        signature = np.where(stops | (hazards != 0), hash_rows(which) | np.uint64(1), np.uint64(0))

        lengths = np.array([len(course.steps) for course in courses])
        check_node_limit(lengths[which])
        table = np.array([step for course in courses for step in course.steps], np.int32).reshape(
            -1, 6
        )
        steps = Ragged.from_lengths(lengths, np.arange(len(table))).take(which)
        owners, (slots, positions, blamed, kinds, inner, frozen) = (
            steps.owners,
            table[steps.items].T,
        )
        loads = examples[owners]
        flags = run.executables.flags[run.exec_versions.executable[loads]]
        sides = offers.old(loads, slots)[1], offers.new(loads, positions)[1]
        pairs = NodePairs(*sides, kinds, flags, inner != 0, frozen != 0)
        earliest = np.full(len(examples), NEVER)
        for rule, found in violated_rules(GRAPH_RULES[self._vendor], pairs):
            np.add.at(
                signature,
                owners[found],
                _fingerprints(rule.name, pairs.take(found), rule.shown, positions[found]),
            )
            if rule.result == UpdateResult.SUCCESS:
                hazards[owners[found]] = True
                continue
            found = found[found < earliest[owners[found]]][::-1]
            earliest[owners[found]], result[owners[found]] = found, RESULTS.index(rule.result)
            node[owners[found]], from_node[owners[found]] = blamed[found], NONE
        if self._vendor == run.vendor == "hip":
            applied = np.flatnonzero(
                (result[owners] != 0) & (np.arange(len(owners)) < earliest[owners])
            )
            applied = applied[pairs.take(applied).differ]
            np.add.at(signature, owners[applied], hash_rows(positions[applied]))

        of_child = ~run.exec_versions.is_whole_graph[examples]
        codes = np.array([RESULTS.index(as_child_result(each, self._vendor)) for each in RESULTS])
        result[of_child] = codes[result[of_child]]
        nameless = of_child | np.isin(result, _NAMELESS)
        node[nameless] = from_node[nameless] = NONE
        for column, values in (
            (self.result, result),
            (self.error_node, offers.nodes(examples, node)),
            (self.error_from_node, offers.nodes(examples, from_node)),
            (self.has_hazards, hazards),
            (self.signature, signature),
            (self.stops_early, stops),
        ):
            column[offers.update] = values[offers.situation]


def _on_cuda(run: Run) -> BatchPrediction:
    return BatchPrediction(run, "cuda")


def _on_hip(run: Run) -> BatchPrediction:
    return BatchPrediction(run, "hip")


def predict_batch(run: Run, vendor: Vendor) -> BatchPrediction:
    return run.derived(_on_cuda if vendor == "cuda" else _on_hip)
