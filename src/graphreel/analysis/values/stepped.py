"""One launch's values, and a walk through them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from graphreel.analysis.evidence_text import cite_node
from graphreel.analysis.findings import Evidence, cite
from graphreel.analysis.values.launch_pairing import launch_number
from graphreel.analysis.values.memory import (
    MemoryImage,
    MemoryLayout,
    Span,
    join_changes,
    recorded_pages,
)
from graphreel.errors import TraceError
from graphreel.format.array_types import Addresses, Indices, Mask
from graphreel.format.lazy import select_blobs
from graphreel.format.records import Kernel
from graphreel.format.trace import Pages
from graphreel.format.values import (
    PAGE_LEFT_OUT,
    Buffer,
    Changes,
    LaunchValues,
    StepFailure,
    changes_label,
    read_values,
    unpack_changes,
)
from graphreel.model.guesses import is_arena
from graphreel.model.labels import location_label, node_label
from graphreel.model.run import Run

MERGED_GAP = 64 << 10


@dataclass(frozen=True, eq=False)
class SteppedLaunch:
    run: Run
    values: LaunchValues
    blobs: Mapping[str, bytes]
    """These hold the changes."""

    def __len__(self) -> int:
        return len(self.values.steps)

    @cached_property
    def layout(self) -> MemoryLayout:
        return MemoryLayout(self.values.regions)

    @property
    def pages(self) -> Pages:
        return self.run.derived(recorded_pages)

    @cached_property
    def launch_row(self) -> int:
        return self.run.calls.row_of(self.values.call) or 0

    @cached_property
    def number(self) -> int:
        return launch_number(self.run, self.launch_row)

    def _labels(self) -> Iterator[str]:
        for index, step in enumerate(self.values.steps):
            yield from (changes_label(self.values.call, index, part) for part in range(step.parts))

    def changes_alone(self) -> Mapping[str, bytes]:
        return select_blobs(self.blobs, self._labels())

    def is_same_as(self, repeat: "SteppedLaunch") -> bool:
        """Whether a second pass, from the same memory, changed the same bytes."""
        labels = list(self._labels())
        same = (self.blobs[label] == repeat.blobs[label] for label in labels)
        return labels == list(repeat._labels()) and all(same)

    def changes(self, step: int) -> Changes:
        parts = []
        for part in range(self.values.steps[step].parts):
            if (label := changes_label(self.values.call, step, part)) not in self.blobs:
                raise TraceError(f"the trace lacks the values of {self.label(step)}")
            parts.append(unpack_changes(self.blobs[label]))
        return join_changes(parts)

    def has_values(self, step: int) -> bool:
        return self.values.steps[step].outcome in ("ran", "recorded")

    def row(self, step: int) -> int:
        return self.run.calls.row_of(self.values.steps[step].call) or 0

    def kernel(self, step: int) -> Kernel:
        """It has no name if the step is other work."""
        return self.run.trace.definitions.kernels[int(self.run.calls.at("kernel", self.row(step)))]

    def label(self, step: int) -> str:
        return node_label(self.run, self.values.steps[step].node, self.row(step))

    def _creating_row(self, step: int) -> int:
        """The call that made the node. The line of an update seldom tells nodes apart."""
        node = self.values.steps[step].node
        return (
            int(self.run.nodes.first_param_row[node])
            if self.run.nodes.graph[node]
            else self.row(step)
        )

    def location(self, step: int) -> str:
        return location_label(self.run.trace, self._creating_row(step))

    def cite(self, step: int, role: str, detail: str = "") -> Evidence:
        node, text = self.values.steps[step].node, f"{self.label(step)}{detail}"
        return cite_node(self.run, self._creating_row(step), node, text, role)

    def cite_launch(self, more: str = "") -> Evidence:
        detail = f"launch {self.number:,}, replayed node by node on {self.values.device.name}{more}"
        return cite(self.run.trace, "launched", self.launch_row, detail)

    @property
    def failure(self) -> StepFailure | None:
        """A fault, hang or crash on the program's own data. Later stages change that data."""
        stop = self.values.stop
        is_own = stop and stop.stage in ("values", "repeat", "races", "hidden races")
        return stop if is_own and not self.values.stale_pointers else None

    def allocating_row(self, buffer: Buffer) -> int | None:
        return None if buffer.call is None else self.run.calls.row_of(buffer.call)

    @cached_property
    def _is_page_kept(self) -> Mask:
        return np.asarray(self.layout.numbers() != PAGE_LEFT_OUT)

    def holds(self, span: Span) -> bool:
        """`bisect -o` leaves out large buffers that no node changes."""
        return span[0] >= span[1] or bool(self._is_page_kept[self.layout.pages_of(span)].all())

    @cached_property
    def pointed_addresses(self) -> Addresses:
        return pointed_addresses(self.values)

    @cached_property
    def changed_chunks(self) -> Indices:
        """Those that any step changed."""
        own = (self.changes(step)[0] for step in range(len(self)))
        return np.unique(np.concatenate([np.zeros(0, np.int64), *own]))

    def downstream(self, step: int) -> list[int]:
        """The steps that wait for this one, however indirectly."""
        reached = {step}
        for index, each in enumerate(self.values.steps[step + 1 :], step + 1):
            if not reached.isdisjoint(each.after):
                reached.add(index)
        return sorted(reached - {step})

    @cached_property
    def lasting_buffers(self) -> list[Buffer]:
        """The buffers that outlast any one node, smallest first."""
        return sorted(
            (each for each in self.values.buffers if not each.is_temporary),
            key=lambda each: each.size,
        )

    @cached_property
    def _bounds(self) -> Addresses:
        bounds = [(each.address, each.address + each.size) for each in self.lasting_buffers]
        return np.array(bounds, np.int64).reshape(-1, 2).T

    def buffers_in(self, span: Span) -> Iterator[Buffer]:
        """The lasting buffers that meet a span. A block comes before the region around it."""
        meets = (self._bounds[0] < span[1]) & (span[0] < self._bounds[1])
        return (self.lasting_buffers[each] for each in np.flatnonzero(meets).tolist())


