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
    blames: list[tuple[str, _Location, str]] = []
    """For tests that are over."""
    remarks: list[tuple[str, str]] = []
    """Findings that fail nothing, each after its test."""
    troubles: list[str] = []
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
        self._watches: dict[Path, JournalWatcher] = {}

    def _journals(self) -> list[Path]:
        return sorted(map(Path, glob.glob(f"{glob.escape(str(self._prefix))}.*.journal")))

    def _culprit(self, watch: JournalWatcher, finding: Finding, now: PytestPhase) -> PytestPhase:
        """An earlier test answers for its own body, but not for the fixtures that it shares."""
        cause = watch.phase_of(finding.call or 0)
        is_earlier = cause.test != now.test and cause.name == "call"
        return cause if is_earlier and finding.call else now

    def _assign(
        self, watch: JournalWatcher, sighting: NewFindings, now: PytestPhase, answer: CheckResponse
    ) -> None:
        texts: dict[PytestPhase, list[str]] = {}
        for finding in sighting.findings:
            culprit = self._culprit(watch, finding, now)
            if culprit.gate.fails(finding):
                texts.setdefault(culprit, []).append(finding_text(finding))
                watch.note_reported(finding)
                continue
            if culprit.is_marked and finding.severity == "error":
                watch.note_reported(finding)  # the next test may not accept it
            if not culprit.gate.accepts(finding) and finding.severity != "note":
                answer.remarks.append((culprit.test, finding_text(finding)))
        for culprit, own in texts.items():
            path, where = keep_trace(
                _as_excerpt(sighting.run.trace), self._folder, culprit.test or "session"
            )
            answer.traces += [str(path)] if path else []
            if culprit is now or not culprit.at:
                answer.failures += [*own, where]
            else:
                shown = plain(f"it showed later, in {now.test or 'the end of the session'}")
                answer.blames.append((culprit.test, culprit.at, "\n\n".join([*own, shown, where])))

    def _follow(self, path: Path, now: PytestPhase, answer: CheckResponse) -> None:
        watch, is_last = self._watches.setdefault(path, JournalWatcher(path)), now.name == "end"
        watch.advance(now)
        # What a fixture's set-up does is judged with the test's body.
        if (now.name != "setup" or watch.has_ended) and watch.is_due(is_last):
            sighting = watch.check(now.gate)
            answer.launches += sighting.launches
            self._assign(watch, sighting, now, answer)
        if watch.stopped:
            answer.troubles.append(plain(f"the recording stopped early: {watch.stopped}"))
        if watch.has_ended or is_last:
            del self._watches[path]
            path.unlink()
        elif now.name in ("teardown", "collection"):
            watch.forget_finished()

    def answer(self, request: CheckRequest) -> CheckResponse:
        answer = CheckResponse(request.serial)
        try:
            gate = _gate(json.dumps(request.rules))
        except GraphreelError as error:
            gate = Gate()
            answer.failures += [f"the graphreel marker: {error}"] * (request.phase == "setup")
        # A fixture's instantiations would count against whichever test came first.
        gate = gate if request.phase == "call" else replace(gate, limits=GateLimits())
        now = PytestPhase(request.test, request.at, request.phase, gate, request.is_marked)
        for path in self._journals():
            try:
                self._follow(path, now, answer)
            except GraphreelError as error:
                # A process that has only just started has not written enough to read.
                if now.name == "end":
                    answer.troubles.append(plain(error.message))
                    path.unlink(missing_ok=True)
        return answer
