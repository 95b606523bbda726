"""Reads a growing journal again and again, at the cost of what is new or not yet forgotten."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import CallRows, Indices
from graphreel.format.calls import Calls
from graphreel.format.container import map_file
from graphreel.format.journal import layout
from graphreel.format.journal.definitions import (
    D,
    JournalDefinitions,
    KernelDefinition,
    MemoryDefinition,
    NativeStackDefinition,
    PythonStackDefinition,
)
from graphreel.format.journal.reader import assemble_trace
from graphreel.format.journal.slots import SLOT, Slots, slot_threads, view_slots
from graphreel.format.trace import Trace

_COLUMN_OF: dict[type, str] = {
    NativeStackDefinition: "stack",
    PythonStackDefinition: "stack",
    KernelDefinition: "kernel",
}


class IncrementalDefinitions(JournalDefinitions):
    """Of stacks and kernels it lists only those that the calls given to `narrow` use."""

    def __init__(self, is_brief: bool = False) -> None:
        """`is_brief` leaves out all stacks, and the regions of snapshots."""
        super().__init__()
        self._is_brief = is_brief
        self._used: dict[str, list[int]] = {}
        self._by_number: dict[type, dict[int, Any]] = {kind: {} for kind in _COLUMN_OF}

    def extend(self, data: memoryview) -> None:
        super().extend(data)
        if self._is_brief:
            self.discard(NativeStackDefinition, PythonStackDefinition)
            for snapshot in self[MemoryDefinition]:
                snapshot.regions = []

    def narrow(self, slots: Slots) -> None:
        kernels = Calls(len(slots), slots.field)["kernel"]
        self._used["kernel"] = np.unique(kernels).tolist()
        self._used["stack"] = np.unique(slots.raw["stack"]).tolist()

    def __getitem__(self, kind: type[D]) -> list[D]:
        if kind not in _COLUMN_OF:
            return super().__getitem__(kind)
        new: list[Any] = self.take_new(kind)
        known = self._by_number[kind]
        known |= {each.number: each for each in new}
        return [known[number] for number in self._used[_COLUMN_OF[kind]] if number in known]


class IncrementalReader:
    """Calls keep their numbers from one read to the next. Handles do not keep their ids."""

    FAILED = "failed"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0
        """How many calls the process had made at the last `advance`."""
        self._definitions = IncrementalDefinitions()
        self._slots_seen: dict[int, int] = {}
        # The calls that are not forgotten, by the offset of their chunk and their index in it.
        self._chunk = self._index = self._numbers = np.zeros(0, np.int64)
        self._arrivals: list[tuple[Indices, Indices]] = []

    def advance(self) -> set[str]:
        """Takes in the new calls. Returns their operations, with FAILED if one of them failed."""
        self._data = map_file(self.path)
        layout.parse_header(self._data)
        chunks = layout.chunks_of(self._data)
        self._chunks = {each.offset: each for each in chunks if each.kind == layout.CALLS_CHUNK}
        # Calls first: whatever they refer to is defined by now.
        self._definitions.extend(self._data)
        operations, made = self._definitions.schema.operations, set()
        for offset, chunk in self._chunks.items():
            seen = self._slots_seen.get(offset, 0)
            if chunk.used > seen and len(new := view_slots(chunk)[seen:]):
                if new["operation"].max() >= len(operations):
                    raise TraceError("the journal is damaged: a call names an unknown function")
                made |= {operations[code][0] for code in np.unique(new["operation"]).tolist()}
                if new["result"].any():
                    made.add(self.FAILED)
                self._arrivals.append((np.full(len(new), offset), seen + np.arange(len(new))))
                self._slots_seen[offset], self.count = seen + len(new), self.count + len(new)
        return made

    def read(self) -> Trace:
        """The calls up to the last `advance`, except those that were forgotten."""
        parts = zip((self._chunk, self._index), *self._arrivals, strict=True)
        chunk, index = map(np.concatenate, parts)
        new = len(chunk) - len(self._numbers)
        self._numbers = np.append(self._numbers, np.arange(self.count - new, self.count) + 1)
        order = np.lexsort((index, chunk))
        chunk, index, self._arrivals = chunk[order], index[order], []
        offsets, firsts = np.unique(chunk, return_index=True)
        chunks = [self._chunks[offset] for offset in offsets.tolist()]
        wanted = list(zip(chunks, np.split(index, firsts[1:]), strict=False))
        copied = [view_slots(each)[indices] for each, indices in wanted]
        threads = [slot_threads(each)[indices] for each, indices in wanted]
        order = np.argsort(np.concatenate([np.zeros(0, SLOT), *copied])["start"], kind="stable")
        self._chunk, self._index = chunk[order], index[order]

        slots = Slots(self._data, chunks, copied, threads, self._definitions.schema)
        self._definitions.narrow(slots)
        trace = assemble_trace(self.path, self._data, slots, self._definitions)
        return replace(trace, calls=trace.calls.replace(number=self._numbers), path=None)

    def keep_only(self, rows: CallRows) -> None:
        """Forgets the other rows of the last `read`."""
        self._chunk, self._index = self._chunk[rows], self._index[rows]
        self._numbers = self._numbers[rows]
