"""The sections about GPU times: of one trace, and from one trace to another."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from graphreel.analysis.profile.gpu_costs import LAUNCHES_DESCRIBED
from graphreel.analysis.profile.results import (
    GpuChange,
    GpuCost,
    LaunchTimes,
    Profile,
    ProfileChange,
)
from graphreel.analysis.profile.slowdown import NOISE_SHARE
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.labels import node_label
from graphreel.model.run import Run
from graphreel.report.profile.tables import (
    ProfileRow,
    ProfileSection,
    ProfileTable,
    location,
    percent,
)
from graphreel.text import counted, duration_text

_PATH_NODES_LISTED = 200


def _cost_table(
    title: str, costs: Sequence[GpuCost], total: int, name: Callable[[GpuCost], str], brief: int
) -> ProfileTable:
    rows = [
        ProfileRow(
            (duration_text(each.gpu_time_ns), percent(each.gpu_time_ns / total), f"{each.nodes:,}"),
            (name(each),),
            each.gpu_time_ns / total,
            node=each.node,
            module=each.module or "",
        )
        for each in costs
    ]
    heading = title.removeprefix("By ").removeprefix("each ")
    # A table of one row tells nothing that the summary does not.
    return ProfileTable(
        title, ("GPU time", "share", "nodes"), (heading,), rows, brief if rows[1:] else 0
    )


def _launch_remark(launch: LaunchTimes) -> str:
    idle = (
        f"the GPU is idle for {duration_text(launch.idle_ns)}"
        if launch.idle_ns
        else "it has no gaps"
    )
    overlap = (
        f"{launch.overlap:.1f} nodes run at once"
        if launch.overlap >= 1.05
        else "no branches overlap"
    )
    return (
        f"graph {launch.graph} takes {duration_text(launch.gpu_time_ns)}: its critical path is "
        f"{duration_text(launch.critical_path_ns)} ({counted(len(launch.critical_path), 'node')}), "
        f"{idle}, and {overlap}"
    )


def _launch_tables(run: Run, launches: Sequence[LaunchTimes]) -> Iterator[ProfileTable]:
    rows = [
        ProfileRow(
            (
                *map(duration_text, (each.gpu_time_ns, each.critical_path_ns, each.idle_ns)),
                f"{each.overlap:.2f}",
            ),
            (f"graph {each.graph}",),
            each.gpu_time_ns / max(sum(other.gpu_time_ns for other in launches), 1),
            each.call,
        )
        for each in launches
    ]
    headings = "launch", "critical path", "idle", "overlap"
    name = "graph" if len(rows) < LAUNCHES_DESCRIBED else "graph, among the costliest"
    yield ProfileTable("By graph", headings, (name,), rows, 3 if rows[1:] else 0)

    def node_rows(times: Sequence[tuple[int, int]]) -> list[ProfileRow]:
        total = max(launches[0].gpu_time_ns, 1)
        return [
            ProfileRow((duration_text(time),), (node_label(run, node),), time / total, node=node)
            for node, time in times
        ]

    first = launches[0]
    medians = run.derived(GpuTimes).median(np.array(first.critical_path, int)).clip(0).tolist()
    slowest = sorted(zip(first.critical_path, medians, strict=True), key=lambda each: -each[1])
    heading = f"slowest nodes on the critical path of graph {first.graph}"
    yield ProfileTable(
        "Slowest on the critical path",
        ("GPU time",),
        (heading,),
        node_rows(slowest[:_PATH_NODES_LISTED]),
        0,
    )
    heading = f"longest gaps of graph {first.graph}, before"
    yield ProfileTable("Idle gaps", ("idle",), (heading,), node_rows(first.longest_gaps), 1)


def gpu_section(run: Run, profile: Profile) -> ProfileSection | None:
    if not (gpu := profile.gpu):
        return None
    total, step = max(gpu.gpu_time_ns, 1), profile.step

    def module(cost: GpuCost) -> str:
        return cost.module or "(in no module)"

    is_layered = len(profile.layers) < len(profile.modules)
    tables = [
        _cost_table("By module", profile.layers, total, module, 5),
        _cost_table("By each module", profile.modules if is_layered else [], total, module, 0),
        _cost_table("By op", profile.ops, total, lambda cost: cost.op or "(no op)", 3),
        _cost_table("By kernel", profile.kernels, total, lambda cost: cost.kernel or "", 3),
        _cost_table("By line", profile.lines, total, lambda cost: location(cost.source), 2),
        *_launch_tables(run, gpu.launches),
    ]
    return ProfileSection(
        "GPU time",
        f"the graphs' nodes run for {duration_text(gpu.gpu_time_ns)} a {gpu.per}, "
        f"measured in {counted(gpu.sampled_launches, 'launch')}",
        min(total / max(step.host_time_ns, 1), 1) if step else 1,
        [_launch_remark(gpu.launches[0])],
        tables,
    )


def _signed(nanoseconds: int) -> str:
    return f"{'-' if nanoseconds < 0 else '+'}{duration_text(abs(nanoseconds))}"


def _ratio_text(before: int, after: int) -> str:
    return f"{after / before - 1:+.0%}".replace("-100%", "gone") if before else "new"


def _change_table(noun: str, changes: Sequence[GpuChange], largest: int) -> ProfileTable:
    rows = [
        ProfileRow(
            (
                _signed(each.change_ns),
                _ratio_text(each.before_ns, each.gpu_time_ns),
                *map(duration_text, (each.before_ns, each.gpu_time_ns)),
            ),
            (each.module or each.kernel or "",),
            each.change_ns / largest,
            module=each.module or "",
        )
        for each in changes
    ]
    return ProfileTable(f"By {noun}", ("change", "by", "before", "after"), (noun,), rows, 8)


def change_section(change: ProfileChange) -> ProfileSection:
    before, after = change.before_ns, change.gpu_time_ns
    whole = (
        f"the graphs' nodes run for {duration_text(before)} a {change.per} in the first trace, and "
        f"{duration_text(after)} in the second ({_ratio_text(before, after)})"
    )
    if not (changes := change.modules or change.kernels):
        return ProfileSection(
            "No change", f"no module or kernel differs by {NOISE_SHARE:.0%}", 1, [whole]
        )
    first = changes[0]
    largest = max(abs(each.change_ns) for each in (*change.modules, *change.kernels))
    return ProfileSection(
        "Slower" if first.change_ns > 0 else "Faster",
        f"{first.module or first.kernel} takes {duration_text(first.gpu_time_ns)} a {change.per}, "
        + (f"where it took {duration_text(first.before_ns)}" if first.before_ns else "and is new"),
        1,
        [whole],
        [
            _change_table("module", change.modules, largest),
            _change_table("kernel", change.kernels, largest),
        ],
    )
