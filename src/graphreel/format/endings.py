"""How a process ended, in words."""

from graphreel.format.records import Ending

_SIGNAL_NAMES = """HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD
    CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS""".split()
LINUX_SIGNALS = {f"SIG{name}": number for number, name in enumerate(_SIGNAL_NAMES, 1)}
"""The numbers in traces. The system that reads one may number its own signals differently."""
STOP_SIGNALS = frozenset(LINUX_SIGNALS[name] for name in ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM"))
"""A user or a program sends these to ask a process to stop."""


def signal_name(number: int | None) -> str:
    names = (name for name, each in LINUX_SIGNALS.items() if each == number)
    return next(names, f"signal {number}")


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
