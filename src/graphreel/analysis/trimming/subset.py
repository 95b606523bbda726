"""A trace of some of another's calls, with nothing that only the others used."""

from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed

from graphreel.format.array_types import (
    Indices,
    Mask,
    Words,
)
from graphreel.format.calls import IN_FLIGHT, Calls
from graphreel.format.endings import ending_text
from graphreel.format.fingerprints import has_fingerprints
from graphreel.format.gpu_times import gpu_times_blobs
from graphreel.format.lazy import LazyBlobs, compressed_blob
from graphreel.format.ragged import Ragged
from graphreel.format.records import (
    PAGES_PER_BLOB,
    TRIMMED_OFF,
    Definitions,
    Ending,
    Header,
    Kernel,
    Region,
    Scope,
    Snapshot,
)
from graphreel.format.replayed import Replayed, read_replayed
from graphreel.format.stacks import intern_stacks
from graphreel.format.totals import count_totals
from graphreel.format.trace import Pages, Trace
from graphreel.format.values import has_values
from graphreel.model.arrays import distinct, find_sorted
from graphreel.spec import FIELDS


def _blobs(trace: Trace, images: set[int], pages: Indices, own: dict[str, bytes]) -> LazyBlobs:
    """Read when they are written, since memory can be far larger than this process."""
    blobs, reader = trace.blobs, Pages(trace)
    groups = {
        f"pages/{group}": pages[start : start + PAGES_PER_BLOB]
        for group, start in enumerate(range(0, len(pages), PAGES_PER_BLOB))
    }
    code = [label for number in sorted(images) if (label := f"image/{number}") in blobs]

    def read(label: str) -> bytes:
        if label in groups:
            return reader.read(groups[label]).tobytes()
        return own[label] if label in own else blobs[label]

    def read_compressed(label: str) -> bytes | None:
        """Most groups of a model's weights keep all their pages."""
        if label not in groups:
            return None if label in own else compressed_blob(blobs, label)
        first, last = int(groups[label][0]) - 1, int(groups[label][-1]) - 1
        is_whole = len(groups[label]) == last - first + 1 == PAGES_PER_BLOB
        source = f"pages/{first // PAGES_PER_BLOB}"
        if is_whole and not first % PAGES_PER_BLOB and source in blobs:
            return compressed_blob(blobs, source)
        return None

    return LazyBlobs([*code, *groups, *own], read, read_compressed)


def _repaged(snapshots: list[Snapshot]) -> tuple[list[Snapshot], Indices]:
    """The snapshots with their pages numbered from 1, and the numbers that those pages had."""
    listed = (
        side for each in snapshots for one in each.regions for side in (one.before, one.after)
    )
    used = distinct(np.frombuffer(b"".join([bytes(4), *listed]), "<u4"))

    def renumbered(region: Region) -> Region:
        before, after = (
            np.searchsorted(used, np.frombuffer(side, "<u4")).astype("<u4").tobytes()
            for side in (region.before, region.after)
        )
        return changed(region, before=before, after=after)

    return [changed(each, regions=[*map(renumbered, each.regions)]) for each in snapshots], used[1:]


def _used(values: Indices, count: int) -> Mask:
    return np.bincount(values, minlength=count) > 0


def _definitions(trace: Trace, calls: Calls, snapshots: list[Snapshot]) -> Definitions:
    """Every index keeps its meaning. An entry that is no longer used is empty."""
    old = trace.definitions
    kernels = zip(old.kernels, _used(calls["kernel"], len(old.kernels)), strict=True)
    stacks = zip(old.stacks, _used(calls["stack"], len(old.stacks)), strict=True)
    frames, numbered = intern_stacks(
        [old.frames[index] for index in stack] if used else [] for stack, used in stacks
    )
    kept = [kernel if used else Kernel() for kernel, used in kernels]
    in_use = zip(old.scopes, _used(calls["scope"], len(old.scopes)), strict=True)
    scopes = [scope if used else Scope() for scope, used in in_use]
    return changed(
        old, kernels=kept, frames=frames, stacks=numbered, snapshots=snapshots, scopes=scopes
    )


