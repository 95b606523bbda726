"""Which modules and kernels take another GPU time in a second trace."""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping

from graphreel.analysis.profile.gpu_costs import GpuCosts, why_no_times
from graphreel.analysis.profile.results import GpuChange, GpuCost, ProfileChange
from graphreel.errors import GraphreelError
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.run import Run
from graphreel.model.scopes import path_prefixes

# Two runs of one program differ by less than this.
NOISE_SHARE, NOISE_NS = 0.05, 1000
_LEAST_SHARE_OF_STEP = 0.001
_PASSED_ON = 0.8


def _costs(run: Run) -> GpuCosts:
    if not len(run.derived(GpuTimes)):
        name = run.trace.path or "one of the traces"
        raise GraphreelError(f"{name} has no GPU times to compare", f"Reason: {why_no_times(run)}.")
    return run.derived(GpuCosts)


def _with_submodules(modules: list[GpuCost]) -> Counter[str]:
    totals = Counter[str]()
    for each in modules:
        totals.update(dict.fromkeys(path_prefixes(each.module or ""), each.gpu_time_ns))
    return totals


def _changes(
    before: Mapping[str, int],
    after: Mapping[str, int],
    least: float,
    recounted: Collection[str] = (),
) -> dict[str, int]:
    """What is in `recounted` has more or fewer nodes, so even a small share is no noise."""
    changes = {name: after.get(name, 0) - before.get(name, 0) for name in {**before, **after}}
    return {
        name: change
        for name, change in sorted(changes.items(), key=lambda each: -abs(each[1]))
        if abs(change) >= max(least, 0 if name in recounted else NOISE_SHARE * before.get(name, 0))
    }


def _module_changes(first: GpuCosts, second: GpuCosts, least: float) -> Iterator[GpuChange]:
    before, after = _with_submodules(first.modules), _with_submodules(second.modules)
    changes = _changes(before, after, least)
    passing_on = {
        outer
        for module, change in changes.items()
        for outer in path_prefixes(module)[:-1]
        if outer in changes and change / changes[outer] >= _PASSED_ON
    }
    for module in changes:
        if module not in passing_on:
            yield GpuChange(before[module], after[module], module=module)


def gpu_time_changes(first: Run, second: Run) -> ProfileChange:
    old, new = _costs(first), _costs(second)
    totals = old.summary.gpu_time_ns, new.summary.gpu_time_ns
    least = max(NOISE_NS, _LEAST_SHARE_OF_STEP * min(totals))
    before, after = (
        Counter({each.kernel or "": each.gpu_time_ns for each in costs.kernels})
        for costs in (old, new)
    )
    counts = [{(each.kernel or "", each.nodes) for each in costs.kernels} for costs in (old, new)]
    recounted = {name for name, _ in counts[0] ^ counts[1]}
    kernels = [
        GpuChange(before[name], after[name], kernel=name)
        for name in _changes(before, after, least, recounted)
    ]
    unchecked = [*old.unchecked(), *new.unchecked()]
    if not (has_modules := bool(old.modules and new.modules)):
        unchecked.append("modules, since not both traces name them or have NVTX ranges")
    if 2 * sum(after[name] for name in before) < totals[1]:
        unchecked.append("most of the time is in other kernels, so these may be different programs")
    if old.summary.per != new.summary.per:
        unchecked.append("only one trace has a steady step, so the other's times are for a launch")
    modules = list(_module_changes(old, new, least)) if has_modules else []
    return ProfileChange(*totals, new.summary.per, modules, kernels, unchecked)
