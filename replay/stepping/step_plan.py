"""What a worker needs to step through one launch."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from graphreel.analysis.values.elements import declared_dtype
from graphreel.analysis.values.memory import MemoryLayout
from graphreel.errors import GraphreelError, TraceError
from graphreel.format.array_types import Array
from graphreel.format.records import PAGE_SIZE, Device, Region, Snapshot
from graphreel.format.values import MAX_MEMORY_BYTES, Buffer, LaunchValues, NodePointer, NodeStep
from graphreel.model.address_ranges import AddressSet
from graphreel.model.allocations import Allocations
from graphreel.model.kernels import argument_at, parameter_types
from graphreel.model.pointers import (
    DESTINATION,
    Pointers,
    find_pointers,
    is_whole_argument,
    may_be_padding,
    pointer_label,
)
from graphreel.model.run import Run
from graphreel.replay.stepping.flat_graph import FlatNode, flatten_launch
from graphreel.replay.stepping.launch_selection import LaunchStart, faulted_launch
from graphreel.replay.unreplayable import USES_GRAPH_MEMORY, lacks_textures, unreplayable_nodes
from graphreel.text import size_text

WORKING_KINDS = ("kernel", "memcpy", "memset", "memory_ops", "conditional")


@dataclass(frozen=True)
class StepOptions:
    kernels: tuple[Path, ...] = ()
    """The user's own code, in place of the trace's."""
    only_across_vendors: bool = False
    """Where the trace's own code can run, it does."""
    repeat: bool = False
    races: bool = False


@dataclass(frozen=True)
class StepPlan:
    values: LaunchValues
    """A step that is `recorded` here may yet turn out to have no output in the trace."""
    groups: list[list[FlatNode]]
    """Each step's nodes."""
    options: StepOptions


