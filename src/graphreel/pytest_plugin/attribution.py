"""Ties each finding to the test that caused it."""

import glob
import inspect
import json
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from graphreel.analysis.findings import Finding
from graphreel.analysis.gate.limits import GateLimits
from graphreel.analysis.gate.rules import Gate, make_gate
from graphreel.errors import GraphreelError
from graphreel.format.trace import Trace
from graphreel.pytest_plugin.artifacts import finding_text, keep_trace
from graphreel.pytest_plugin.journal_watcher import JournalWatcher, NewFindings, PytestPhase
from graphreel.text import plain

_Location = tuple[str, int | None, str]


class CheckRequest(Struct):
    serial: int
    test: str
    at: _Location | None
    phase: str
    """One of pytest's three, or the session's `collection` or `end`."""
    rules: dict[str, Any]
    is_marked: bool = False


class CheckResponse(Struct, omit_defaults=True):
    serial: int
    failures: list[str] = []
    """For the phase that asked."""
    late_failures: list[tuple[str, _Location, str]] = []
    """For tests that are over."""
    remarks: list[tuple[str, str]] = []
    """Findings that fail nothing, each after its test."""
    problems: list[str] = []
    traces: list[str] = []
    launches: int = 0


@cache
def _gate(rules: str) -> Gate:
    arguments, known = json.loads(rules), inspect.signature(make_gate).parameters
    for name in sorted(arguments.keys() - known.keys()):
        what = "only keyword arguments" if name == "*" else f"no argument '{name}'"
        raise GraphreelError(f"it takes {what}", f"Its arguments are {', '.join(known)}.")
    return make_gate(**arguments)


def _as_excerpt(trace: Trace) -> Trace:
    """It ends where a test did, which is no early stop."""
    header = trace.header
    ending = structs.replace(header.ending, requested=header.ending.how == "running")
    notes = [*header.notes, "the calls of earlier tests, but for those on what was still alive"]
    return replace(trace, header=structs.replace(header, ending=ending, notes=notes))


class Checker:
    def __init__(self, journal_prefix: Path, folder: Path) -> None:
        self._prefix, self._folder = journal_prefix, folder
        self._watchers: dict[Path, JournalWatcher] = {}

    def _journals(self) -> list[Path]:
        return sorted(map(Path, glob.glob(f"{glob.escape(str(self._prefix))}.*.journal")))

    def _responsible_phase(
        self, watcher: JournalWatcher, finding: Finding, now: PytestPhase
    ) -> PytestPhase:
        """An earlier test is responsible for its own body, but not for shared fixtures."""
        cause = watcher.phase_of(finding.call or 0)
        is_earlier = cause.test != now.test and cause.name == "call"
        return cause if is_earlier and finding.call else now

    def _assign(
        self, watcher: JournalWatcher, new: NewFindings, now: PytestPhase, response: CheckResponse
    ) -> None:
        texts: dict[PytestPhase, list[str]] = {}
        for finding in new.findings:
            cause_phase = self._responsible_phase(watcher, finding, now)
            if cause_phase.gate.fails(finding):
                texts.setdefault(cause_phase, []).append(finding_text(finding))
                watcher.note_reported(finding)
                continue
            if cause_phase.is_marked and finding.severity == "error":
                watcher.note_reported(finding)  # the next test may not accept it
            if not cause_phase.gate.accepts(finding) and finding.severity != "note":
                response.remarks.append((cause_phase.test, finding_text(finding)))
        for cause_phase, own in texts.items():
            path, where = keep_trace(
                _as_excerpt(new.run.trace), self._folder, cause_phase.test or "session"
            )
            response.traces += [str(path)] if path else []
            if cause_phase is now or not cause_phase.at:
                response.failures += [*own, where]
            else:
                shown = plain(
                    f"the fault appeared later, in {now.test or 'the end of the session'}"
                )
                response.late_failures.append(
                    (cause_phase.test, cause_phase.at, "\n\n".join([*own, shown, where]))
                )

    def _follow(self, path: Path, now: PytestPhase, response: CheckResponse) -> None:
        watcher, is_last = self._watchers.setdefault(path, JournalWatcher(path)), now.name == "end"
        watcher.advance(now)
        # What a fixture's set-up does is judged with the test's body.
        if (now.name != "setup" or watcher.has_ended) and watcher.is_due(is_last):
            new = watcher.check(now.gate)
            response.launches += new.launches
            response.problems += [f"a check left out {line}" for line in new.past_limits]
            self._assign(watcher, new, now, response)
        if watcher.stopped:
            response.problems.append(plain(f"the recording stopped early: {watcher.stopped}"))
        if watcher.has_ended or is_last:
            del self._watchers[path]
            path.unlink()
        elif now.name in ("teardown", "collection"):
            watcher.forget_finished()

    def respond(self, request: CheckRequest) -> CheckResponse:
        response = CheckResponse(request.serial)
        try:
            gate = _gate(json.dumps(request.rules))
        except GraphreelError as error:
            gate = Gate()
            if request.phase == "setup":
                response.failures.append(f"the graphreel marker: {error}")
        # A fixture's instantiations would count against whichever test came first.
        gate = gate if request.phase == "call" else replace(gate, limits=GateLimits())
        now = PytestPhase(request.test, request.at, request.phase, gate, request.is_marked)
        for path in self._journals():
            try:
                self._follow(path, now, response)
            except GraphreelError as error:
                # A process that has only just started has not written enough to read.
                if now.name == "end":
                    response.problems.append(plain(error.message))
                    path.unlink(missing_ok=True)
        return response
