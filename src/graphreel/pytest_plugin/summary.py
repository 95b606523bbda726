"""In the process that talks to the user: late failures, the summary and the exit code."""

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
        self._problems: dict[str, None] = {}
        self._traces: list[str] = []
        self._outside_tests: list[str] = []

    def pytest_sessionstart(self) -> None:
        self._is_worker = hasattr(self._config, "workerinput")

    def _fail_late(self, test: str, at: list[Any], text: str) -> None:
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

    def _take(self, response: dict[str, Any]) -> None:
        self._launches += response.get("launches", 0)
        self._problems |= dict.fromkeys(response.get("problems", ()))
        self._traces += response.get("traces", ())
        self._outside_tests += filter(None, ["\n".join(response.get("failures", ()))])
        for test, text in response.get("remarks", ()):
            self._remarks.setdefault(text, []).append(test)
        for test, at, text in response.get("late_failures", ()):
            self._fail_late(test, at, text)

    @pytest.hookimpl(trylast=True)
    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._has_run = True
        if not self._is_worker:
            self._take(getattr(report, ATTRIBUTE, {}))

    def take_from_session(self, response: dict[str, Any]) -> None:
        """Takes an response that no test's report can carry."""
        if self._is_worker:
            self._config.workeroutput.setdefault(ATTRIBUTE, []).append(response)  # type: ignore[attr-defined]
        else:
            self._take(response)

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: object) -> None:
        for response in getattr(node, "workeroutput", {}).pop(ATTRIBUTE, ()):
            self._take(response)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        yield
        if self._is_worker or session.exitstatus != pytest.ExitCode.OK:
            return
        if self._has_run and not self._launches:
            self._problems["no graph was launched"] = None
        if session.testsfailed or self._outside_tests:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
        elif self._problems:
            session.exitstatus = EXIT_TROUBLE

    def pytest_terminal_summary(self, terminalreporter: pytest.TerminalReporter) -> None:
        write = terminalreporter.write_line
        terminalreporter.section("graphreel")
        for text, tests in self._remarks.items():
            more = f" and {counted(len(tests) - 1, 'more test')}" if len(tests) > 1 else ""
            write(f"{text}\n  in {tests[0] or 'no test'}{more}\n", yellow=True)
        for text in self._outside_tests:
            write(f"outside any test: {text}\n", red=True)
        for problem in self._problems:
            write(f"the gate cannot pass: {problem}", red=True)
        kept = f"; kept {counted(len(self._traces), 'trace')}" if self._traces else ""
        write(f"checked {counted(self._launches, 'graph launch')}{kept}")
