"""Removes calls, nodes and edges for as long as a fault stays."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from graphreel.analysis.trimming.closure import closure
from graphreel.analysis.trimming.editor import Removal, TraceEditor
from graphreel.analysis.trimming.reduce_targets import ReduceTarget
from graphreel.analysis.trimming.subset import with_calls
from graphreel.analysis.trimming.trim import finding_rows
from graphreel.analysis.updates.explanation import explain_update
from graphreel.analysis.updates.matched_nodes import nested_matchings
from graphreel.analysis.updates.matching import Matching
from graphreel.analysis.updates.predict_batch import predict_batch
from graphreel.errors import GraphreelError
from graphreel.format.array_types import (
    CallNumbers,
    CallRows,
)
from graphreel.format.calls import Calls
from graphreel.format.gpu_times import GPU_TIMES_BLOBS
from graphreel.format.lazy import select_blobs
from graphreel.format.trace import Trace
from graphreel.model.arrays import find_sorted
from graphreel.model.run import Run
from graphreel.text import counted

MAX_CALLS = 200_000
_FEW_CALLS = 500
# Only a shortcut: the nodes of earlier updates are still tried, one call at a time.
_UPDATES_PAIRED = 64


@dataclass(frozen=True)
class TraceSize:
    calls: int
    nodes: int
    """Of the largest graph."""
    edges: int

    @classmethod
    def of(cls, run: Run) -> "TraceSize":
        nodes = int(run.nodes.of_graph.lengths.max(initial=0))
        return cls(len(run.calls), nodes, len(run.edges))

    def __str__(self) -> str:
        nodes = f"at most {counted(self.nodes, 'node')} a graph"
        return f"{counted(self.calls, 'call')}, {nodes}, {counted(self.edges, 'edge')}"


@dataclass(frozen=True)
class Reduction:
    trace: Trace
    size: TraceSize
    tests: int
    interrupted: bool


def _matched_nodes(matching: Matching) -> Iterator[tuple[int, int]]:
    for level in nested_matchings(matching):
        old, new = level.old.node_ids.tolist(), level.new.node_ids.tolist()
        yield from ((old[was], new[now]) for now, was in enumerate(level.old_of) if was is not None)


class _Search:
    """Delta debugging, in rounds. Each round edits the best trace of the round before."""

    def __init__(
        self, run: Run, target: ReduceTarget, progress: Callable[[TraceSize, int], None]
    ) -> None:
        self._target, self._progress, self._original = target, progress, run
        self.best, self.tests = run, 0
        self._failed: set[bytes] = set()

    def _rows(self, run: Run) -> CallRows:
        return find_sorted(run.calls["number"], np.array(self._target.calls, np.int64))

    def _predicted(self, run: Run) -> Run | None:
        """Every update must keep its recorded result. Which node it blames can move."""
        original, rows = self._original, run.executables.updates
        if not len(rows):
            return run
        indices = find_sorted(
            original.calls["number"][original.executables.updates], run.calls["number"][rows]
        )
        before, now = predict_batch(original, run.vendor), predict_batch(run, run.vendor)
        if np.any(before.result[indices] != now.result):
            return None
        columns = {}
        for name in "error_node", "error_from_node":
            recorded = original.calls[name][original.executables.updates[indices]]
            was_right = recorded == getattr(before, name)[indices]
            columns[name] = run.calls[name].copy()
            columns[name][rows[was_right]] = getattr(now, name)[was_right]
        if all(np.array_equal(column, run.calls[name]) for name, column in columns.items()):
            return run
        return Run(replace(run.trace, calls=run.calls.replace(**columns)))

    def _attempt(self, calls: Calls) -> bool:
        edges = calls.lists("dependencies")
        key = b"".join(each.tobytes() for each in (calls["number"], edges.offsets, edges.items))
        if key in self._failed:
            return False
        whole = Run(with_calls(self.best.trace, calls))
        run = self._predicted(whole) if np.all(self._rows(whole) >= 0) else None
        if run:
            self.tests += 1
            if self._target.holds(run):
                self.best = run
        self._progress(TraceSize.of(self.best), self.tests)
        if self.best is not run:
            self._failed.add(key)
        return self.best is run

    def _trim(self) -> None:
        run, finding = self._original, self._target.finding
        rows = self._rows(run)
        for wanted in finding_rows(run, finding) if finding else (rows, np.arange(rows.max() + 1)):
            if self._attempt(run.calls.take(closure(run, wanted))):
                return

    def _keep_only(self, numbers: CallNumbers) -> bool:
        run = self.best
        rows = find_sorted(run.calls["number"], np.append(numbers, self._target.calls))
        return self._attempt(run.calls.take(closure(run, rows[rows >= 0])))

    def _drop_launches(self) -> None:
        """Drops whole launches and updates, each with all that only it needs.

        A finding that counts depends on calls all over a long trace. Trimming works on arrays, and
        so is far cheaper than editing.
        """
        calls = self.best.calls
        numbers = calls["number"][(calls["executable"] != 0) | (calls["result"] != 0)]
        if len(calls) <= _FEW_CALLS or not self._keep_only(numbers):
            return
        size = len(numbers)
        while size > 1 and len(self.best.calls) > _FEW_CALLS:
            size = (size + 1) // 2
            for stop in range(len(numbers), 0, -size):
                rest = np.append(numbers[: max(stop - size, 0)], numbers[stop:])
                if self._keep_only(rest):
                    numbers = rest

    def _paired_nodes(self, editor: TraceEditor, run: Run) -> list[Removal]:
        """Two graphs stay alike only if they lose the same nodes."""
        required, pairs = editor.needed_by(self._rows(run)), []
        for row in run.exec_versions.row[~run.exec_versions.is_instantiation][
            -_UPDATES_PAIRED:
        ].tolist():
            if matching := explain_update(run, row).matching:
                pairs += [
                    run.nodes.first_param_row[[*pair]].tolist() for pair in _matched_nodes(matching)
                ]
        group: dict[int, set[int]] = {}
        for old, new in pairs:
            merged = group.get(old, {old}) | group.get(new, {new})
            group |= dict.fromkeys(merged, merged)
        distinct = {min(rows): rows for rows in group.values() if not required[[*rows]].any()}
        return [Removal(frozenset(distinct[first])) for first in sorted(distinct)]

    def _calls(self, editor: TraceEditor, run: Run) -> list[Removal]:
        free = np.flatnonzero(~editor.needed_by(self._rows(run)))
        return [Removal(frozenset([row])) for row in free.tolist()]

    def _nodes(self, editor: TraceEditor, run: Run) -> list[Removal]:
        return [
            removal for removal in self._calls(editor, run) if run.calls["node"][min(removal.rows)]
        ]

    def _same_line_calls(self, editor: TraceEditor, run: Run) -> list[Removal]:
        """Calls from one line, such as the fork of a stream in each of two captures."""
        lines: dict[tuple[int, int], set[int]] = {}
        for removal in self._calls(editor, run):
            key = (
                run.calls.value("stack", min(removal.rows)),
                run.calls.value("operation", min(removal.rows)),
            )
            lines.setdefault(key, set()).update(removal.rows)
        return [Removal(frozenset(rows)) for rows in lines.values() if len(rows) > 1]

    def _edges(self, editor: TraceEditor, run: Run) -> list[Removal]:
        """Those between equally numbered nodes of several graphs together, then each alone."""
        calls, edges = run.calls, editor.edges()
        alike: dict[tuple[int, int], set[tuple[int, int]]] = {}
        for row, at in edges:
            targets = calls.value("dependents", row)[at:] or [calls.value("node", row)]
            source, target = run.nodes.number[[calls.value("dependencies", row)[at], targets[0]]]
            alike.setdefault((source, target), set()).add((row, at))
        groups = [each for each in alike.values() if len(each) > 1] + [{edge} for edge in edges]
        return [Removal(edges=frozenset(each)) for each in groups]

    def _round(self, candidates_of: Callable[[TraceEditor, Run], list[Removal]]) -> bool:
        """Tries all the candidates at once, then halves, and so on down to each alone."""
        run = self.best
        editor, done = TraceEditor(run), Removal()
        candidates = candidates_of(editor, run)
        size, left = len(candidates), np.ones(len(run.calls), bool)
        while candidates:
            rest = []
            for stop in range(len(candidates), 0, -size):
                some = candidates[max(stop - size, 0) : stop]
                some = [
                    candidate
                    for candidate in some
                    if candidate.edges - done.edges or left[[*candidate.rows]].any()
                ]
                if not some:
                    continue
                removal = Removal.union([done, *some])
                if (edited := editor.apply(removal)) and self._attempt(edited[1]):
                    done, left = removal, np.isin(np.arange(len(left)), edited[0])
                else:
                    rest.append(some)
            candidates = (
                [candidate for some in reversed(rest) for candidate in some] if size > 1 else []
            )
            size = (size + 1) // 2
        return self.best is not run

    def shrink(self) -> None:
        self._trim()
        self._drop_launches()
        if len(self.best.calls) > MAX_CALLS:
            raise GraphreelError(
                f"the fault depends on over {MAX_CALLS:,} calls, which is the limit of `reduce`",
                "Record a shorter run, or keep less of it with `graphreel trim`.",
            )
        kinds = self._paired_nodes, self._nodes, self._same_line_calls, self._calls, self._edges
        while sum(self._round(candidates_of) for candidates_of in kinds):
            pass


def reduce_trace(
    run: Run,
    target: ReduceTarget,
    progress: Callable[[TraceSize, int], None] = lambda size, tests: None,
) -> Reduction:
    """The trace must have the fault. An interrupt returns the smallest so far that still does."""
    search, interrupted = _Search(run, target, progress), False
    try:
        search.shrink()
    except KeyboardInterrupt:
        interrupted = True
    best, missing = search.best, len(run.calls) - len(search.best.calls)
    note = (
        f"{counted(missing, 'call')} that `reduce` took out: the graphs are edited, and the "
        "results are the recording's, with error nodes as predicted"
    )
    trace = run.trace if best is run else with_calls(run.trace, best.calls, note)
    if best is not run:
        # They were measured on other graphs.
        trace.blobs = select_blobs(
            trace.blobs, [one for one in trace.blobs if one not in GPU_TIMES_BLOBS]
        )
    return Reduction(trace, TraceSize.of(best), search.tests, interrupted)
