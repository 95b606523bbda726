"""The processes of a job, to pick from."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from graphreel.analysis.jobs.folder import Job, Member
from graphreel.format.endings import ending_text
from graphreel.text import counted
from graphreel.tui.lines import Text, cell, joined, line
from graphreel.tui.screens.picker import Choice


def rank_choices(
    job: Job, shown: Path | None, take: Callable[[Member], object]
) -> tuple[list[Choice], int]:
    width, choices = min(max(len(each.label) for each in job.members), 24) + 2, []
    for member in job.members:
        header, totals = member.header, member.header.totals
        refused = f"{totals.refused_updates:,} refused" * bool(totals.refused_updates), "warning"
        ended = ending_text(header.ending).removeprefix("the program ")
        facts: list[Text] = [
            *(
                counted(*each)
                for each in (
                    (totals.calls, "call"),
                    (totals.graphs, "graph"),
                    (totals.launches, "launch"),
                )
            ),
            refused,
            (ended, "dim" if header.complete and not header.ending.code else "error"),
        ]
        choices.append(
            Choice(
                line(cell((member.label, "strong"), width), joined(facts)), partial(take, member)
            )
        )
    choices += [Choice(line((each.message, "warning")), lambda: None) for each in job.problems]
    return choices, next((n for n, each in enumerate(job.members) if each.path == shown), 0)
