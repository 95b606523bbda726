"""Runs pytest again with the recorder loaded, which only a new process can have."""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NoReturn

import pytest

from graphreel.errors import GraphreelError
from graphreel.pytest_plugin.hooks import JOURNAL_VARIABLE, PARENT_VARIABLE, RunnerHooks, rules_of
from graphreel.pytest_plugin.summary import SessionSummary


def _supervise(config: pytest.Config) -> NoReturn:
    from graphreel.analysis.gate.rules import make_gate
    from graphreel.pytest_plugin.crash_report import crash_report_lines
    from graphreel.text import plain
    from graphreel.tracer import environment
    from graphreel.tracer.liveness import LivenessMonitor
    from graphreel.tracer.supervisor import exit_as, supervise

    rules, folder = rules_of(config)
    gate = make_gate(**rules)
    with (
        tempfile.TemporaryDirectory(prefix="graphreel-") as journals,
        environment.preloadable_recorder() as shim,
    ):
        inherited = environment.inherited_environment() | {PARENT_VARIABLE: str(os.getpid())}
        variables = environment.recording_environment(inherited, shim, Path(journals, "run"), None)
        listing = partial(Path(journals).glob, "*.journal")
        liveness = LivenessMonitor(listing)
        outcome = supervise([sys.executable, *sys.orig_argv[1:]], variables, liveness)
        for line in crash_report_lines(listing(), outcome, liveness.gone, gate, folder):
            print(plain(line), file=sys.stderr)
    exit_as(outcome)


def enter_recording(config: pytest.Config) -> None:
    """Returns only in a process that is being recorded."""
    # A pytest that a test starts inherits the variable, and must record for itself.
    if os.environ.get(PARENT_VARIABLE) == str(os.getppid()):
        del os.environ[PARENT_VARIABLE]
        reporting = SessionSummary(config)
        config.pluginmanager.register(reporting, "graphreel-reporting")
        hooks = RunnerHooks(config, os.environ[JOURNAL_VARIABLE], reporting)
        config.pluginmanager.register(hooks, "graphreel-hooks")
        return
    if list(config.invocation_params.args) != sys.argv[1:]:
        raise pytest.UsageError(
            "--graphreel starts pytest anew, which it cannot do for pytest.main() or on another "
            "host; run `python -m pytest --graphreel`"
        )
    try:
        _supervise(config)
    except GraphreelError as error:
        raise pytest.UsageError(f"--graphreel: {error}") from error
