"""The comparison of a job's ranks, as text and as JSON."""

from collections.abc import Iterator
from typing import Any

from graphreel.analysis.jobs.folder import processes_text
from graphreel.analysis.jobs.rank_diff import JobDiff
from graphreel.report.findings import location_text
from graphreel.report.job_summary import problem_json
from graphreel.text import counted

_GROUPS_SHOWN = 20


def job_diff_lines(diff: JobDiff) -> Iterator[str]:
    for each in diff.divergences[:_GROUPS_SHOWN]:
        yield f"{each.kind}: {each.message}"
        for line in each.evidence:
            text = f"  {line.source.text}" if line.source and line.source.text else ""
            yield f"  {line.role}  {location_text(line)}  call {line.call:,}{text}"
    if rest := diff.divergences[_GROUPS_SHOWN:]:
        yield f"and {counted(len(rest), 'more group')}, which --json lists"
    yield from (f"{problem.kind}: {problem.message}" for problem in diff.problems)
    yield from (f"note: {note}" for note in diff.notes)
    odd = [member for each in diff.divergences for member in each.members]
    verb = "differs" if len(odd) == 1 else "differ"
    outcome = f"{processes_text(odd)} {verb} from" if odd else "no divergence among"
    yield f"{outcome} {processes_text(diff.usual)}; compared graphs, sizes, launches and updates"


def job_diff_json(diff: JobDiff) -> dict[str, Any]:
    divergences = [
        {name: getattr(each, name) for name in ("kind", "call", "message", "source", "ranks")}
        | {"traces": [member.path.name for member in each.members], "evidence": each.evidence}
        for each in diff.divergences
    ]
    return {
        "divergences": divergences,
        "compared_bytes": 0,
        "differing_bytes": None,
        "usual": [member.path.name for member in diff.usual],
        "notes": diff.notes,
        "problems": list(map(problem_json, diff.problems)),
    }
