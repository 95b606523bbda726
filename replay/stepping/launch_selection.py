"""Which launch to step through, and the memory that it starts from."""

import shlex
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from graphreel.analysis.faults.run_failure import blamed_row, find_failure
from graphreel.analysis.values.launch_pairing import launch_number
from graphreel.errors import GraphreelError
from graphreel.format.records import PAGE_SIZE, Region, Snapshot, Texture
from graphreel.format.small_copies import small_copies
from graphreel.model.allocations import Allocations
from graphreel.model.dropped_calls import no_gap_after
from graphreel.model.run import Run
from graphreel.replay.stepping.recent_uploads import with_uploads
from graphreel.text import counted


@dataclass(frozen=True)
class LaunchStart:
    row: int
    """The launch."""
    regions: list[Region]
    is_recorded: bool = True
    """Whether the memory is this launch's own, and not an earlier one's."""
    missed: list[str] = field(default_factory=list)
    """Why a replay that shows nothing does not clear the launch."""
    textures: list[Texture] = field(default_factory=list)
    pages: dict[str, bytes] = field(default_factory=dict)
    """Blobs that its regions use, and that the trace lacks."""


def trace_name(run: Run) -> str:
    return str(run.trace.path or "the trace")


def record_advice(run: Run, launch: int | None = None) -> str:
    chosen = f" --launch {launch}" if launch else ""
    program = shlex.join(run.trace.header.command) or "COMMAND"
    return f"Record it again with:\n  graphreel record --memory{chosen} -- {program}"


def _snapshots(run: Run) -> dict[int, Snapshot]:
    """By the launch's row, in order."""
    launches = set(run.launches.row.tolist()) if run.trace.definitions.snapshots else set()
    found = ((run.calls.row_of(each.call), each) for each in run.trace.definitions.snapshots)
    own = {row: each for row, each in found if row is not None and row in launches}
    return dict(sorted(own.items()))


def faulted_launch(run: Run) -> int | None:
    """The row of the graph launch that the recorded GPU faulted in, if it did."""
    if (triggered := triggered_launch(run, "fault")) is not None:
        return triggered
    failure = run.derived(find_failure)
    if not failure or failure.code != "device-fault" or run.trace.header.origin:
        return None
    row = blamed_row(run, failure)
    return row if row in run.launches.row else None


def triggered_launch(run: Run, kind: str = "") -> int | None:
    """The row of the launch that fired `record --trigger`, for this reason or any."""
    trigger = run.trace.header.trigger
    if not trigger or not trigger.kind or kind not in ("", trigger.kind):
        return None
    row = run.calls.row_of(trigger.call)
    return row if row is not None and row in run.launches.row else None


def _without_freed(run: Run, regions: list[Region], since: int, row: int) -> list[Region]:
    """A region that was made of several mappings keeps those that are left."""
    allocations = run.derived(Allocations)
    freed = ~allocations.is_block & (since < allocations.freed) & (allocations.freed < row)
    freed &= allocations.allocated < since
    starts, ends = allocations.address[freed], allocations.end[freed]
    kept = []
    for region in regions:
        at, end = region.address, region.address + region.size
        meets = (starts < end) & (at < ends) & (not region.symbol)
        holes = sorted(zip(starts[meets].tolist(), ends[meets].tolist(), strict=True))
        for start, stop in [*holes, (end, end)]:
            if at < start and (part := _part(region, at, start)):
                kept.append(part)
            at = max(at, stop)
    return kept


