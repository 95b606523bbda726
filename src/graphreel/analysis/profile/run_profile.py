"""Puts the parts of a profile together."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.profile.gpu_costs import GpuCosts, why_no_times
from graphreel.analysis.profile.outside_work import steady_step
from graphreel.analysis.profile.pools import GraphPools
from graphreel.analysis.profile.recapture import capture_lines, skipped_captures
from graphreel.analysis.profile.results import GraphCost, Profile
from graphreel.model.arrays import take_or
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.main_graph import launch_counts, outermost_graphs
from graphreel.model.run import Run


def _graphs(run: Run, times: dict[int, int]) -> Iterator[GraphCost]:
    pools, graphs, ids = run.derived(GraphPools), run.graphs, outermost_graphs(run)
    launches, pool = launch_counts(run)[ids], pools.graph_pool[ids]
    pool_bytes = take_or(pools.peak, pool, 0)
    busy = launches * np.array([times.get(each, 0) for each in ids.tolist()], float)
    order = np.lexsort((-launches, -pool_bytes, -busy))
    sizes = np.bincount(graphs.root, run.nodes.of_graph.lengths, len(graphs)).astype(np.int64)
    stacks = run.calls.at("stack", graphs.created[ids])
    sources = {stack: run.trace.source_of(stack) for stack in set(stacks.tolist())}
    numbers, memory = run.calls["number"][graphs.created[ids]], (pools.graph_peak, pools.graph_kept)
    columns = [ids, stacks, numbers, sizes[ids], launches, pool + 1, pool_bytes]
    lists = (each[order].tolist() for each in (*columns, *(each[ids] for each in memory)))
    for graph, stack, call, nodes, count, number, size, peak, kept in zip(*lists, strict=True):
        source, time = sources[stack], times.get(graph)
        yield GraphCost(graph, source, call, nodes, count, number or None, size, peak, kept, time)


def _duration(run: Run) -> int:
    rows = np.concatenate([run.captures.begin[:1], run.launches.row[:1]])
    return int(run.calls.at("start", -1) - run.calls.at("start", rows.min())) if len(rows) else 0


def profile_run(run: Run) -> Profile:
    """Get it with `run.derived(profile_run)`."""
    is_soft = any(device.kind == "soft" for device in run.trace.header.devices)
    costs = run.derived(GpuCosts) if len(run.derived(GpuTimes)) and not is_soft else None
    unchecked = list(costs.unchecked()) if costs else [why_no_times(run)]
    if run.calls.after_last_gap():
        unchecked.append("the calls that were trimmed or dropped from this trace")
    return Profile(
        graphs=list(_graphs(run, costs.graph_times if costs else {})),
        memory=run.derived(GraphPools).cost(),
        captures=list(capture_lines(run)),
        skipped=skipped_captures(run),
        step=steady_step(run),
        gpu=costs.summary if costs else None,
        modules=costs.modules if costs else [],
        layers=costs.layers if costs else [],
        ops=costs.ops if costs else [],
        kernels=costs.kernels if costs else [],
        lines=costs.lines if costs else [],
        duration_ns=_duration(run),
        unchecked=unchecked,
    )