def _with_zeros(run: Run, start: LaunchStart, pieces: list[FlatNode]) -> list[Region]:
    """Adds what has an address but no recorded bytes: graph memory, and later allocations."""
    allocations = run.derived(Allocations)
    rows = np.array([each.param_row for each in pieces], np.int64)
    addresses = find_pointers(run, rows).address
    live = allocations.segment_at(addresses, np.full(len(addresses), start.row))
    live = live[live >= 0]
    live = live[allocations.is_from_alloc_node[live] | (not start.is_recorded)]
    wanted = np.union1d(
        live, np.flatnonzero(allocations.is_from_alloc_node & np.isin(allocations.allocated, rows))
    )
    regions = sorted((each for each in start.regions if each.size), key=lambda each: each.address)
    recorded = MemoryLayout(regions)
    taken = AddressSet(recorded.starts, recorded.starts + recorded.sizes)
    wanted = wanted[~taken.overlaps(allocations.address[wanted], allocations.end[wanted])]
    for on_host in False, True:
        added = allocations.addresses_of(wanted[allocations.on_host[wanted] == on_host])
        for first, end in zip(added.begins.tolist(), added.ends.tolist(), strict=True):
            if end - first > MAX_MEMORY_BYTES:
                raise GraphreelError(f"the launch allocates {size_text(end - first)}")
            zeros = bytes(4 * -(-(end - first) // PAGE_SIZE))
            regions.append(Region(first, end - first, zeros, b"", on_host))
    regions.sort(key=lambda each: each.address)
    if any(a.address + a.size > b.address for a, b in pairwise(regions)):
        raise TraceError("two regions of the launch's recorded memory overlap")
    # The soft GPU computes nothing, so what a launch left there is no result.
    if any(device.kind == "soft" for device in run.trace.header.devices):
        return [replace(each, after=b"") for each in regions]
    return regions


class _Buffers:
    """The regions, the blocks that live at the launch, and those that nodes point to."""

    def __init__(self, run: Run, layout: MemoryLayout, row: int) -> None:
        self._run, self._layout = run, layout
        self._allocations = allocations = run.derived(Allocations)
        owners = allocations.segment_at(layout.starts, np.full(len(layout.starts), row))
        self.all = [
            Buffer(each.address, each.size, self._call(owner), each.symbol)
            for each, owner in zip(layout.regions, owners.tolist(), strict=True)
        ]
        self._blocks: dict[int, int] = {}
        lives = allocations.is_block & (allocations.allocated < row) & (row < allocations.freed)
        for block in np.flatnonzero(lives & layout.holds(allocations.address)).tolist():
            self.index(int(allocations.address[block]), block, lives=True)

    def _call(self, allocation: int) -> int | None:
        made = self._allocations.allocated
        return None if allocation < 0 else int(self._run.calls["number"][made[allocation]])

    def index(self, address: int, allocation: int, lives: bool = False) -> int:
        place = self._layout.region_at(address) or 0
        if allocation < 0 or not self._allocations.is_block[allocation]:
            return place
        if allocation not in self._blocks:
            region, self._blocks[allocation] = self.all[place], len(self.all)
            start = max(int(self._allocations.address[allocation]), region.address)
            stop = min(int(self._allocations.end[allocation]), region.address + region.size)
            is_temporary = bool(self._allocations.is_captured[allocation]) and not lives
            self.all.append(Buffer(start, stop - start, self._call(allocation), "", is_temporary))
        return self._blocks[allocation]


def _declared(run: Run, row: int, place: int) -> str:
    kernel = run.trace.definitions.kernels[run.calls["kernel"][row]]
    found = argument_at(kernel, place)
    return declared_dtype(parameter_types(kernel)[found[0] - 1]) if found else ""


def _pointers_into(run: Run, layout: MemoryLayout, rows: Array) -> tuple[Pointers, Array]:
    """With a mask of those that are sure."""
    found = find_pointers(
        run, rows, AddressSet(layout.starts, layout.starts + layout.sizes), dead=True
    )
    allocations, alone = run.derived(Allocations), is_whole_argument(run, found)
    between_blocks = np.append(allocations.is_cached_segment | allocations.is_graph_pool, False)
    found = found[layout.holds(found.address) & (alone | ~between_blocks[found.allocation])]
    is_sure, known = is_whole_argument(run, found), found.allocation >= 0
    is_sure[known] |= ~may_be_padding(run, found[known])
    return found, is_sure


def _lacking(run: Run, start: LaunchStart, pieces: list[FlatNode]) -> dict[int, str]:
    """Why nodes cannot run, by the call that holds their parameters."""
    param_rows = np.array([each.param_row for each in pieces], np.int64)
    lacking = unreplayable_nodes(run, param_rows, start.regions)
    # To find a fault, running on zeros is better than not running.
    if start.row == faulted_launch(run):
        return {row: why for row, why in lacking.items() if why != USES_GRAPH_MEMORY}
    return lacking


def _step(
    run: Run, group: list[FlatNode], places: dict[int, set[int]], lacking: dict[int, str]
) -> NodeStep:
    members = [each for piece in group for each in piece.walk()]
    obstacles = [lacking[each.param_row] for each in members if each.param_row in lacking]
    for each in members:
        writes_nothing = each.kind in ("memcpy", "memset") and DESTINATION not in places[id(each)]
        if writes_nothing or run.calls.operation(each.param_row).name == "wait_value":
            each.kind = "empty"
    step = NodeStep(group[-1].node, int(run.calls["number"][group[-1].param_row]))
    step.after = sorted({earlier for piece in group for earlier in piece.after})
    step.others = [each.node for each in members if each is not group[-1]]
    if obstacles:
        step.outcome, step.why = "recorded", obstacles[0]
    elif not any(each.kind in WORKING_KINDS for each in members):
        step.outcome = "idle"
    return step


def plan_launch(run: Run, start: LaunchStart, wishes: StepOptions) -> StepPlan:
    groups = flatten_launch(run, start.row)
    members = [(n, each) for n, group in enumerate(groups) for p in group for each in p.walk()]
    layout = MemoryLayout(_with_zeros(run, start, [each for _, each in members]))
    members = [(n, each) for n, each in members if each.kind not in ("empty", "free")]
    rows = np.array([each.param_row for _, each in members], np.int64)
    found, is_sure = _pointers_into(run, layout, rows)
    columns = (
        found.call_index,
        found.arg_offset,
        found.address,
        found.size,
        found.allocation,
        is_sure,
    )
    listed = list(zip(*(each.tolist() for each in columns), strict=True))
    places: dict[int, set[int]] = {id(e): set() for g in groups for p in g for e in p.walk()}
    for owner, place, *_ in listed:
        places[id(members[owner][1])].add(place)
    lacking = _lacking(run, start, [each for _, each in members])
    steps = [_step(run, group, places, lacking) for group in groups]
    buffers = _Buffers(run, layout, start.row)
    for owner, place, address, size, allocation, sure in listed:
        step, piece = steps[members[owner][0]], members[owner][1]
        role = pointer_label(run.trace, piece.param_row, place)
        role += f" of node {run.nodes.number[piece.node]}" * bool(step.others)
        buffer = buffers.index(address, allocation)
        dtype = _declared(run, piece.param_row, place)
        step.pointers.append(NodePointer(role, address, buffer, dtype, sure))
        if place == DESTINATION and not step.others:
            region = buffers.all[layout.region_at(address) or 0]
            step.rewritten.append((address, min(size, region.address + region.size - address)))
    number = int(run.calls["number"][start.row])
    values = LaunchValues(number, Device(""), list(layout.regions), buffers.all, steps)
    values.notes = list(start.notes)
    if lacks_textures(run, start.row, Snapshot(number, [])):
        values.notes.append("nodes that use a texture: the program's textures are not restored")
    return StepPlan(values, groups, wishes)
