"""A bisection as text and as JSON. The lines are not yet made plain."""

from collections.abc import Iterator
from typing import Any

from graphreel.analysis.findings import SEVERITIES
from graphreel.analysis.values.findings import coverage_text
from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.replay.stepping.bisection import Bisection
from graphreel.report.findings import finding_json, finding_lines
from graphreel.text import counted


def bisection_lines(bisection: Bisection) -> Iterator[str]:
    for finding in bisection.findings:
        yield from finding_lines(finding)
        yield ""
    severities = [each.severity for each in bisection.findings]
    counts = [counted(severities.count(each), each) for each in SEVERITIES if each in severities]
    launches = bisection.launches[0]
    numbers = ", ".join(str(each.number) for each in launches)
    scope = f"launch{'es' * (len(launches) > 1)} {numbers}: {coverage_text(*launches)}"
    compared = f"; compared {counted(bisection.compared_bytes, 'byte')}"
    scope += compared * bool(bisection.compared_bytes)
    yield f"{', '.join(counts) or 'no findings'} in {scope}"
    if bisection.unchecked:
        yield "not checked:"
        yield from (f"  - {line}" for line in bisection.unchecked)


def launch_json(stepped: SteppedLaunch) -> dict[str, Any]:
    values = stepped.values
    return {
        "launch": stepped.number,
        "call": values.call,
        "device": values.device,
        "nodes": sum(1 + len(each.others) for each in values.steps),
        "nodes_run": sum(1 + len(each.others) for each in values.steps if each.outcome == "ran"),
        "seconds": values.seconds,
        "hashed_on_device": values.is_hashed_on_device,
    }


def bisection_json(bisection: Bisection) -> dict[str, Any]:
    return {
        "findings": [finding_json(each) for each in bisection.findings],
        "unchecked": bisection.unchecked,
        "launches": [launch_json(each) for each in bisection.launches[0]],
        "other_launches": [launch_json(each) for each in bisection.launches[1]],
        "compared_bytes": bisection.compared_bytes,
    }
