"""The gate's rules, and what they make of one trace."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any, Literal, get_args

from graphreel.analysis.checks.runner import check_run, codes
from graphreel.analysis.findings import SEVERITIES, CheckReport, Finding
from graphreel.analysis.gate.baseline import BaselineKey, baseline_key, read_baseline
from graphreel.analysis.gate.limits import LIMIT_CODES, GateLimits, with_limits
from graphreel.analysis.jobs.folder import Job, Progress, other_processes, read_run
from graphreel.analysis.jobs.job_check import JobReport, check_job, with_process_names
from graphreel.errors import GraphreelError
from graphreel.format.endings import ending_text
from graphreel.format.reader import read_trace
from graphreel.format.records import Header
from graphreel.model.run import Run
from graphreel.spec import Vendor
from graphreel.text import counted

FailOn = Literal["error", "warning", "note", "never"]
NO_LAUNCH = "no graph was launched"


def known_codes() -> list[str]:
    return sorted({*codes(), *LIMIT_CODES})


def parse_codes(texts: str | Iterable[str]) -> frozenset[str]:
    """Each text is one code, or several with commas between. A misspelt one is refused."""
    joined = texts if isinstance(texts, str) else ",".join(map(str, texts))
    given, known = joined.lower().replace(",", " ").split(), known_codes()
    for code in given:
        if code not in known:
            near = [f"Did you mean {each}?" for each in get_close_matches(code, known, 1)]
            advice = "\n".join([*near, f"The codes are {', '.join(known)}."])
            raise GraphreelError(f"no finding has the code '{code}'", advice)
    return frozenset(given)


@dataclass(frozen=True)
class Gate:
    fail_on: FailOn = "error"
    ignore: frozenset[str] = frozenset()
    baseline: frozenset[BaselineKey] = frozenset()
    limits: GateLimits = field(default_factory=GateLimits)

    def __post_init__(self) -> None:
        if self.fail_on not in get_args(FailOn):
            choices = ", ".join(get_args(FailOn))
            raise GraphreelError(f"fail_on is {self.fail_on!r}, and not one of {choices}")

    def accepts(self, finding: Finding) -> bool:
        return finding.code in self.ignore or baseline_key(finding) in self.baseline

    def fails(self, finding: Finding) -> bool:
        if self.fail_on == "never" or self.accepts(finding):
            return False
        return SEVERITIES.index(finding.severity) <= SEVERITIES.index(self.fail_on)


def _accepted(path: Path) -> frozenset[BaselineKey]:
    """An entry with a misspelt code would accept nothing, and not say so."""
    keys = read_baseline(path)
    try:
        parse_codes(sorted(code for code, _ in keys))
    except GraphreelError as error:
        raise GraphreelError(f"{path}: {error.message}", error.advice) from error
    return keys


def make_gate(
    fail_on: FailOn = "error",
    ignore: str | Iterable[str] = (),
    baseline: str | os.PathLike[str] | None = None,
    max_instantiations: int | None = None,
    no_refused_updates: bool = False,
    portable_to: Vendor | None = None,
    version: str | None = None,
) -> Gate:
    """From a user's arguments, each of which it checks."""
    accepted = frozenset() if baseline is None else _accepted(Path(os.path.expanduser(baseline)))
    limits = GateLimits(max_instantiations, no_refused_updates, portable_to, version)
    return Gate(fail_on, parse_codes(ignore), accepted, limits)


@dataclass(frozen=True)
class Checked(CheckReport):
    """A report, and the gate's decision. `findings` leaves out those that were accepted."""

    failing: list[Finding]
    accepted: list[Finding]
    """Those that are ignored, or in the baseline."""
    inconclusive: list[str]
    """Why the lack of a finding proves nothing, if so."""
    lost: list[str]
    """Calls that were recorded, or should have been, and could not be checked."""

    @property
    def passed(self) -> bool:
        return not self.failing and not self.inconclusive


@dataclass(frozen=True)
class CheckedJob(Checked, JobReport):
    pass


def _findings(run: Run, limits: GateLimits, since: int = 0) -> CheckReport:
    if limits.version is not None:
        run = Run(run.trace, limits.version)
    report = check_run(run)
    return replace(report, findings=with_limits(run, report.findings, limits, since))


def _early_end(header: Header) -> Iterator[str]:
    """A stop that the user asked for is how a server's recording ends."""
    if header.ending.how != "exit" and not header.ending.requested:
        yield f"the recording stopped early: {ending_text(header.ending)}"


def _gate_result(
    report: CheckReport, gate: Gate, doubts: list[str], lost: list[str]
) -> dict[str, Any]:
    past_limits = [f"a check left out {line}" for line in report.past_limits]
    doubts, lost = [*doubts, *past_limits], [*lost, *past_limits]
    return vars(report) | {
        "findings": [each for each in report.findings if not gate.accepts(each)],
        "failing": list(filter(gate.fails, report.findings)),
        "accepted": list(filter(gate.accepts, report.findings)),
        "inconclusive": doubts if report.launches else [*doubts, NO_LAUNCH],
        "lost": lost,
    }


def _with_lost_traces(checked: Checked, count: int) -> Checked:
    if count <= 0:
        return checked
    line = f"{counted(count, 'other process')} of this run, for which no trace lies beside this one"
    doubts = [*checked.inconclusive, f"nothing is known of {line}"]
    return replace(checked, unchecked=[*checked.unchecked, line], inconclusive=doubts)


def apply_gate(run: Run, gate: Gate, since: int = 0) -> Checked:
    """Limits count the calls from the row `since` on."""
    header = run.trace.header
    doubts = list(_early_end(header))
    if header.stopped:
        doubts = [f"the recording stopped early: {header.stopped}"]
    lost = doubts if header.lost_calls else []
    return Checked(**_gate_result(_findings(run, gate.limits, since), gate, doubts, lost))


def apply_gate_to_job(job: Job, gate: Gate, progress: Progress | None = None) -> CheckedJob:
    """Limits hold for each process."""
    report = check_job(job, lambda run: _findings(run, gate.limits), progress)
    ends = defaultdict(list)
    for member in report.members:
        for line in _early_end(member.header):
            ends[line].append(member)
    lost = [each.message for each in report.problems]
    doubts = [*lost, *with_process_names(ends, len(report.members))]
    return CheckedJob(**_gate_result(report, gate, doubts, lost))


def apply_gate_to_file(path: Path, gate: Gate, progress: Progress | None = None) -> Checked:
    """The FILE of `record -o FILE` stands for its whole run: the fault can be in any process."""
    run = Run(read_trace(path))
    if not (others := other_processes(run.trace.header)):
        return apply_gate(run, gate)
    job = read_run(path, run.trace.header)
    checked = apply_gate_to_job(job, gate, progress) if job.members[1:] else apply_gate(run, gate)
    return _with_lost_traces(checked, others + 1 - len(job.members))
