"""A tour: recordings from an NVIDIA GPU, compared, replayed on AMD's runtime, and checked."""

import shlex
import textwrap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path

from graphreel.analysis.checks.runner import check_run
from graphreel.analysis.compare.runs import compare_runs
from graphreel.analysis.updates.explanation import explain_update
from graphreel.format.reader import read_trace
from graphreel.model.run import Run
from graphreel.replay.replaying import Replay, replay_trace
from graphreel.replay.report import device_text
from graphreel.replay.targets import SOFT
from graphreel.report.diff import diff_summary, group_divergences, group_lines
from graphreel.report.findings import finding_lines

_WIDTH = 100


@dataclass(frozen=True)
class DemoStep:
    sample: str
    title: str
    kinds: tuple[str, ...]
    """Of the divergences to spell out."""
    most: int


TOUR = (
    DemoStep(
        "update-effects", "four updates, each followed by a launch", ("arguments", "order"), 3
    ),
    DemoStep("update-cases", "65 kinds of update", ("verdict", "crash"), 2),
)
FAULTY_SAMPLE = "stale-pointer"
COMPARED_SAMPLES = "decoder-eager", "decoder-graph"


def sample_path(name: str) -> Path:
    return Path(str(distribution("graphreel").locate_file(f"graphreel/traces/{name}.reel")))


def _on_newest_release(replay: Replay, call: int) -> str:
    run = replay.original
    verdict = explain_update(run, run.calls.row_of(call) or 0).predicted["hip"]
    unapplied = ", and leave a part unapplied" if verdict.hazards else ""
    newest = f"{verdict.rules} is predicted to give {verdict.result}{unapplied}"
    return f"that is {replay.runtime.release}; {newest}"


def _stop_lines(stop: DemoStep, replay: Replay) -> Iterator[str]:
    yield f"{stop.sample}.reel: {stop.title}"
    groups = [group for group in group_divergences(replay.diff) if group.first.kind in stop.kinds]
    # A verdict matters most where only one of the runtimes accepts.
    groups.sort(
        key=lambda each: (stop.kinds.index(each.first.kind), "SUCCESS" not in each.first.topic)
    )
    of_each_kind = {group.first.kind: group for group in reversed(groups)}
    shown = groups if len(groups) <= stop.most else list(of_each_kind.values())[::-1]
    for group in shown:
        first, *location = group_lines(group, replay.original.trace)
        yield from textwrap.wrap(first, _WIDTH, initial_indent="  ", subsequent_indent="    ")
        yield from (f"  {line}" for line in location)
        if group.first.kind == "crash":
            yield f"    {_on_newest_release(replay, group.first.call or 0)}"
    yield f"  {diff_summary(replay.diff)}"


def _fault_lines() -> Iterator[str]:
    path = sample_path(FAULTY_SAMPLE)
    yield f"{path.name}: a PyTorch program that prints a wrong number and no error"
    for finding in check_run(Run(read_trace(path))).findings:
        yield from (f"  {line}" for line in finding_lines(finding))
    yield ""
    yield "Record your own program:  graphreel record -- COMMAND"
    yield "Explore this finding, and the other samples beside it:"
    yield f"  graphreel view {shlex.quote(str(path))}"


def comparison_demo_lines() -> Iterator[str]:
    eager, graph = map(sample_path, COMPARED_SAMPLES)
    yield f"{eager.name} and {graph.name}: a PyTorch decoder gives other tokens as a graph"
    comparison = compare_runs(Run(read_trace(eager)), Run(read_trace(graph)))
    for finding in comparison.findings:
        yield from (f"  {line}" for line in finding_lines(finding))
    yield "Compare your own program:  graphreel compare --eager-arg=ARG -- COMMAND"
    yield ""


def demo_lines() -> Iterator[str]:
    traces = [read_trace(sample_path(stop.sample)) for stop in TOUR]
    with ThreadPoolExecutor() as pool:
        replays = list(pool.map(lambda trace: replay_trace(trace, device=SOFT), traces))
    header = traces[0].header
    yield f"Recorded with {device_text(header.runtimes[0], header.devices[0])}."
    yield f"Replayed just now with {device_text(replays[0].runtime, replays[0].device)}."
    for stop, replay in zip(TOUR, replays, strict=True):
        yield ""
        yield from _stop_lines(stop, replay)
    yield ""
    yield from _fault_lines()
