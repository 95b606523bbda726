"""The list of checks. A check is a plain function from the model to findings."""

from collections.abc import Callable, Iterable

from graphreel.analysis.findings import Finding, Unchecked
from graphreel.model.run import Run

Check = Callable[[Run], Iterable[Finding | Unchecked]]

CHECKS: dict[Check, tuple[str, ...]] = {}
"""Each check, with the codes that it can report."""


def check(*codes: str) -> Callable[[Check], Check]:
    def register(function: Check) -> Check:
        CHECKS[function] = codes
        return function

    return register
