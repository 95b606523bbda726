"""What the memory behind a pointer held at some point of a run, and what had written it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import chain, pairwise, takewhile

import numpy as np

from graphreel.analysis.compare.work import DEVICE_COPY, DOWNLOAD, KERNEL, WorkLog
from graphreel.format.array_types import Addresses, Indices
from graphreel.format.fingerprints import WHOLE_BYTES, BufferFlag
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NONE, Timeline, factorize, hash_rows, take_or
from graphreel.model.dtypes import words_of
from graphreel.model.facts import Tensor
from graphreel.model.guesses import look_like_addresses
from graphreel.spec.frameworks import READ


@dataclass(frozen=True)
class BufferContents:
    address: int
    record: int
    """The fingerprint of what it held."""
    writer: int
    """The work that last wrote it, or NONE if nothing has since it was allocated."""
    known_at: int
    """The row of the call that held the address, and so says which allocation was meant."""


class BufferHistory:
    def __init__(self, log: WorkLog) -> None:
        self.log = log
        self.pointers, self.tensors = cache(self._pointers), cache(self._tensors)
        self.only_reads = cache(self._only_reads)

    @cached_property
    def _index(self) -> tuple[Addresses, Addresses, Timeline, Indices]:
        """Each distinct range's start and end, and the fingerprints of writes by their range."""
        log = self.log
        writes = np.flatnonzero(~log.has_flag(BufferFlag.IS_DOWNLOADED))
        addresses, sizes = log.addresses[writes], log.sizes[writes]
        first, ranges = factorize(hash_rows(addresses, sizes))
        return addresses[first], addresses[first] + sizes[first], Timeline(ranges, writes), writes

    @property
    def allocations(self) -> Allocations:
        return self.log.run.derived(Allocations)

    @property
    def table_builders(self) -> list[Callable[[], object]]:
        """They build what `pointers` and `before` would on first use, and may run at once."""
        return [lambda: self.allocations.is_cached_segment, lambda: self._index]

    def allocation_at(self, address: int, row: int) -> int:
        return int(self.allocations.at(np.array([address]), np.array([row]))[0])

    def records_before(self, address: int, work: int) -> Iterator[int]:
        """The fingerprints that cover the address, the latest first."""
        starts, ends, timeline, writes = self._index
        covering = np.flatnonzero((starts <= address) & (address < ends))
        record = int(self.log.record_offsets[work])
        while record > 0 and len(covering):
            found = timeline.latest(covering, np.full(len(covering), record - 1))
            if (record := int(take_or(writes, found).max())) != NONE:
                yield record

    def whole_buffers_before(self, addresses: Addresses, works: Indices) -> Indices:
        """In bulk, the last fingerprints that start at the addresses, or NONE."""
        log, (*_, writes) = self.log, self._index
        _, keys = factorize(np.concatenate([log.addresses[writes], addresses]))
        timeline = Timeline(keys[: len(writes)], writes)
        return take_or(writes, timeline.latest(keys[len(writes) :], log.record_offsets[works] - 1))

    def own_record(self, address: int, work: int) -> int:
        """The fingerprint that the work itself has of that buffer, or NONE."""
        log = self.log
        own = log.records_of(work)
        return next((one for one in own if 0 <= address - log.addresses[one] < log.size(one)), NONE)

    def _only_reads(self, row: int, arg_offset: int, address: int) -> bool:
        """Whether the op or the kernel's signature says so."""
        columns = (np.array([each]) for each in (row, arg_offset, address))
        return bool(self.log.facts.access(*columns)[0] == READ)

    def is_of_reader(self, record: int) -> bool:
        """A buffer also gets a fingerprint when a kernel is the first to see what it holds."""
        log, work = self.log, int(self.log.work_of_record[record])
        if log.kind[work] != KERNEL:
            return False
        offset = int(log.records["arg_offset"][record])
        address = self.pointers(work).get(offset, int(log.addresses[record]))
        return self.only_reads(int(log.param_row[work]), offset, address)

    def before(
        self, address: int, work: int, known_at: int, is_read_only: bool
    ) -> BufferContents | None:
        """None if no fingerprint tells."""
        log, allocation = self.log, self.allocation_at(address, known_at)
        allocated = self.allocations.allocated[allocation] if allocation != NONE else 0
        hashes = log.records["hash"]
        record, writer = self.own_record(address, work) if is_read_only else NONE, NONE
        candidates = self.records_before(address, work)
        since_allocation = takewhile(
            lambda each: log.param_row[log.work_of_record[each]] >= allocated, candidates
        )
        for earlier, previous in pairwise(chain(since_allocation, [NONE])):
            record = earlier if record == NONE else record
            has_changed = previous != NONE and hashes[earlier] != hashes[previous]
            if has_changed or not self.is_of_reader(earlier):
                writer = int(log.work_of_record[earlier])
                break
        return None if record == NONE else BufferContents(address, record, writer, known_at)

    def _pointers(self, work: int) -> dict[int, int]:
        """By argument offset, the addresses that the work may read."""
        log, row = self.log, int(self.log.param_row[work])
        if log.kind[work] in (DEVICE_COPY, DOWNLOAD):
            return {0: sum(log.run.calls.value(name, row) for name in ("source", "source_x"))}
        if log.kind[work] != KERNEL:
            return {}
        words, allocations = words_of(np.frombuffer(log.arguments(work), "u1")), self.allocations
        indices = np.flatnonzero(allocations.all_addresses.overlaps(words, words + 1))
        found = allocations.at(words[indices], np.full(len(indices), row))
        # What lies between a framework's blocks is not in use.
        is_pool = allocations.is_cached_segment[found] | allocations.is_graph_pool[found]
        indices = indices[(found != NONE) & ~is_pool]
        return dict(zip((8 * indices).tolist(), words[indices].tolist(), strict=True))

    def _tensors(self, row: int) -> list[Tensor]:
        return self.log.facts.tensors(row)

    def op_tensors(self, work: int) -> list[Tensor]:
        """Empty if the framework did not say."""
        return self.tensors(int(self.log.param_row[work]))

    def is_outside_op(self, work: int, address: int) -> bool:
        """Whether it is a workspace, or a word left over in a struct's padding."""
        tensors = self.op_tensors(work)
        return bool(tensors) and not any(tensor.holds(address) for tensor in tensors)

    def freed_before(self, address: int, known_at: int, work: int) -> int:
        """The row that freed the buffer before the work ran, or NONE."""
        allocations, allocation = self.allocations, self.allocation_at(address, known_at)
        if allocation == NONE or allocations.in_graph_pool[allocation]:
            return NONE
        freed = int(allocations.freed[allocation])
        return freed if freed < self.log.row[work] else NONE

    def table_entries(self, record: int) -> list[int]:
        """The addresses in a buffer that holds nothing else, as far as its bytes were kept."""
        size = self.log.size(record)
        content = self.log.fingerprints.kept_bytes(np.array([record]))[0, : min(size, WHOLE_BYTES)]
        words = np.trim_zeros(words_of(content), "b")
        is_table = size % 8 == 0 and (look_like_addresses(words) | (words == 0)).all()
        return words.tolist() if is_table else []

    def partly_written(self, work: int) -> int:
        """The address of a buffer of which a copy or fill leaves a part as it was, or 0."""
        log = self.log
        own = (one for one in log.records_of(work) if len(self.written_bytes(one)) < log.size(one))
        return next((int(log.addresses[record]) for record in own), 0)

    def written_bytes(self, record: int) -> range:
        """Which bytes of its buffer the write changed, as far as that is known."""
        log, entry = self.log, self.log.records[record]
        work = int(log.work_of_record[record])
        if log.kind[work] != KERNEL:
            call = log.run.calls.call(int(log.param_row[work])).values
            start = call["destination"] + call.get("destination_x", 0) - int(entry["address"])
            if call["height"] <= 1:
                return range(start, start + call["width"] * call.get("element_size", 1))
        elif log.has_flag(BufferFlag.HAS_SHADOW, record) and entry["changed_end"]:
            return range(entry["changed_start"], entry["changed_end"])
        return range(entry["size"])