def _part(region: Region, start: int, stop: int) -> Region | None:
    first, inside = divmod(start - region.address, PAGE_SIZE)
    pages = region.before[4 * first : 4 * (first + -(-(stop - start) // PAGE_SIZE))]
    return None if inside else replace(region, address=start, size=stop - start, before=pages)


def _from_earlier(run: Run, row: int) -> LaunchStart:
    snapshots, executables = run.derived(_snapshots), run.calls["executable"]
    earlier = [each for each in snapshots if each < row]
    own = [each for each in earlier if executables[each] == executables[row]]
    if not earlier:
        number = launch_number(run, row)
        raise GraphreelError(
            f"{trace_name(run)} has no memory for launch {number:,}, which faulted, or before it",
            record_advice(run, number),
        )
    since, number = (own or earlier)[-1], launch_number(run, row)
    latest = [replace(e, before=e.after or e.before, after=b"") for e in snapshots[since].regions]
    regions, pages = with_uploads(run.trace, _without_freed(run, latest, since, row), since, row)
    start = LaunchStart(row, regions, False, textures=snapshots[since].textures, pages=pages)
    if _has_unrecorded_writes(run, since, row):
        start.missed.append(
            f"launch {number:,} on its own inputs: it ran on the memory that launch "
            f"{launch_number(run, since):,} left, without the work in between "
            "(`record --trigger` or `record --memory --launch` keeps the right memory)"
        )
    return start


def _has_unrecorded_writes(run: Run, since: int, row: int) -> bool:
    """Whether anything but the uploads that the trace holds wrote memory between two launches."""
    calls, rows = run.calls, np.arange(since + 1, row)
    is_work = calls.where(lambda op: op.verb == "run" and not op.orders)[rows]
    rows = rows[is_work & (calls.at("capture", rows) == 0)]
    known = [each.row for each in small_copies(calls)]
    others = rows[~np.isin(rows, known) | np.isin(rows, run.launches.row)]
    return bool(len(others)) or not no_gap_after(run, np.array([since]))[0]


def _start(run: Run, row: int) -> LaunchStart:
    if snapshot := run.derived(_snapshots).get(row):
        return LaunchStart(row, snapshot.regions, textures=snapshot.textures)
    return _from_earlier(run, row)


def _row_of_launch(run: Run, launch: int) -> int:
    trigger, count = run.trace.header.trigger, len(run.launches)
    if trigger and trigger.launch == launch and (row := triggered_launch(run)) is not None:
        return row
    if not 1 <= launch <= count:
        has = f"{trace_name(run)} has {counted(count, 'graph launch')}"
        raise GraphreelError(f"there is no launch {launch:,}: {has}", "Launches count from 1.")
    return int(run.launches.row[launch - 1])


def _why_no_memory(run: Run, row: int | None) -> GraphreelError:
    name, trigger = trace_name(run), run.trace.header.trigger
    advice = record_advice(run, None if row is None else launch_number(run, row))
    if trigger and not trigger.kind:
        return GraphreelError(f"the trigger never fired, so {name} holds no memory", advice)
    if trigger and trigger.problem:
        launch = f"launch {trigger.launch:,} fired the trigger"
        message = f"{launch}, but its memory was not kept: {trigger.problem}"
        return GraphreelError(message, record_advice(run, trigger.launch))
    return GraphreelError(f"{name} holds no recorded memory", advice)


def choose_launches(run: Run, launch: int | None, prefer_fault: bool = True) -> list[LaunchStart]:
    """The one asked for, else the one that went wrong, else all whose memory was recorded."""
    snapshots, faulted, name = run.derived(_snapshots), faulted_launch(run), trace_name(run)
    if not len(run.launches):
        raise GraphreelError(f"{name} has no graph launch", "`graphreel info` says what it holds.")
    row, triggered = None, triggered_launch(run)
    if launch is not None:
        row = _row_of_launch(run, launch)
    elif prefer_fault:
        row = faulted if triggered is None else triggered
    if not snapshots or (row is not None and row == triggered and row not in snapshots):
        raise _why_no_memory(run, row)
    if row is None:
        return [_start(run, each) for each in snapshots]
    has_starting_snapshot = run.trace.header.keep and row > min(snapshots)
    if row not in snapshots and row != faulted and not has_starting_snapshot:
        numbers = [str(launch_number(run, each)) for each in snapshots]
        listed = ", ".join(numbers if len(numbers) <= 12 else [*numbers[:11], "…", numbers[-1]])
        message = f"{name} has no memory for launch {launch:,}, only for {listed}"
        raise GraphreelError(message, record_advice(run, launch))
    return [_start(run, row)]
