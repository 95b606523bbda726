"""For a buffer that the runs compute with different kernels: what did those start from?"""

from dataclasses import dataclass

import numpy as np

from graphreel.analysis.compare.buffers import BufferContents, BufferHistory
from graphreel.analysis.compare.distances import Distances
from graphreel.analysis.compare.run_pair import PairedInput, PairedStep, RunPair
from graphreel.analysis.compare.work import DEVICE_COPY, KERNEL
from graphreel.format.array_types import Indices
from graphreel.model.arrays import NONE

_MOST_UNPAIRED = 256


@dataclass(frozen=True)
class _Region:
    """Work without a partner that leads to a buffer, and what it reads from other work."""

    works: list[int]
    sources: list[BufferContents]


def _region(
    history: BufferHistory, work: int, record: int, partners: Indices, includes_work: bool = False
) -> _Region:
    log, works, sources = history.log, set[int](), {}
    waiting = [BufferContents(int(log.addresses[record]), record, work, int(log.param_row[work]))]
    for contents in waiting:
        if (writer := contents.writer) in works:
            continue
        is_unpaired = writer != NONE and (partners[writer] == NONE or log.kind[writer] != KERNEL)
        is_unpaired |= includes_work and writer == work
        is_inside = is_unpaired and log.kind[writer] in (KERNEL, DEVICE_COPY)
        is_same_step = not log.launch[work] or log.row[writer] == log.row[work]
        if not (is_inside and is_same_step) or len(works) == _MOST_UNPAIRED:
            sources[contents.record] = contents
            continue
        works.add(writer)
        for pointer in dict.fromkeys(history.pointers(writer).values()):
            read = history.before(pointer, writer, int(log.param_row[writer]), False)
            if read and not history.is_outside_op(writer, pointer):
                waiting.append(read)
    return _Region(sorted(works), list(sources.values()))


class UnpairedRegions:
    def __init__(self, runs: RunPair, step: PairedStep) -> None:
        self._runs, self._step = runs, step
        partners = runs.pairs.partner_in_trace, runs.pairs.partner_in_reference
        self._one, self._other = map(_region, runs.histories, step.works, step.records, partners)
        # A paired kernel is the common start only if the other run goes on from its partner.
        if not self._is_common_start(self._one, self._other, partners[0]):
            self._one = _region(
                runs.histories[0], step.reference_work, step.reference_record, partners[0], True
            )
        if not self._is_common_start(self._other, self._one, partners[1]):
            self._other = _region(
                runs.histories[1], step.trace_work, step.trace_record, partners[1], True
            )
        self.works = self._one.works, self._other.works

    @staticmethod
    def _is_common_start(region: _Region, other: _Region, partners: Indices) -> bool:
        if region.works or not region.sources:
            return True
        return partners[region.sources[0].writer] in {each.writer for each in other.sources}

    def _distances(self, ones: Indices, others: Indices) -> Distances:
        """From each of some fingerprints of the reference to each of some of the trace."""
        records = np.repeat(ones, len(others)), np.tile(others, len(ones))
        return self._runs.ruler.distances(*records).reshape(len(ones), len(others))

    def _records(self, side: int) -> Indices:
        """What the region reads, and then what it computes on its way."""
        region, log = (self._one, self._other)[side], self._runs.logs[side]
        inside = [record for work in region.works for record in log.records_of(work)]
        return np.array([each.record for each in region.sources] + inside, np.int64)

    def inputs(self, noise: float) -> list[PairedInput]:
        """Sources that stand for each other. Those that paired kernels wrote come first."""
        runs, ones, others = self._runs, self._one.sources, self._other.sources
        records = self._records(0), self._records(1)
        from_ones = self._distances(records[0][: len(ones)], records[1])
        from_others = self._distances(records[0], records[1][: len(others)]).T
        is_settled = [
            each.min(axis=1, initial=np.inf) <= noise for each in (from_ones, from_others)
        ]
        paired, unsettled = [], []
        for one, is_one_settled in zip(ones, is_settled[0], strict=True):
            for other, is_other_settled in zip(others, is_settled[1], strict=True):
                read = PairedInput(one, other)
                if read.writers == self._step.works:
                    continue
                if runs.are_partners(*read.writers) and runs.trace.kind[other.writer] == KERNEL:
                    paired += [read] if self._is_same_argument(read) else []
                elif not is_one_settled and not is_other_settled and self._is_alike(read):
                    unsettled.append(read)
        return paired + unsettled

    def _is_same_argument(self, read: PairedInput) -> bool:
        sides = zip(self._runs.logs, read.records, strict=True)
        return len({log.records["arg_offset"][record] for log, record in sides}) == 1

    def _is_alike(self, read: PairedInput) -> bool:
        """The output of a paired kernel stands only for that of its partner."""
        runs, (one, other) = self._runs, read.writers
        are_computed = NONE not in read.writers and (
            runs.reference.kind[one] == runs.trace.kind[other] == KERNEL
        )
        if are_computed and runs.pairs.partner_in_trace[one] != NONE:
            return False
        dtypes = {
            types.of(record).dtype
            for types, record in zip(runs.ruler.types, read.records, strict=True)
        }
        return len({*runs.sizes(read)}) == 1 and len(dtypes) == 1
