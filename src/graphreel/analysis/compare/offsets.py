"""Finds a pointer that leads to another part of the same buffer, as a moving slice does."""

from dataclasses import dataclass

from graphreel.analysis.compare.buffers import BufferHistory
from graphreel.analysis.compare.run_pair import TRACE, RunPair
from graphreel.analysis.compare.scalars import ScalarDifference
from graphreel.analysis.compare.work import KERNEL
from graphreel.model.arrays import NONE
from graphreel.model.dtypes import DTYPES
from graphreel.model.pointers import DESTINATION, SOURCE


@dataclass(frozen=True)
class _Target:
    offset: int
    buffer_size: int


def _targets(history: BufferHistory, work: int) -> dict[int, _Target]:
    log, row = history.log, int(history.log.param_row[work])
    if log.kind[work] == KERNEL:
        pointers = history.pointers(work)
    else:
        sides = (SOURCE, "source"), (DESTINATION, "destination")
        values = log.run.calls.call(row).values
        pointers = {key: values.get(name, 0) + values.get(f"{name}_x", 0) for key, name in sides}
    allocations, targets = history.allocations, {}
    for arg_offset, address in pointers.items():
        found = history.allocation_at(address, row)
        if (
            found != NONE
            and not allocations.on_host[found]
            and not history.is_outside_op(work, address)
        ):
            offset = address - int(allocations.address[found])
            targets[arg_offset] = _Target(offset, int(allocations.size[found]))
    return targets


def _differing(runs: RunPair, works: tuple[int, int]) -> dict[int, tuple[int, int]]:
    one, other = map(_targets, runs.histories, works)
    return {
        key: (one[key].offset, other[key].offset)
        for key in sorted(one.keys() & other.keys())
        if one[key].buffer_size == other[key].buffer_size and one[key] != other[key]
    }


def differing_offset(
    runs: RunPair, works: tuple[int, int], agreeing_runs: list[int]
) -> ScalarDifference | None:
    """In an arena offsets differ all the time, so one counts only if it was equal before."""
    if not runs.is_same_kernel(*works) or not (found := _differing(runs, works)):
        return None
    for work in agreeing_runs:
        for key in _differing(runs, runs.with_partner(work)):
            found.pop(key, None)
    is_in_blocks = runs.histories[TRACE].allocations.is_block.any()
    if not found or not (agreeing_runs or is_in_blocks or len(found) == 1):
        return None
    key = min(found)
    return ScalarDifference(key, DTYPES["i64"], *found[key], 0, is_pointer=True)
