"""Where a step's GPU time goes, from the launches that `record --timing` sampled."""

import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np

from graphreel.analysis.profile.launch_times import launch_times
from graphreel.analysis.profile.outside_work import step_launches
from graphreel.analysis.profile.results import GpuCost, GpuSummary
from graphreel.analysis.profile.steps import steady_steps
from graphreel.analysis.profile.totals import line_keys, median_members, totals_by
from graphreel.format.array_types import Array
from graphreel.model.arrays import NONE, distinct, factorize, hash_rows
from graphreel.model.facts import FactColumn, Facts
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.main_graph import launched_graphs
from graphreel.model.run import Run
from graphreel.model.work_titles import work_titles
from graphreel.text import counted

LAUNCHES_DESCRIBED = 20
_LAYER_NUMBER = re.compile(r"(?<![^./ _\[])\d+(?![^./\]])")


def layer_pattern(module: str) -> str:
    """`layers.*.mlp` for `layers.4.mlp`."""
    return _LAYER_NUMBER.sub("*", module)


class GpuCosts:
    """Get it with `run.derived(GpuCosts)`, for a trace that has GPU times.

    A *part* is one node of an executable graph, with the kernel that it ran. It counts with its
    median time, as often as a step launches that executable graph.
    """

    def __init__(self, run: Run) -> None:
        self._run, self._times = run, (times := run.derived(GpuTimes))
        self._sampled, self._spans = times.launch[times.first_entries], times.launch_times
        exec_ids, count = run.launches.executable, len(run.executables)
        self._samples = np.bincount(exec_ids[self._sampled], minlength=count)

        steps = run.derived(steady_steps)
        launches = step_launches(run, steps) if steps else np.zeros(0, np.int64)
        self._is_per_step = bool(self._samples[exec_ids[launches]].any())
        per_step = len(launches) / len(steps.starts) if steps and self._is_per_step else 1
        # A graph that is in no steady step, as for warm-up or prefill, is spread over the steps.
        self._launches = np.bincount(exec_ids, minlength=count)
        measured = self._launches * (self._samples > 0)
        of_steps = measured[distinct(exec_ids[launches])] if self._is_per_step else measured
        self._weights = measured * per_step / of_steps.sum()

        own = exec_ids[times.launch]
        kernels = run.calls.at("kernel", times.param_row)
        parts = factorize(hash_rows(own, times.slot, kernels))[1]
        typical = median_members(parts, times.duration)
        runs = np.bincount(parts) / self._samples[own[typical]] * self._weights[own[typical]]
        order = np.argsort(-times.duration[typical] * runs, kind="stable")
        typical, self._runs = typical[order], runs[order]
        self._costs = times.duration[typical] * self._runs
        self._nodes, self._param_rows = times.node[typical], times.param_row[typical]
        self._first_rows = run.nodes.first_param_row[self._nodes]

    def _grouped(self, keys: Array) -> Iterator[tuple[int, dict[str, Any]]]:
        groups = totals_by(keys, self._costs)
        runs = np.bincount(groups.group_of, self._runs)
        for part, time, count in zip(groups.first.tolist(), groups.total, runs, strict=True):
            node = int(self._nodes[part])
            yield part, {"gpu_time_ns": round(time), "nodes": max(round(count), 1), "node": node}

    def _by_text(self, name: str, column: FactColumn) -> list[GpuCost]:
        if np.all(column.indices == NONE):
            return []
        groups = self._grouped(column.indices)
        return [GpuCost(**{**cost, name: column.text(part) or None}) for part, cost in groups]

    @cached_property
    def _modules(self) -> FactColumn:
        return self._run.derived(Facts).groups(self._first_rows)

    @cached_property
    def modules(self) -> list[GpuCost]:
        return self._by_text("module", self._modules)

    @cached_property
    def layers(self) -> list[GpuCost]:
        patterns = list(map(layer_pattern, self._modules.labels))
        return self._by_text("module", FactColumn.of(patterns, self._modules.indices))

    @cached_property
    def ops(self) -> list[GpuCost]:
        return self._by_text("op", self._run.derived(Facts).of_calls(self._first_rows)["op"])

    @cached_property
    def kernels(self) -> list[GpuCost]:
        names = work_titles(self._run.trace, self._param_rows)
        return self._by_text("kernel", FactColumn.of(names, np.arange(len(names))))

    @cached_property
    def lines(self) -> list[GpuCost]:
        rows, source = self._first_rows, self._run.trace.source
        groups = self._grouped(line_keys(self._run, rows))
        return [GpuCost(**cost, source=source(rows[part])) for part, cost in groups]

    @cached_property
    def graph_times(self) -> dict[int, int]:
        """By graph id, the time of its typical launch."""
        graph_ids = self._run.derived(launched_graphs)[self._sampled]
        typical = median_members(factorize(graph_ids)[1], self._spans)
        return dict(zip(graph_ids[typical].tolist(), self._spans[typical].tolist(), strict=True))

    @cached_property
    def summary(self) -> GpuSummary:
        exec_ids = self._run.launches.executable[self._sampled]
        typical = median_members(factorize(exec_ids)[1], self._spans)
        costs = self._spans[typical] * self._weights[exec_ids[typical]]
        bounds = np.append(self._times.first_entries, len(self._times))
        launches = [
            launch_times(self._run, np.arange(*bounds[sample : sample + 2]))
            for sample in typical[np.argsort(-costs, kind="stable")][:LAUNCHES_DESCRIBED]
        ]
        per: Literal["step", "launch"] = "step" if self._is_per_step else "launch"
        return GpuSummary(round(self._costs.sum()), per, len(self._sampled), launches)

    def unchecked(self) -> Iterator[str]:
        yield from _timing_notes(self._run)
        if missed := int(self._launches[self._samples == 0].sum()):
            graphs = counted(
                len(np.flatnonzero(self._launches[self._samples == 0])), "executable graph"
            )
            yield f"the GPU time of {graphs} ({counted(missed, 'launch')}), which have no sample"
        if self._times.unmatched:
            yield f"{counted(self._times.unmatched, 'GPU time')} that belong to no known node"


def _timing_notes(run: Run) -> list[str]:
    """What the recorder said that it could not measure."""
    return [note for note in run.trace.header.notes if "GPU times" in note]


def why_no_times(run: Run) -> str:
    """For a trace without GPU times."""
    header = run.trace.header
    if any(device.kind == "soft" for device in header.devices):
        return "the soft GPU runs no device code, so it has no GPU times"
    if not len(run.launches):
        return "GPU times are measured in graph launches, and this run has none"
    if notes := _timing_notes(run):
        return f"no {notes[0]}"
    if header.vendor == "hip":
        return "GPU times are measured only on CUDA"
    return "no GPU times were recorded; `graphreel record --timing` adds them"
