"""What a worker needs to step through one launch."""

from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from graphreel.analysis.values.memory import MemoryImage, MemoryLayout, Span
from graphreel.analysis.values.stored_pointers import stale_pointer_candidates
from graphreel.analysis.values.unwritten_memory import (
    UnwrittenBuffer,
    result_spans,
    unwritten_buffers,
)
from graphreel.errors import GraphreelError, TraceError
from graphreel.format.array_types import CallRows, Mask
from graphreel.format.records import PAGE_SIZE, Device, Region, Snapshot, Texture
from graphreel.format.trace import Pages
from graphreel.format.values import (
    MAX_MEMORY_BYTES,
    Buffer,
    LaunchValues,
    NodePointer,
    NodeStep,
    Stage,
    StalePointer,
)
from graphreel.model.address_ranges import AddressSet
from graphreel.model.allocations import Allocations
from graphreel.model.dtypes import declared_dtype
from graphreel.model.facts import Facts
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
from graphreel.replay.stepping.flat_graph import FlatNode, flatten_launch, members_of
from graphreel.replay.stepping.launch_selection import LaunchStart, faulted_launch
from graphreel.replay.stepping.recent_uploads import with_pages
from graphreel.replay.unreplayable import USES_GRAPH_MEMORY, unreplayable_nodes, unrestored_inputs
from graphreel.spec.frameworks import READ
from graphreel.text import size_text

WORKING_KINDS = ("kernel", "memcpy", "memset", "memory_ops", "conditional")


@dataclass(frozen=True)
class StepOptions:
    kernels: tuple[Path, ...] = ()
    """The user's own code, in place of the trace's."""
    only_across_vendors: bool = False
    """Where the trace's own code can run, it does."""
    finds_faults: bool = False
    """Whether the launch also runs again, in other orders, and with other contents in memory."""
    needs_values: bool = True
    """If not, outputs that a node wrote with their old bytes matter only for races."""


@dataclass(frozen=True)
class WorkerStage:
    """What a worker is doing, in case it does not survive."""

    launch: int
    """An index into its plans."""
    name: Stage
    pointer: StalePointer | None = None


@dataclass
class StepPlan:
    values: LaunchValues
    """A step that is `recorded` here may yet turn out to have no output in the trace."""
    groups: list[list[FlatNode]]
    """Each step's nodes."""
    options: StepOptions
    textures: list[Texture]
    pages: dict[str, bytes]
    """Blobs that its regions use, and that the trace lacks."""
    results: list[Span] = field(default_factory=list)
    """The buffers that outlive the launch."""
    unwritten: list[UnwrittenBuffer] = field(default_factory=list)
    stale_pointers: list[StalePointer] = field(default_factory=list)
    """It is not yet known whether a node follows them."""


def _with_zeros(run: Run, start: LaunchStart, nodes: list[FlatNode]) -> list[Region]:
    """Adds what has an address but no recorded bytes: graph memory, and later allocations."""
    allocations = run.derived(Allocations)
    rows = np.array([each.param_row for each in nodes], np.int64)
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
        is_live = allocations.is_block & (allocations.allocated < row) & (row < allocations.freed)
        for block in np.flatnonzero(is_live & layout.holds(allocations.address)).tolist():
            self.index(int(allocations.address[block]), block, is_live=True)

    def _call(self, allocation: int) -> int | None:
        made = self._allocations.allocated
        return None if allocation < 0 else int(self._run.calls["number"][made[allocation]])

    def index(self, address: int, allocation: int, is_live: bool = False) -> int:
        region_index = self._layout.region_at(address) or 0
        if allocation < 0 or not self._allocations.is_block[allocation]:
            return region_index
        if allocation not in self._blocks:
            region, self._blocks[allocation] = self.all[region_index], len(self.all)
            start = max(int(self._allocations.address[allocation]), region.address)
            stop = min(int(self._allocations.end[allocation]), region.address + region.size)
            is_temporary = bool(self._allocations.is_captured[allocation]) and not is_live
            self.all.append(Buffer(start, stop - start, self._call(allocation), "", is_temporary))
        return self._blocks[allocation]


def _declared_dtype(run: Run, row: int, arg_offset: int) -> str:
    kernel = run.trace.definitions.kernels[run.calls["kernel"][row]]
    found = argument_at(kernel, arg_offset)
    return declared_dtype(parameter_types(kernel)[found[0] - 1]) if found else ""


