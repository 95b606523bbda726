"""`pytest --graphreel`. pytest always loads this file, so all else waits for the option.

There are three processes. The pytest that the user started only runs itself again under the
recorder (`relaunch`). That one runs the tests (`hooks`, `summary`), and asks a checker for each
test's findings (`checker`). The checker is a separate process, so that no test's mocks, warning
filters or frozen clock can affect it.
"""

from collections.abc import Generator

import pytest

_MARKER = (
    "graphreel(max_instantiations=None, no_refused_updates=False, portable_to=None, version=None, "
    "fail_on='error', ignore=(), baseline=None): the gate for this test, under --graphreel"
)


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("graphreel", "faults in CUDA and HIP graphs").addoption
    add("--graphreel", action="store_true", help="Record, and fail each test that causes a fault.")
    add(
        "--graphreel-dir",
        default="graphreel-traces",
        metavar="FOLDER",
        help="Where to keep the traces of failed tests. Default: graphreel-traces.",
    )
    add(
        "--graphreel-fail-on",
        default="error",
        type=str.lower,
        choices=["error", "warning", "note", "never"],
        help="The lowest severity that fails a test. Default: error.",
    )
    add(
        "--graphreel-ignore",
        action="append",
        default=[],
        metavar="CODE,...",
        help="Accept the findings with these codes.",
    )
    add("--graphreel-baseline", metavar="FILE", help="Accept the findings listed in FILE.")


# Outermost, so that no output is captured yet and no conftest has imported a framework.
@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    options = early_config.known_args_namespace
    if options.graphreel and not (options.help or options.version or options.collectonly):
        from graphreel.pytest_plugin.relaunch import enter_recording

        enter_recording(early_config)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", _MARKER)
