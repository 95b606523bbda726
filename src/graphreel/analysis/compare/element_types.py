"""The type of the values behind each fingerprint: the framework's word, or else a guess."""

from functools import cached_property

import numpy as np

from graphreel.analysis.compare.work import KERNEL, WorkLog
from graphreel.analysis.values.elements import ElementType, choose_dtype
from graphreel.format.array_types import Indices
from graphreel.format.fingerprints import HEAD_BYTES, WHOLE_BYTES
from graphreel.format.ragged import Ragged
from graphreel.model.arrays import NONE, factorize, hash_rows, indices_by_key
from graphreel.model.dtypes import declared_dtype
from graphreel.model.facts import Tensor
from graphreel.model.kernels import argument_at, parameter_types

_RECORDS_SAMPLED = 64


class ElementTypes:
    """What one argument of one kernel points to has one type, so a guess can use many buffers."""

    def __init__(self, log: WorkLog) -> None:
        self._log = log
        self._by_group: dict[int, ElementType] = {}

    @cached_property
    def group(self) -> Indices:
        log, works = self._log, self._log.work_of_record
        # A copy or a gather can move any type, but seldom from one line with one size.
        stacks = log.run.calls.at("stack", log.param_row)[works]
        sizes = np.where(log.kind[works] == KERNEL, 0, log.sizes)
        return factorize(hash_rows(log.token[works], log.records["arg_offset"], stacks, sizes))[1]

    @cached_property
    def _members(self) -> Ragged:
        return indices_by_key(self.group, int(self.group.max(initial=0)) + 1)

    def tensor(self, record: int, work: int = NONE) -> Tensor | None:
        """The tensor in the buffer, as the op of `work` knows it, or else that of its writer."""
        log, address = self._log, int(self._log.addresses[record])
        row = int(log.param_row[log.work_of_record[record] if work == NONE else work])
        inside = [
            one for one in log.facts.tensors(row) if 0 <= one.address - address < log.size(record)
        ]
        found = max(inside, key=lambda one: (one.size, one.access), default=None)
        found = found or log.facts.tensor_at(row, address)
        return found or (None if work == NONE else self.tensor(record))

    def of(self, record: int) -> ElementType:
        if (group := int(self.group[record])) not in self._by_group:
            self._by_group[group] = self._find(record, self._members[group])
        return self._by_group[group]

    def _find(self, record: int, members: Indices) -> ElementType:
        log, tensor = self._log, self.tensor(record)
        kernel = log.kernel(int(log.work_of_record[record]))
        number, _ = argument_at(kernel, int(log.records["arg_offset"][record])) or (0, 0)
        declared = declared_dtype(parameter_types(kernel)[number - 1]) if number else ""
        sample = members[:: len(members) // _RECORDS_SAMPLED + 1]
        content, sizes = log.fingerprints.kept_bytes(sample), log.sizes[sample]
        is_kept = (
            np.arange(WHOLE_BYTES) < np.where(sizes <= WHOLE_BYTES, sizes, HEAD_BYTES)[:, None]
        )
        known = tensor.dtype if tensor else declared
        return choose_dtype(content.ravel(), is_kept.ravel(), kernel, known)
