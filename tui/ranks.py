"""The processes of a job, to pick from."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from graphreel.analysis.jobs.folder import Job, JobProcess
from graphreel.format.endings import ending_text
from graphreel.format.records import Header
from graphreel.text import counted
from graphreel.tui.lines import Line, Text, joined, line
from graphreel.tui.screens.picker import Choice


def _facts(header: Header) -> Line:
    totals, ended = header.totals, ending_text(header.ending).removeprefix("the program ")
    facts: list[Text] = [
        counted(totals.calls, "call"),
        counted(totals.graphs, "graph"),
        counted(totals.launches, "launch"),
        ((f"{totals.refused_updates:,} refused" if totals.refused_updates else ""), "warning"),
        (ended, "dim" if header.complete and not header.ending.code else "error"),
    ]
    return joined(facts)


def rank_choices(
    job: Job, shown: Path | None, take: Callable[[JobProcess], object]
) -> tuple[list[Choice], int]:
    choices = [
        Choice(_facts(member.header), partial(take, member), (member.label, "strong"))
        for member in job.members
    ]
    choices += [
        Choice(line(each.message), lambda: None, (each.kind, "warning")) for each in job.problems
    ]
    return choices, next((n for n, each in enumerate(job.members) if each.path == shown), 0)
