"""How a process ended, in words."""

from graphreel.format.records import Ending

# Linux's numbers, on both of its processors. The system that reads a trace may have others.
_SIGNALS = dict(
    enumerate(
        """HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT
        STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS""".split(),
        start=1,
    )
)
STOP_SIGNALS = frozenset(
    number for number, name in _SIGNALS.items() if name in ("HUP", "INT", "QUIT", "TERM")
)
"""A user or a program sends these to ask a process to stop."""


def signal_name(number: int | None) -> str:
    return f"SIG{_SIGNALS[number]}" if number in _SIGNALS else f"signal {number}"


def ending_text(ending: Ending) -> str:
    if ending.how == "exit":
        code = "" if ending.code is None else f" with code {ending.code}"
        return f"the program exited{code}" + (", on request" if ending.requested else "")
    if ending.how == "signal":
        verb = "was stopped by" if ending.requested else "died of"
        name = "a signal" if ending.code is None else signal_name(ending.code)
        return f"the program {verb} {name}"
    if ending.how == "running":
        return "the program is still running"
    return "how it ended is not known"
