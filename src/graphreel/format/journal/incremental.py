"""Reads a growing journal again and again, at the cost of what is new or not yet forgotten."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Array
from graphreel.format.calls import Calls
from graphreel.format.container import map_file
from graphreel.format.journal import definitions as facts
from graphreel.format.journal import layout
from graphreel.format.journal.reader import assemble_trace
from graphreel.format.journal.slots import SLOT, Slots, view_slots
from graphreel.format.trace import Trace

T = TypeVar("T")

_NUMBERED: dict[type, str] = {
    facts.NativeStackDefinition: "stack",
    facts.PythonStackDefinition: "stack",
    facts.KernelDefinition: "kernel",
}


class IncrementalDefinitions(facts.JournalDefinitions):
    """Each is decoded once. Of stacks and kernels it shows those that some calls use."""

    def __init__(self, is_brief: bool = False) -> None:
        """`is_brief` leaves out all stacks, and the regions of snapshots."""
        self._is_brief = is_brief
        self._used: dict[str, list[int]] = {}
        self._decoded: dict[int, int] = {}
        self._numbered: dict[type, dict[int, Any]] = {kind: {} for kind in _NUMBERED}
        self._by_type = defaultdict(list)

    def extend(self, data: memoryview) -> None:
        for chunk in facts.definition_chunks(data):
            if chunk.used > (done := self._decoded.get(chunk.offset, 0)):
                rest = replace(chunk, content=chunk.content[done:], used=chunk.used - done)
                for each in facts.decode_definitions(rest):
                    if self._is_brief and isinstance(
                        each, facts.NativeStackDefinition | facts.PythonStackDefinition
                    ):
                        continue
                    if self._is_brief and isinstance(each, facts.MemoryDefinition):
                        each.regions = []
                    if isinstance(
                        each,
                        facts.NativeStackDefinition
                        | facts.PythonStackDefinition
                        | facts.KernelDefinition,
                    ):
                        self._numbered[type(each)][each.number] = each
                    else:
                        self._by_type[type(each)].append(each)
                self._decoded[chunk.offset] = chunk.used
        if not hasattr(self, "schema"):
            self.schema = facts.schema_of(self[facts.ProcessDefinition])

    def narrow(self, slots: Slots) -> None:
        kernels = Calls(len(slots), slots.field)["kernel"]
        self._used["kernel"] = np.unique(kernels).tolist()
        self._used["stack"] = np.unique(slots.raw["stack"]).tolist()

    def __getitem__(self, kind: type[T]) -> list[T]:
        if kind not in self._numbered:
            return self._by_type[kind]
        known = self._numbered[kind]
        return [known[number] for number in self._used[_NUMBERED[kind]] if number in known]


class IncrementalReader:
    """Calls keep their numbers from one read to the next. Handles' names do not."""

    FAILED = "failed"

    def __init__(self, path: Path) -> None:
        self.path = path
        self.count = 0
        """How many calls the process had made at the last `advance`."""
        self._definitions = IncrementalDefinitions()
        self._seen: dict[int, int] = {}
        # The calls that are not forgotten, by the offset of their chunk and their place in it.
        self._chunk = self._place = self._numbers = np.zeros(0, np.int64)
        self._arrivals: list[tuple[Array, Array]] = []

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
            seen = self._seen.get(offset, 0)
            if chunk.used > seen and len(new := view_slots(chunk)[seen:]):
                if new["operation"].max() >= len(operations):
                    raise TraceError("the journal is damaged: a call names an unknown function")
                made |= {operations[code][0] for code in np.unique(new["operation"]).tolist()}
                made |= {self.FAILED} if new["result"].any() else set()
                self._arrivals.append((np.full(len(new), offset), seen + np.arange(len(new))))
                self._seen[offset], self.count = seen + len(new), self.count + len(new)
        return made

    def read(self) -> Trace:
        """The calls up to the last `advance`, but for those that were forgotten."""
        parts = zip((self._chunk, self._place), *self._arrivals, strict=True)
        chunk, place = map(np.concatenate, parts)
        new = len(chunk) - len(self._numbers)
        self._numbers = np.append(self._numbers, np.arange(self.count - new, self.count) + 1)
        order = np.lexsort((place, chunk))
        chunk, place, self._arrivals = chunk[order], place[order], []
        offsets, firsts = np.unique(chunk, return_index=True)
        places = dict(zip(offsets.tolist(), np.split(place, firsts[1:]), strict=False))
        copied = [view_slots(self._chunks[offset])[own] for offset, own in places.items()]
        order = np.argsort(np.concatenate([np.zeros(0, SLOT), *copied])["start"], kind="stable")
        self._chunk, self._place = chunk[order], place[order]

        chunks = [self._chunks[offset] for offset in places]
        slots = Slots(self._data, chunks, copied, self._definitions.schema)
        self._definitions.narrow(slots)
        trace = assemble_trace(self.path, self._data, slots, self._definitions)
        return replace(trace, calls=trace.calls.replace(number=self._numbers), path=None)

    def keep_only(self, rows: Array) -> None:
        """Forgets the other rows of the last `read`."""
        self._chunk, self._place = self._chunk[rows], self._place[rows]
        self._numbers = self._numbers[rows]
