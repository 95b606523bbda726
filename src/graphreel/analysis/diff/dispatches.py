"""Compares what a replay's launches dispatched with what the program asked for."""

from collections import Counter

from msgspec.structs import replace

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.diff.contrast_text import contrast
from graphreel.analysis.diff.dispatch_matching import DispatchMatch, DispatchMatcher
from graphreel.analysis.diff.expected_dispatches import ExpectedLaunch
from graphreel.analysis.updates.update_inputs import UpdateInputs
from graphreel.format.calls import NOT_REPLAYED, Calls
from graphreel.format.replayed import Agreement, Dispatch, Observation, Replayed
from graphreel.model.arrays import Timeline, take_or
from graphreel.model.kernels import short_name
from graphreel.model.labels import location_label, node_label
from graphreel.model.run import Run
from graphreel.text import counted

KEPT_DISPATCHES = 20_000


def count_agreements(run: Run, replayed: Calls, account: Replayed) -> Replayed:
    """After KEPT_DISPATCHES, keeps only the launches that diverge, and counts the others."""
    matcher, agreed = DispatchMatcher(run, replayed, account.remarks), Agreement()
    kept, room = [], KEPT_DISPATCHES
    for observation in account.observations:
        row = run.calls.row_of(observation.call)
        match = matcher.match(observation, row) if room < 0 and row is not None else None
        room -= len(observation.dispatches)
        if match and not match.wrong and not match.lost:
            agreed.launches += 1
            agreed.dispatches += match.found
            agreed.unordered += observation.order == "unknown"
        else:
            kept.append(observation)
    return replace(account, observations=kept, agreed=agreed)


class _Reporter:
    """`side` is the trace that observed the launches. The other says what they should be."""

    def __init__(self, pair: AlignedRuns, side: int) -> None:
        self._pair, self._name = pair, pair.diff.sides[side]
        self._replay, self._recorded = (
            (pair.second, pair.first) if side else (pair.first, pair.second)
        )
        self._kernels = self._recorded.trace.definitions.kernels
        self._matcher = DispatchMatcher(
            self._recorded, self._replay.calls, pair.replay_records[side].remarks
        )
        updates = self._recorded.executables.updates
        self._updates = Timeline(self._recorded.calls["executable"][updates], updates)

    def compare(self, observation: Observation) -> None:
        row, first_row = (
            run.calls.row_of(observation.call) for run in (self._recorded, self._pair.first)
        )
        if row is None or first_row is None or self._recorded.calls["result"][row]:
            return
        match, (update, result) = self._matcher.match(observation, row), self._last_update(row)
        self._pair.diff.compared_dispatches += match.found
        # An update that the replay left out explains whatever followed.
        if update < 0 or result >= 0:
            self._report_work(match, first_row, update, result)
            self._report_order(match, first_row, observation, update if not result else -1)

    def _last_update(self, row: int) -> tuple[int, int]:
        """The latest update before a launch or -1, and the replay's result of it."""
        calls, updates = self._recorded.calls, self._recorded.executables.updates
        update = int(take_or(updates, self._updates.latest(calls["executable"][row], row)))
        own = self._replay.calls.row_of(calls.value("number", update)) if update >= 0 else None
        return update, NOT_REPLAYED if own is None else self._replay.calls.value("result", own)

    def _explanation(self, found: Dispatch, update: int, result: int) -> tuple[str, str]:
        """A topic, and what to add to the message."""
        run, calls, matcher = self._recorded, self._recorded.calls, self._matcher
        if update < 0:
            return "a launch runs other work", ""

        def is_in(expected: ExpectedLaunch) -> bool:
            wanted = (matcher.describe(work.param_row) for work in expected.work())
            return matcher.key(found) in map(matcher.key, wanted)

        verb = "refused" if result else "accepted"
        why = f": it {verb} the update at {location_label(run.trace, update)}"
        if bool(result) != bool(calls["result"][update]):
            return f"a launch after an update that only one side {verb}", why
        executable, offered = (calls.value(name, update) for name in ("executable", "graph"))
        if not result and is_in(ExpectedLaunch(run.executable(executable, update - 1))):
            return "an accepted update leaves old arguments", f"{why}, and kept the old value"
        if result and is_in(ExpectedLaunch(run.graph(offered, update))):
            return "a refused update changes some nodes", f"{why}, and still changed this node"
        return "a launch runs other work", ""

    def _report_work(self, match: DispatchMatch, row: int, update: int, result: int) -> None:
        first = next((found for _, found in match.wrong if found), None)
        topic, why = (
            self._explanation(first, update, result) if first else ("a node is not run", "")
        )
        for work, found in match.wrong:
            label = node_label(self._recorded, work.node, work.param_row) if work else ""
            if work and found:
                wanted = self._matcher.describe(work.param_row)
                what = f"ran {label} with {contrast(self._kernels, found, wanted)}"
            elif found:
                name = (
                    short_name(self._kernels[found.kernel]) if found.kernel else f"a {found.kind}"
                )
                what = f"ran {name}, which the graph lacks"
            else:
                what = f"did not run {label}"
            node = work.node if work else 0
            self._pair.report("arguments", row, f"{self._name} {what}{why}", topic, node)

    def _changes_topology(self, update: int) -> bool:
        inputs, updates = self._recorded.derived(UpdateInputs), self._recorded.executables.updates
        return update in updates[inputs.update[inputs.reshapes[inputs.example_of_update]]]

    def _report_order(
        self, match: DispatchMatch, row: int, seen: Observation, accepted: int
    ) -> None:
        for before, after in match.lost:
            first, second = (node_label(self._recorded, node) for node in (before, after))
            message = f"{self._name} ran {second} before {first}"
            if seen.order == "enforced":
                message = f"{self._name} did not make {second} wait for {first}"
            if accepted >= 0 and self._changes_topology(accepted):
                where = location_label(self._recorded.trace, accepted)
                message += f": it accepted the update at {where}, and kept the old edges"
            self._pair.report("order", row, message, "a dependency is lost", after, before)


def compare_dispatches(pair: AlignedRuns) -> None:
    diff, accounts = pair.diff, pair.replay_records
    seen = [{each.call: each for each in account.observations} for account in accounts]
    for side in 0, 1:
        own = [each for call, each in seen[side].items() if seen[1 - side].get(call) != each]
        if own:
            reporter = _Reporter(pair, side)
            for observation in own:
                reporter.compare(observation)
    side = int(bool(seen[1]))
    agreed = accounts[side].agreed
    diff.compared_launches = len(seen[side]) + agreed.launches
    diff.compared_dispatches += agreed.dispatches
    if unordered := agreed.unordered + sum(each.order == "unknown" for each in seen[side].values()):
        diff.notes.append(
            f"the order within {counted(unordered, 'launch')} could not be seen, "
            "since the runtime waited for the device while launching"
        )
    unread = {each.call: each for account in accounts for each in account.unread}
    diff.not_compared += unread.values()
    for why, count in Counter(each.caveat for each in unread.values()).items():
        diff.notes.append(f"the dispatches of {counted(count, 'launch')} were not read back: {why}")
