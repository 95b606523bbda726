"""Holds what a replay's launches dispatched against what the program asked for."""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from graphreel.analysis.diff.expected import Dispatcher, Expected, Work
from graphreel.analysis.diff.inexpressible import rows_of
from graphreel.analysis.diff.pair import Pair
from graphreel.analysis.diff.wording import contrast, repeating_unit
from graphreel.format.calls import NOT_REPLAYED
from graphreel.format.replayed import Dispatch, Observation
from graphreel.model.arrays import Timeline, find, pick
from graphreel.model.kernels import short_name
from graphreel.model.labels import node_label, place_label


def _pasts(dispatches: list[Dispatch]) -> list[int]:
    """For each dispatch, a bit for each one that it came after."""
    pasts: list[int] = []
    for dispatch in dispatches:
        past = 0
        for earlier in dispatch.after:
            past |= pasts[earlier] | 1 << earlier
        pasts.append(past)
    return pasts


class _Comparer:
    """`side` is the trace that observed the launches. The other says what they should be."""

    def __init__(self, pair: Pair, side: int) -> None:
        self._pair, self._name = pair, pair.diff.sides[side]
        self._replay, self._asked = (pair.second, pair.first) if side else (pair.first, pair.second)
        self._kernels = self._asked.trace.definitions.kernels
        self._describe = Dispatcher(self._asked)
        self._unmade = np.zeros(len(self._asked.calls), bool)
        self._altered = self._unmade.copy()
        for remark in pair.accounts[side].remarks:
            mask = self._altered if remark.kind == "dropped" else self._unmade
            mask[rows_of(self._asked, remark)] = True
        refused = find(
            self._asked.calls["number"],
            self._replay.calls["number"][self._replay.calls["result"] > 0],
        )
        self._unmade[refused[refused >= 0]] = True
        updates = self._asked.executables.updates
        self._updates = Timeline(self._asked.calls["executable"][updates], updates)

    def _key(self, work: Dispatch) -> Hashable:
        if work.kind == "kernel":
            return self._kernels[work.kernel].name, work.shape[:6], work.content.rstrip(b"\0")
        return work.kind, work.destination, repeating_unit(work.content)

    def _fits(self, found: Dispatch, work: Work, starts: set[int]) -> bool:
        """For two with one key. A runtime may split a transfer, so its rest can start elsewhere."""
        wanted = self._describe(work.holder)
        if wanted.kind == "kernel":
            return found.shape[6:] == wanted.shape[6:] or bool(self._altered[work.holder])
        if found.source not in (0, wanted.source):
            return False
        if wanted.shape[1:] != (1, 1) or len(found.shape) != 3:
            return True
        size, whole = found.shape[0], wanted.shape[0]
        return size == whole or (size < whole and found.destination + size in starts)

    def _is_part(self, found: Dispatch, transfers: list[Dispatch]) -> bool:
        """Whether it is a later piece of a transfer that was found."""
        return any(
            each.kind == found.kind
            and each.destination < found.destination
            and (each.shape[1:] != (1, 1) or found.destination < each.destination + each.shape[0])
            for each in transfers
        )

    def compare(self, observation: Observation, row: int, report_at: int) -> None:
        dispatches, expected = observation.dispatches, Expected.of_launch(self._asked, row)
        keys = [self._key(each) for each in dispatches]
        waiting: defaultdict[Hashable, list[int]] = defaultdict(list)
        for place in reversed(range(len(keys))):
            waiting[keys[place]].append(place)
        starts = {each.destination for each in dispatches}
        found: dict[int, int] = {}
        missing: list[Work] = []
        for work in sorted(expected.work(), key=lambda work: work.optional):
            places = waiting[self._key(self._describe(work.holder))]
            fitting = (
                n
                for n in reversed(range(len(places)))
                if self._fits(dispatches[places[n]], work, starts)
            )
            if (index := next(fitting, None)) is not None:
                found[work.node] = places.pop(index)
            elif not work.optional and not self._unmade[work.holder]:
                missing.append(work)
        self._pair.diff.compared_dispatches += len(found)
        extra = [dispatches[place] for place in sorted(set(range(len(keys))) - {*found.values()})]
        if missing or extra:
            transfers = [
                self._describe(work.holder) for work in expected.work() if work.node in found
            ]
            transfers = [each for each in transfers if each.kind != "kernel"]
            extra = [
                each
                for each in extra
                if each.kind == "kernel"
                or (each.destination and not self._is_part(each, transfers))
            ]
            self._report_work(row, report_at, missing, extra)
        if observation.order != "unknown":
            self._report_order(expected, row, report_at, found, keys, observation)

    def _last_update(self, row: int) -> tuple[int, int] | None:
        """The latest update before a launch, and the replay's result of it."""
        calls, updates = self._asked.calls, self._asked.executables.updates
        update = int(pick(updates, self._updates.latest(calls["executable"][row], row)))
        own = self._replay.calls.row_of(calls.value("number", update)) if update >= 0 else None
        return None if own is None else (update, self._replay.calls.value("result", own))

    def _explanation(self, row: int, found: Dispatch) -> tuple[str, str]:
        """A topic, and what to add to the message."""
        run, (update, result) = self._asked, self._last_update(row) or (-1, NOT_REPLAYED)
        if result < 0:
            return "a launch runs other work", ""
        calls, where = run.calls, place_label(run.trace, update)

        def holds(expected: Expected) -> bool:
            return any(
                self._key(self._describe(w.holder)) == self._key(found) for w in expected.work()
            )

        before = Expected(run.executable(calls.value("executable", row), update - 1))
        if not result and calls["result"][update]:
            return "a launch runs the update", f": it accepted the update at {where}"
        if result and not calls["result"][update]:
            return "a launch runs the old graph", f": it refused the update at {where}"
        if not result and holds(before):
            why = f": it accepted the update at {where}, and kept the old value"
            return "an accepted update leaves old arguments", why
        if result and holds(Expected(run.graph(calls.value("graph", update), update))):
            why = f": it refused the update at {where}, and still changed this node"
            return "a refused update changes some nodes", why
        return "a launch runs other work", ""

    def _report_work(
        self,
        row: int,
        report_at: int,
        missing: list[Work],
        extra: list[Dispatch],
    ) -> None:
        def kind_of(work: Dispatch) -> str:
            return self._kernels[work.kernel].name if work.kind == "kernel" else work.kind

        spare: defaultdict[str, list[Dispatch]] = defaultdict(list)
        for each in reversed(extra):
            spare[kind_of(each)].append(each)
        explained: tuple[str, str] | None = None
        for work in missing:
            wanted, label = (
                self._describe(work.holder),
                node_label(self._asked, work.node, work.holder),
            )
            if others := spare[kind_of(wanted)]:
                other = others.pop()
                topic, why = explained = explained or self._explanation(row, other)
                message = (
                    f"{self._name} ran {label} with {contrast(self._kernels, other, wanted)}{why}"
                )
                self._pair.report("arguments", report_at, message, topic, work.node)
            elif wanted.kind == "kernel":
                message = f"{self._name} did not run {label}"
                self._pair.report("arguments", report_at, message, "a node does not run", work.node)
        for other in (
            each for others in spare.values() for each in others if each.kind == "kernel"
        ):
            topic, why = explained = explained or self._explanation(row, other)
            name = short_name(self._kernels[other.kernel])
            message = f"{self._name} ran {name}, which the graph does not hold{why}"
            self._pair.report("arguments", report_at, message, topic)

    def _report_order(
        self,
        expected: Expected,
        row: int,
        report_at: int,
        found: dict[int, int],
        keys: list[Hashable],
        observation: Observation,
    ) -> None:
        """Equal dispatches cannot be told apart, so any one of them may satisfy a dependency."""
        members: defaultdict[Hashable, int] = defaultdict(int)
        pasts: defaultdict[Hashable, int] = defaultdict(int)
        for place, (key, past) in enumerate(zip(keys, _pasts(observation.dispatches), strict=True)):
            members[key] |= 1 << place
            pasts[key] |= past
        for before, after in expected.dependencies(found.__contains__):
            if pasts[keys[found[after]]] & members[keys[found[before]]]:
                continue
            first, second = (node_label(self._asked, node) for node in (before, after))
            verb = (
                "did not make {} wait for {}"
                if observation.order == "enforced"
                else "ran {} before {}"
            )
            message = f"{self._name} {verb.format(second, first)}"
            update, result = self._last_update(row) or (-1, NOT_REPLAYED)
            if not result:
                where = place_label(self._asked.trace, update)
                message += f": it accepted the update at {where}, and kept the old edges"
            self._pair.report("order", report_at, message, "a dependency is lost", after, before)


def compare_dispatches(pair: Pair) -> None:
    seen = [{each.call: each for each in account.observations} for account in pair.accounts]
    for side in 0, 1:
        if not seen[side]:
            continue
        comparer, asked = _Comparer(pair, side), (pair.second, pair.first)[side]
        for call, observation in seen[side].items():
            row, report_at = asked.calls.row_of(call), pair.first.calls.row_of(call)
            if row is None or report_at is None or asked.calls["result"][row]:
                continue
            pair.diff.compared_launches += not (side and call in seen[0])
            if seen[1 - side].get(call) != observation:
                comparer.compare(observation, row, report_at)
        if unordered := sum(each.order == "unknown" for each in seen[side].values()):
            pair.diff.notes.append(
                f"the order of the dispatches of {unordered:,} of the launches could not be seen, "
                "since the runtime waited for the device inside the launch"
            )
