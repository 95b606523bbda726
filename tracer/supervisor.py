"""Runs the program so that neither it nor its caller can tell that `record` is between them."""

import os
import resource
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

from graphreel.errors import GraphreelError

STOP_REQUESTS = frozenset({signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT})
_FORWARDED = STOP_REQUESTS | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGABRT}
_TICK = 0.25
# The kernel signals a group's members one after another.
_GROUP_DELAY = 0.05


@dataclass(frozen=True)
class ProgramExit:
    pid: int
    exit_code: int
    """Negative if a signal ended the program."""
    stop_requested: bool
    unix_time: int


class _GroupSignalDetector:
    """A process in our group that only notes signals.

    A signal sent to the whole group, as by Ctrl-C or `kill %1`, has reached the program already.
    Nothing in the signal says so, but the detector gets it too.
    """

    def __init__(self) -> None:
        questions, self._asking = os.pipe()
        self._answers, answering = os.pipe()
        self._pid = os.fork()
        if not self._pid:
            try:
                self._serve(os.dup2(questions, 0), os.dup2(answering, 1))
            finally:
                os._exit(0)
        os.close(questions)
        os.close(answering)

    @staticmethod
    def _serve(questions: int, answers: int) -> None:
        os.closerange(2, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
        # So that `pkill graphreel` does not look like a signal to the group.
        Path("/proc/self/comm").write_text("signal-detector")
        while number := os.read(questions, 1):
            os.write(answers, bytes([bool(signal.sigtimedwait(number, _GROUP_DELAY))]))

    def also_got(self, number: int) -> bool:
        with suppress(BrokenPipeError):
            os.write(self._asking, bytes([number]))
        return os.read(self._answers, 1) == b"\1"

    def close(self) -> None:
        os.close(self._asking)
        os.close(self._answers)
        with suppress(ChildProcessError):
            os.waitpid(self._pid, 0)


def _spawn(
    command: Sequence[str], environment: Mapping[str, str], mask: set[int]
) -> subprocess.Popen[bytes]:
    # Not posix_spawn, which in glibc leaves two signals ignored.
    try:
        return subprocess.Popen(
            command,
            env=environment,
            close_fds=False,
            preexec_fn=lambda: signal.pthread_sigmask(signal.SIG_SETMASK, mask),
        )
    except OSError as error:
        is_missing = isinstance(error, FileNotFoundError) or not command[0]
        cause = "no such command" if is_missing else error.strerror
        raise GraphreelError(f"cannot run '{command[0]}': {cause}") from error


def _reap(pid: int) -> int | None:
    """The program's exit code once it has ended. A container's first process reaps orphans too."""
    while True:
        ended, status = os.waitpid(-1 if os.getpid() == 1 else pid, os.WNOHANG)
        if ended in (0, pid):
            return os.waitstatus_to_exitcode(status) if ended else None


def supervise(
    command: Sequence[str],
    environment: Mapping[str, str],
    meanwhile: Callable[[], None],
    started: Callable[[], None] = lambda: None,
    own_signals: Mapping[int, Callable[[], None]] = {},
    report: Callable[[str], None] = lambda line: print(line, file=sys.stderr),
) -> ProgramExit:
    """Runs the command to its end, even if `started` or `meanwhile` fails.

    The forwarded signals stay blocked afterwards, so that finishing the traces is not cut short.
    """

    def succeeds(task: Callable[[], None]) -> bool:
        try:
            task()
        except Exception as error:
            report(f"`record` has a problem of its own, and the program goes on: {error!r}")
            return False
        return True

    watched = {*_FORWARDED, *own_signals, signal.SIGCHLD}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask = {*map(int, signal.pthread_sigmask(signal.SIG_BLOCK, watched))}
    detector = _GroupSignalDetector()
    try:
        program = _spawn(command, environment, mask)
        pid, requested_at = program.pid, 0
        is_monitoring = succeeds(started)
        while (code := _reap(pid)) is None:
            arrived = signal.sigtimedwait(watched, _TICK)
            if not arrived:
                is_monitoring = is_monitoring and succeeds(meanwhile)
            elif arrived.si_signo in own_signals:
                own_signals[arrived.si_signo]()
            elif arrived.si_signo != signal.SIGCHLD:
                requested_at = time.time_ns() if arrived.si_signo in STOP_REQUESTS else requested_at
                has_it = detector.also_got(arrived.si_signo)
                with suppress(ProcessLookupError, PermissionError):
                    if not has_it or os.getpgid(pid) != os.getpgrp():
                        os.kill(pid, arrived.si_signo)
        program.returncode = code
        stopped = -code in STOP_REQUESTS
        requested = bool(stopped or requested_at or signal.sigpending() & STOP_REQUESTS)
        # Releasing a GPU takes a while, which must not count as time in the call in flight.
        return ProgramExit(
            pid, code, requested, requested_at if requested_at and stopped else time.time_ns()
        )
    finally:
        detector.close()


def exit_as(program: ProgramExit) -> NoReturn:
    """Ends this process as the program ended, by the same signal too."""
    if program.exit_code >= 0:
        sys.exit(program.exit_code)
    number = -program.exit_code
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    os.kill(os.getpid(), number)
    # A container's first process cannot be ended by its own signal.
    sys.exit(128 + number)