def _handles(trace: Trace, calls: Calls) -> dict[str, Words]:
    used = {kind: np.arange(len(raw)) == 0 for kind, raw in trace.handles.items()}
    for name, field in FIELDS.items():
        if field.handle and (column := calls.peek(name)) is not None:
            used[field.handle][column.items if isinstance(column, Ragged) else column] = True
    return {
        kind: (trace.handles[kind] * mask)[: np.flatnonzero(mask)[-1] + 1]
        for kind, mask in used.items()
    }


def _replay_results(trace: Trace, calls: Calls) -> dict[str, bytes]:
    """What a replay's trace says of the kept calls."""
    if (old := read_replayed(trace)) == Replayed():
        return {}
    remarks = [
        changed(remark, calls=kept.tobytes())
        for remark in old.remarks
        if len(kept := remark.numbers[find_sorted(calls["number"], remark.numbers) >= 0])
    ]
    return Replayed(
        remarks=remarks,
        observations=[each for each in old.observations if calls.row_of(each.call) is not None],
        comparisons=[each for each in old.comparisons if calls.row_of(each.call) is not None],
        faults=[each for each in old.faults if calls.row_of(each.call) is not None],
        unread=[each for each in old.unread if calls.row_of(each.call) is not None],
    ).as_blobs()


def _header(trace: Trace, calls: Calls, notes: tuple[str, ...]) -> Header:
    if has_fingerprints(trace):
        notes = *notes, "its fingerprints were removed, since `compare` needs the whole run"
    if has_values(trace):
        notes = *notes, "its values after each node were removed; `bisect -o` makes them again"
    header = changed(trace.header, notes=[*trace.header.notes, *notes], stands_for_run=False)
    has_end = len(calls) and calls["number"][-1] == trace.calls["number"][-1]
    if header.ending.how == "exit" or has_end or np.any(calls["result"] == IN_FLIGHT):
        return header
    # A crash or a hang must not be blamed on what now happens to be the last call.
    stopped = header.stopped or f"{TRIMMED_OFF}; {ending_text(header.ending)}"
    return changed(header, stopped=stopped, ending=Ending())


def with_needed_memory(trace: Trace) -> Trace:
    """Without the pages that no snapshot lists, and without kernel code if there is no snapshot."""
    snapshots, pages = _repaged(trace.definitions.snapshots)
    others = {
        label: bytes(trace.blobs[label])
        for label in trace.blobs
        if not label.startswith(("image/", "pages/"))
    }
    images = {region.image for snapshot in snapshots for region in snapshot.regions}
    images |= {kernel.image for kernel in trace.definitions.kernels if snapshots}
    definitions = changed(trace.definitions, snapshots=snapshots)
    return replace(trace, definitions=definitions, blobs=_blobs(trace, images, pages, others))


def with_calls(trace: Trace, calls: Calls, *notes: str) -> Trace:
    """The calls keep their numbers, and their handles' ids. `notes` say what is missing."""
    recorded = trace.definitions.snapshots
    snapshots, pages = _repaged([one for one in recorded if calls.row_of(one.call) is not None])
    definitions = _definitions(trace, calls, snapshots)
    images = {region.image for snapshot in snapshots for region in snapshot.regions}
    images |= {kernel.image for kernel in definitions.kernels if snapshots}
    measured = _replay_results(trace, calls) | gpu_times_blobs(trace, calls["number"])
    smaller = replace(
        trace,
        header=_header(trace, calls, notes),
        calls=calls,
        definitions=definitions,
        handles=_handles(trace, calls),
        blobs=_blobs(trace, images, pages, measured),
        path=None,
    )
    smaller.header.totals = count_totals(smaller)
    return smaller
