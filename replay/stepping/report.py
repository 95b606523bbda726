"""A bisection as text and as JSON."""

from collections.abc import Iterator
from itertools import groupby
from typing import Any

from graphreel.analysis.findings import SEVERITIES
from graphreel.analysis.values.coverage import coverage_text
from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.replay.stepping.bisection import Bisection
from graphreel.report.findings import finding_json, finding_lines
from graphreel.text import counted


def _launches_text(launches: list[SteppedLaunch]) -> str:
    """`launch 1 of 230`, or `launches 1 to 8, 20 of 230`."""
    parts = []
    for _, run in groupby(enumerate(launches), lambda pair: pair[1].number - pair[0]):
        numbers = [str(each.number) for _, each in run]
        parts += numbers if len(numbers) < 3 else [f"{numbers[0]} to {numbers[-1]}"]
    noun, total = "launches" if len(launches) > 1 else "launch", len(launches[0].run.launches)
    is_part = total > len(launches) and total >= launches[-1].number
    is_part &= not launches[0].run.trace.header.keep
    return f"{noun} {', '.join(parts)}" + (f" of {total}" if is_part else "")


def bisection_lines(bisection: Bisection) -> Iterator[str]:
    for finding in bisection.findings:
        yield from finding_lines(finding)
        yield ""
    severities = [each.severity for each in bisection.findings]
    counts = [counted(severities.count(each), each) for each in SEVERITIES if each in severities]
    launches = bisection.launches[0]
    scope = f"{_launches_text(launches)}: {coverage_text(*launches)}"
    if bisection.compared_bytes:
        scope += f"; compared {counted(bisection.compared_bytes, 'byte')}"
    if bisection.missed and not bisection.has_errors:
        counts.append("no verdict")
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
        "is_complete": not bisection.missed,
        "launches": [launch_json(each) for each in bisection.launches[0]],
        "other_launches": [launch_json(each) for each in bisection.launches[1]],
        "compared_bytes": bisection.compared_bytes,
    }
