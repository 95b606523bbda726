"""In the process that talks to the user: late blame, the summary and the exit code."""

from collections.abc import Generator
from typing import Any

import pytest

from graphreel.text import counted

ATTRIBUTE = "graphreel"
EXIT_TROUBLE = 2


class SessionSummary:
    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._is_worker = False
        self._has_run = False
        self._launches = 0
        self._remarks: dict[str, list[str]] = {}
        self._troubles: dict[str, None] = {}
        self._traces: list[str] = []
        self._strays: list[str] = []

    def pytest_sessionstart(self) -> None:
        self._is_worker = hasattr(self._config, "workerinput")

    def _blame(self, test: str, at: list[Any], text: str) -> None:
        """Fails a test that has passed already, since its fault showed only in a later one."""
        if terminal := self._config.pluginmanager.get_plugin("terminalreporter"):
            passed = terminal.stats.get("passed", [])
            passed[:] = [report for report in passed if report.nodeid != test]
            if not passed:
                terminal.stats.pop("passed", None)
        location = at[0], at[1], at[2]
        for report in (
            pytest.TestReport(test, location, {}, "failed", text, "call"),
            pytest.TestReport(test, location, {}, "passed", None, "teardown"),
        ):
            self._config.hook.pytest_runtest_logreport(report=report)

    def _take(self, answer: dict[str, Any]) -> None:
        self._launches += answer.get("launches", 0)
        self._troubles |= dict.fromkeys(answer.get("troubles", ()))
        self._traces += answer.get("traces", ())
        self._strays += filter(None, ["\n".join(answer.get("failures", ()))])
        for test, text in answer.get("remarks", ()):
            self._remarks.setdefault(text, []).append(test)
        for test, at, text in answer.get("blames", ()):
            self._blame(test, at, text)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._has_run = True
        if not self._is_worker:
            self._take(getattr(report, ATTRIBUTE, {}))

    def take_from_session(self, answer: dict[str, Any]) -> None:
        """Takes an answer that no test's report can carry."""
        if self._is_worker:
            self._config.workeroutput.setdefault(ATTRIBUTE, []).append(answer)  # type: ignore[attr-defined]
        else:
            self._take(answer)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        for answer in getattr(node, "workeroutput", {}).pop(ATTRIBUTE, ()):
            self._take(answer)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        yield
        if self._is_worker or session.exitstatus != pytest.ExitCode.OK:
            return
        if self._has_run and not self._launches:
            self._troubles["no graph was launched"] = None
        if session.testsfailed or self._strays:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif self._troubles:
            session.exitstatus = EXIT_TROUBLE

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        write = terminalreporter.write_line
        terminalreporter.section("graphreel")
        for text, tests in self._remarks.items():
            more = f" and {counted(len(tests) - 1, 'more test')}" * (len(tests) > 1)
            write(f"{text}\n  in {tests[0] or 'no test'}{more}\n", yellow=True)
        for text in self._strays:
            write(f"outside any test: {text}\n", red=True)
        for trouble in self._troubles:
            write(f"the gate cannot pass: {trouble}", red=True)
        kept = f"; kept {counted(len(self._traces), 'trace')}" * bool(self._traces)
        write(f"checked {counted(self._launches, 'graph launch')}{kept}")
