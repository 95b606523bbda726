"""How a process ended, in words."""

import signal

from graphreel.format.records import Ending


def signal_name(number: int | None) -> str:
    return next((each.name for each in signal.Signals if each == number), f"signal {number}")


def ending_text(ending: Ending) -> str:
    if ending.how == "exit":
        code = "" if ending.code is None else f" with code {ending.code}"
        return f"the program exited{code}" + (", on request" if ending.requested else "")
    if ending.how == "signal":
        verb = "was stopped by" if ending.requested else "died of"
        return (
            f"the program {verb} {'a signal' if ending.code is None else signal_name(ending.code)}"
        )
    return (
        "the program is still running" if ending.how == "running" else "how it ended is not known"
    )