def _pointers_into(run: Run, layout: MemoryLayout, rows: CallRows) -> tuple[Pointers, Mask]:
    """With a mask of those that are sure."""
    found = find_pointers(
        run, rows, AddressSet(layout.starts, layout.starts + layout.sizes), dead=True
    )
    allocations, is_whole = run.derived(Allocations), is_whole_argument(run, found)
    between_blocks = np.append(allocations.is_cached_segment | allocations.is_graph_pool, False)
    found = found[layout.holds(found.address) & (is_whole | ~between_blocks[found.allocation])]
    is_sure, known = is_whole_argument(run, found), found.allocation >= 0
    is_sure[known] |= ~may_be_padding(run, found[known])
    return found, is_sure


def _why_unreplayable(run: Run, start: LaunchStart, rows: CallRows) -> dict[int, str]:
    """Why nodes cannot run, by their param rows."""
    unreplayable = unreplayable_nodes(run, rows, start.regions)
    # To find a fault, running on zeros is better than not running.
    if start.row == faulted_launch(run):
        return {row: why for row, why in unreplayable.items() if why != USES_GRAPH_MEMORY}
    return unreplayable


def _step(
    run: Run, group: list[FlatNode], writing_rows: set[int], unreplayable: dict[int, str]
) -> NodeStep:
    """`writing_rows` are the copies and fills whose destination is recorded."""
    members = members_of(group)
    for each in members:
        writes_nothing = each.kind in ("memcpy", "memset") and each.param_row not in writing_rows
        operation = run.calls.operation(each.param_row)
        if writes_nothing or operation.name == "wait_value":
            each.kind = "empty"
    step = NodeStep(group[-1].node, int(run.calls["number"][group[-1].param_row]))
    step.after = sorted({earlier for node in group for earlier in node.after})
    step.others = [each.node for each in members if each is not group[-1]]
    if reasons := [
        unreplayable[each.param_row] for each in members if each.param_row in unreplayable
    ]:
        step.outcome, step.why = "recorded", reasons[0]
    elif not any(each.kind in WORKING_KINDS for each in members):
        step.outcome = "idle"
    return step


def _planned_values(run: Run, start: LaunchStart, groups: list[list[FlatNode]]) -> LaunchValues:
    members = [(step, each) for step, group in enumerate(groups) for each in members_of(group)]
    layout = MemoryLayout(_with_zeros(run, start, [each for _, each in members]))
    members = [(step, each) for step, each in members if each.kind not in ("empty", "free")]
    rows = np.array([each.param_row for _, each in members], np.int64)
    found, is_sure = _pointers_into(run, layout, rows)
    is_input = run.derived(Facts).access(found.row, found.arg_offset, found.address) == READ
    writing_rows = set(found.row[found.arg_offset == DESTINATION].tolist())
    unreplayable, buffers = _why_unreplayable(run, start, rows), _Buffers(run, layout, start.row)
    steps = [_step(run, group, writing_rows, unreplayable) for group in groups]
    columns = found.call_index, found.arg_offset, found.address, found.size, found.allocation
    listed = zip(*(each.tolist() for each in (*columns, is_sure, is_input)), strict=True)
    for member, arg_offset, address, size, allocation, *flags in listed:
        step, node = steps[members[member][0]], members[member][1]
        role = pointer_label(run.trace, node.param_row, arg_offset)
        if step.others:
            role += f" of node {run.nodes.number[node.node]}"
        buffer = buffers.index(address, allocation)
        dtype = _declared_dtype(run, node.param_row, arg_offset)
        step.pointers.append(NodePointer(role, address, buffer, dtype, *flags))
        if arg_offset == DESTINATION and not step.others:
            step.rewritten.append((address, min(size, layout.end_of(address) - address)))
    number = int(run.calls["number"][start.row])
    values = LaunchValues(number, Device(""), list(layout.regions), buffers.all, steps)
    values.missed = list(start.missed)
    snapshot = Snapshot(number, start.regions, start.textures)
    values.doubts = list(unrestored_inputs(run, start.row, rows, snapshot))
    return values


def plan_launch(run: Run, start: LaunchStart, options: StepOptions) -> StepPlan:
    groups = flatten_launch(run, start.row)
    values = _planned_values(run, start, groups)
    plan = StepPlan(values, groups, options, start.textures, start.pages)
    if options.finds_faults:
        pages = Pages(with_pages(run.trace, start.pages))
        memory = MemoryImage(MemoryLayout(values.regions), pages)
        step_rows = [[each.param_row for each in members_of(group)] for group in groups]
        rows = np.array([row for own in step_rows for row in own], np.int64)
        plan.results = result_spans(run, start.row, rows, memory.layout)
        plan.stale_pointers = list(stale_pointer_candidates(run, start.row, values, memory))
        if start.is_recorded:
            plan.unwritten = unwritten_buffers(run, start.row, step_rows, memory)
    return plan
