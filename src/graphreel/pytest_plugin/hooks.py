"""In the process that runs the tests: marks each one, and fails it for what the checker found."""

import ctypes
import itertools
import json
import os
import subprocess
import sys
from collections.abc import Generator
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import pytest

from graphreel.pytest_plugin.summary import ATTRIBUTE, SessionSummary

JOURNAL_VARIABLE = "GRAPHREEL_JOURNAL"
PARENT_VARIABLE = "GRAPHREEL_PYTEST"

# A test's fixtures can replace these while it is checked.
_encode, _decode = json.dumps, json.loads


def rules_of(config: pytest.Config) -> tuple[dict[str, Any], Path]:
    """The command line's arguments for the gate, and its folder for traces."""
    options, here = config.known_args_namespace, config.invocation_params.dir
    baseline = options.graphreel_baseline
    rules = {
        "fail_on": options.graphreel_fail_on,
        "ignore": options.graphreel_ignore,
        "baseline": baseline and str(here / os.path.expanduser(baseline)),
    }
    return rules, here / os.path.expanduser(options.graphreel_dir)


def _as_text(value: object) -> object:
    return sorted(map(str, value)) if isinstance(value, set | frozenset) else str(value)


def _fail(text: str) -> NoReturn:
    """In a frame of its own, as pytest remarks on a failure whose frames are all hidden."""
    raise pytest.fail.Exception(text, pytrace=False) from None


class _Checker:
    """A line of JSON goes to its process, and one comes back."""

    def __init__(self, journal_prefix: str, folder: Path) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "graphreel.pytest_plugin.checker", journal_prefix, folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {JOURNAL_VARIABLE: "", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
            text=True,
        )
        self._asked = 0

    def ask(self, **request: object) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        self._asked += 1
        with suppress(BrokenPipeError):
            line = _encode({"serial": self._asked, **request}, default=_as_text)
            print(line, file=self._process.stdin, flush=True)
        # An interrupt can have left an earlier response unread.
        for response in map(_decode, self._process.stdout):
            if response["serial"] == self._asked:
                return dict(response)
        return {"problems": ["the checker died"]}

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()


class RunnerHooks:
    def __init__(self, config: pytest.Config, journal_prefix: str, summary: SessionSummary) -> None:
        self._config, self._prefix, self._summary = config, journal_prefix, summary
        self._rules, self._folder = rules_of(config)
        self._checker: _Checker | None = None
        self._response: dict[str, Any] = {}
        self._workers = itertools.count()
        recorder = ctypes.CDLL(None)
        self._start_range, self._end_range = (
            recorder.graphreel_start_range,
            recorder.graphreel_end_range,
        )
        self._start_range.restype, self._end_range.argtypes = ctypes.c_uint64, [ctypes.c_uint64]

    def _prepare_worker(self) -> None:
        """Each of xdist's workers, with its children, writes journals under a prefix of its own."""
        os.environ[PARENT_VARIABLE] = str(os.getpid())
        os.environ[JOURNAL_VARIABLE] = f"{self._prefix}-worker{next(self._workers)}"

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self) -> None:
        self._prepare_worker()

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self) -> None:
        self._prepare_worker()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self) -> None:
        if not self._config.pluginmanager.has_plugin("dsession"):
            self._checker = self._checker or _Checker(self._prefix, self._folder)

    def _rules_for(self, item: pytest.Item) -> dict[str, Any]:
        """The nearest marker wins, but codes to ignore add up."""
        rules = dict(self._rules)
        for marker in reversed(list(item.iter_markers("graphreel"))):
            given = dict(marker.kwargs) | ({"*": marker.args} if marker.args else {})
            codes = given.pop("ignore", ())
            codes = codes if isinstance(codes, list | tuple | set | frozenset) else [codes]
            if given.get("baseline"):
                given["baseline"] = self._config.rootpath / str(given["baseline"])
            rules |= given | {"ignore": [*rules["ignore"], *codes]}
        return rules

    def _checked(self, item: pytest.Item, phase: str) -> Generator[None]:
        """Runs a phase of a test, and fails it if that is where a finding belongs."""
        __tracebackhide__ = True
        raised: BaseException | None = None
        try:
            yield
        except (KeyboardInterrupt, pytest.exit.Exception):
            raise
        except BaseException as error:
            raised = error
        assert self._checker
        rules = self._rules_for(item)
        self._response = self._checker.ask(
            test=item.nodeid,
            at=item.location,
            phase=phase,
            rules=rules,
            is_marked=rules != self._rules,
        )
        text = "\n\n".join(self._response.pop("failures", ()))
        if text and (not raised or isinstance(raised, pytest.skip.Exception)):
            _fail(text)
        if raised:
            self._response["section"] = text
            raise raised

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        number = self._start_range(item.nodeid.encode(errors="replace"))
        try:
            return (yield)
        finally:
            self._end_range(number)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        yield from self._checked(item, "setup")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        yield from self._checked(item, "call")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None]:
        __tracebackhide__ = True
        yield from self._checked(item, "teardown")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        before = call.excinfo
        report = yield
        response, self._response = self._response, {}
        section = response.pop("section", "")
        # unittest reports its own failure late, and pytest then drops ours.
        if before and call.excinfo is not before and before.errisinstance(pytest.fail.Exception):
            section = str(before.value)
        if section:
            report.sections.append(("graphreel", section))
        if section and hasattr(report.longrepr, "addsection"):
            report.longrepr.addsection(*report.sections.pop())  # type: ignore[union-attr]
        # xdist carries a report's attributes from the worker to the controller.
        setattr(report, ATTRIBUTE, response)
        return report

    def _check_outside_tests(self, phase: str) -> None:
        if self._checker:
            response = self._checker.ask(test="", at=None, phase=phase, rules=self._rules)
            self._summary.take_from_session(response)

    def pytest_collection_finish(self) -> None:
        self._check_outside_tests("collection")

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        self._check_outside_tests("end")

    def pytest_unconfigure(self) -> None:
        if self._checker:
            self._checker.close()
