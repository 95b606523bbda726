"""Which launch to step through, and the memory that it starts from."""

import shlex
from dataclasses import dataclass, field

from msgspec.structs import replace

from graphreel.analysis.faults.run_failure import blamed_row, find_failure
from graphreel.analysis.values.launch_pairing import launch_number
from graphreel.errors import GraphreelError
from graphreel.format.records import PAGE_SIZE, Region, Snapshot, Texture
from graphreel.model.allocations import Allocations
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
    notes: list[str] = field(default_factory=list)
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
    failure = run.derived(find_failure)
    if not failure or failure.code != "device-fault" or run.trace.header.origin:
        return None
    row = blamed_row(run, failure)
    return row if row in run.launches.row else None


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
    since = (own or earlier)[-1]
    latest = [replace(e, before=e.after or e.before, after=b"") for e in snapshots[since].regions]
    if run.trace.header.keep:
        regions, pages = with_uploads(
            run.trace, _without_freed(run, latest, since, row), since, row
        )
        note = (
            f"what other work has written since launch {launch_number(run, since):,}: memory is "
            "that baseline, with the small uploads that the trace holds"
        )
        return LaunchStart(row, regions, False, [note], pages=pages)
    note = (
        f"the launch's own inputs: memory is as launch {launch_number(run, since):,} left it, "
        f"less what was freed since (`record --memory --launch {launch_number(run, row)}` has them)"
    )
    return LaunchStart(row, _without_freed(run, latest, since, row), False, [note])


def _start(run: Run, row: int) -> LaunchStart:
    if row in (snapshots := run.derived(_snapshots)):
        return LaunchStart(row, snapshots[row].regions, textures=snapshots[row].textures)
    return _from_earlier(run, row)


def recorded_starts(run: Run) -> list[LaunchStart]:
    return [_start(run, row) for row in run.derived(_snapshots)]


def choose_launches(run: Run, launch: int | None, prefer_fault: bool = True) -> list[LaunchStart]:
    """The one asked for, else the one that faulted, else all whose memory was recorded."""
    snapshots, faulted, name = run.derived(_snapshots), faulted_launch(run), trace_name(run)
    count = len(run.launches)
    if not count:
        raise GraphreelError(f"{name} has no graph launch", "`graphreel info` says what it holds.")
    if launch is not None and not 1 <= launch <= count:
        message = f"there is no launch {launch:,}: {name} has {counted(count, 'graph launch')}"
        raise GraphreelError(message, "Launches count from 1.")
    row = faulted if prefer_fault else None
    if launch is not None:
        row = int(run.launches.row[launch - 1])
    if not snapshots:
        wanted = None if row is None else launch_number(run, row)
        raise GraphreelError(f"{name} holds no recorded memory", record_advice(run, wanted))
    if row is None:
        return recorded_starts(run)
    has_baseline = run.trace.header.keep and row > min(snapshots)
    if row not in snapshots and row != faulted and not has_baseline:
        numbers = [str(launch_number(run, each)) for each in snapshots]
        listed = ", ".join(numbers[:12]) + ", …" * (len(numbers) > 12)
        message = f"{name} has no memory for launch {launch:,}, only for {listed}"
        raise GraphreelError(message, record_advice(run, launch))
    return [_start(run, row)]