def pointed_addresses(values: LaunchValues) -> Addresses:
    own = (each.address for step in values.steps for each in step.pointers if each.is_sure)
    return np.unique(np.fromiter(own, np.int64))


def end_in_arena(pointed: Addresses, buffer: Buffer, address: int) -> int:
    """Where the part of the buffer that begins at this pointer ends."""
    end = buffer.address + buffer.size
    first, following, stop = np.searchsorted(pointed, [buffer.address, address + 1, end])
    return int(pointed[following]) if is_arena(stop - first) and following < stop else end


def stepped_launches(run: Run) -> list[SteppedLaunch]:
    """The launches whose values the trace holds."""
    return [SteppedLaunch(run, each, run.trace.blobs) for each in read_values(run.trace)]


def stepped_by_row(run: Run) -> dict[int, SteppedLaunch]:
    return {each.launch_row: each for each in run.derived(stepped_launches)}


def final_memory(stepped: SteppedLaunch) -> MemoryImage:
    """The memory after the last step."""
    memory = MemoryImage(stepped.layout, stepped.pages)
    for step in range(len(stepped)):
        memory.put(stepped.changes(step))
    return memory


class StepCursor:
    """The memory before and after one step. It moves only forwards."""

    def __init__(self, stepped: SteppedLaunch) -> None:
        self.stepped, self.step = stepped, -1
        self.before, self.after = (MemoryImage(stepped.layout, stepped.pages) for _ in range(2))
        self.changes = join_changes([])
        self.is_changed = np.zeros(stepped.layout.chunk_count, bool)
        """For each chunk, whether an earlier step changed it."""
        self.spans: list[Span] = []
        """These hold all that the step wrote."""
        self._rewritten: list[Span] = []

    def move_to(self, step: int) -> "StepCursor":
        while self.step < step:
            self.before.put(self.changes)
            self.is_changed[self.changes[0]] = True
            self.step += 1
            self.changes = self.stepped.changes(self.step)
            self.after.put(self.changes)
            listed = self.stepped.values.steps[self.step].rewritten
            self._rewritten = [(address, address + size) for address, size in listed]
            self.spans = [
                *self.stepped.layout.spans(self.changes[0], MERGED_GAP),
                *self._rewritten,
            ]
        return self

    def written(self, span: Span) -> Mask:
        """For each byte, whether the step is known to have written it."""
        mask: Mask = self.after.read(span) != self.before.read(span)
        for start, stop in self._rewritten:
            mask[max(start - span[0], 0) : max(stop - span[0], 0)] = True
        return mask
