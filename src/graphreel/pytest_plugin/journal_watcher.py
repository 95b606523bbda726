"""One process of a test run: what is new in its journal, and in which test each call was made."""

from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphreel.analysis.findings import Finding
from graphreel.analysis.gate.rules import Gate, apply_gate
from graphreel.analysis.trimming.live_calls import rows_to_keep
from graphreel.errors import TraceError
from graphreel.format.container import is_journal, map_file
from graphreel.format.journal.incremental import IncrementalReader
from graphreel.format.journal.layout import is_being_written, parse_header
from graphreel.model.run import Run
from graphreel.spec import GRAPH_API, OPERATIONS, Effect
from graphreel.tracer.source_lines import resolve_sources

_RANGES = {op.name for op in OPERATIONS if op.has(Effect.RANGE)}
_CHECKED_AT_ONCE = {op.name for op in GRAPH_API if not op.has(Effect.CONFIGURES_THREAD)}
_CHECKED_AT_ONCE.add(IncrementalReader.FAILED)
_MOST_UNCHECKED_CALLS = 200_000


@dataclass(frozen=True)
class PytestPhase:
    test: str
    at: tuple[str, int | None, str] | None
    """pytest's location of the test."""
    name: str
    gate: Gate
    is_marked: bool


@dataclass(frozen=True)
class NewFindings:
    run: Run
    findings: list[Finding]
    launches: int
    past_limits: list[str]


class JournalWatcher:
    def __init__(self, path: Path) -> None:
        self._reader = IncrementalReader(path)
        self.has_ended = False
        self._new_operations: set[str] = set()
        self._checked = 0
        """The number of the last call that was checked."""
        self._before = 0
        """The number of the last call before the current phase."""
        self._ends: list[int] = []
        self._phases: list[PytestPhase] = []
        self._run: Run | None = None
        self._has_launched = False
        self._reported: list[Finding] = []

    @property
    def stopped(self) -> str:
        return parse_header(map_file(self._reader.path)).stopped

    def advance(self, phase: PytestPhase) -> None:
        """Takes the calls since the last time as this phase's."""
        # Trying the lock before its process has it would keep it from that process.
        if not is_journal(map_file(self._reader.path)):
            raise TraceError("a journal ends before its first call")
        self.has_ended = not is_being_written(self._reader.path)
        self._before = self._reader.count
        self._new_operations |= self._reader.advance() - _RANGES
        if self._reader.count > self._before:
            self._ends.append(self._reader.count)
            self._phases.append(phase)

    def phase_of(self, call: int) -> PytestPhase:
        return self._phases[min(bisect_left(self._ends, call), len(self._phases) - 1)]

    def is_due(self, is_last: bool) -> bool:
        """With no graph at work, calls that succeed can hardly be a fault, and so they wait."""
        is_many = self._reader.count - self._checked > _MOST_UNCHECKED_CALLS
        is_urgent = is_last or is_many or self.has_ended or self._has_launched
        return bool(self._new_operations if is_urgent else self._new_operations & _CHECKED_AT_ONCE)

    def check(self, gate: Gate) -> NewFindings:
        """The findings that depend on a call which was not checked before."""
        self._run = run = Run(resolve_sources(self._reader.read()))
        numbers = run.calls["number"]
        checked = apply_gate(run, gate, since=int(np.searchsorted(numbers, self._before, "right")))
        everything = (*checked.findings, *checked.accepted)
        new = [each for each in everything if max(each.calls, default=0) > self._checked]
        launches = int(np.count_nonzero(numbers[run.launches.row] > self._checked))
        self._checked, self._new_operations = self._reader.count, set()
        self._has_launched = len(run.launches) > 0
        return NewFindings(run, new, launches, checked.past_limits)

    def note_reported(self, finding: Finding) -> None:
        self._reported.append(finding)

    def forget_finished(self) -> None:
        if run := self._run:
            rows = rows_to_keep(run, self._reported)
            self._reader.keep_only(rows)
            self._has_launched = bool(np.isin(run.launches.row, rows).any())
        self._run, self._reported = None, []
