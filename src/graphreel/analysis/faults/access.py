"""Whether work reads or writes through its pointers, as far as that is known."""

from functools import lru_cache

import numpy as np

from graphreel.format.array_types import Accesses, Addresses, Hashes, Mask
from graphreel.format.records import Kernel
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NONE,
    distinct,
    factorize,
    find_sorted,
    hash_rows,
    pack_pair,
    take_or,
)
from graphreel.model.facts import Facts
from graphreel.model.kernels import is_const_pointer, parameter_types
from graphreel.model.pointers import Pointers, find_pointers
from graphreel.model.run import Run
from graphreel.model.tensors import Tensors
from graphreel.spec.frameworks import READ, WRITTEN


@lru_cache(maxsize=1 << 14)
def _only_output_offset(kernel: Kernel) -> int:
    """Where the kernel's one pointer that is not const lies, if it also has const ones, or NONE.

    Its author marks inputs as const, and a kernel that wrote nothing would be useless.
    """
    inputs, outputs = list[int](), list[int]()
    for (offset, size), name in zip(kernel.parameters or (), parameter_types(kernel), strict=True):
        if size > 8:
            return NONE
        if "*" in name:
            (inputs if is_const_pointer(kernel, offset) else outputs).append(offset)
    return outputs[0] if inputs and len(outputs) == 1 else NONE


def _only_output_offsets(run: Run) -> Addresses:
    return np.array(list(map(_only_output_offset, run.trace.definitions.kernels)))


def is_only_output(run: Run, found: Pointers) -> Mask:
    """Which pointers are the only one that their kernel's signature lets it write through."""
    offsets = run.derived(_only_output_offsets)[run.calls.at("kernel", found.row)]
    mask: Mask = (found.arg_offset >= 0) & (found.arg_offset == offsets)
    return mask


def _slots(run: Run, found: Pointers) -> Hashes:
    return pack_pair(run.calls.at("kernel", found.row), found.arg_offset)


def _access_by_slot(run: Run) -> tuple[Hashes, Accesses]:
    """What each kernel does through each argument, from the calls whose ops are known.

    Frameworks describe their ops only during captures, but eager work runs the same kernels.
    """
    calls = run.calls
    rows = np.flatnonzero(calls.where(lambda op: op.kind == "kernel"))
    rows = rows[calls.lengths_at("tensors", rows) > 0]
    examples, _ = factorize(hash_rows(calls.at("kernel", rows), calls.at("stack", rows)))
    found = find_pointers(run, rows[examples])
    access = run.derived(Tensors).access(found.row, found.address)
    # An op in place passes one tensor both as an input and as the output.
    _, alike = factorize(hash_rows(found.row, found.address))
    is_written = (access == WRITTEN) & (np.bincount(alike)[alike] == 1)
    slots = _slots(run, found)
    known, read = distinct(slots[is_written | (access == READ)]), slots[access == READ]
    return known, np.where(np.isin(known, read), READ, WRITTEN).astype(np.uint8)


def access_of(run: Run, found: Pointers) -> Accesses:
    """For each pointer READ, WRITTEN, both, or 0 if it is not known."""
    access = run.derived(Facts).access(found.row, found.arg_offset, found.address)
    access[(access == 0) & is_only_output(run, found)] = WRITTEN
    if len(run.trace.definitions.tensor_types) > 1:
        unknown = np.flatnonzero((access == 0) & (found.arg_offset >= 0))
        slots, by_slot = run.derived(_access_by_slot)
        access[unknown] = take_or(by_slot, find_sorted(slots, _slots(run, found[unknown])), 0)
    return access


def reach_of(run: Run, found: Pointers, known: Addresses) -> Addresses:
    """Where each pointer's buffer ends at the latest. `known` are other buffers' starts, sorted.

    In an allocation with many buffers, each ends where the next one begins, if not before.
    """
    following = np.append(known, np.iinfo(np.int64).max)
    ends = following[np.searchsorted(known, found.address, "right")]
    ends = np.minimum(ends, run.derived(Allocations).end[found.allocation])
    return np.where(found.arg_offset >= 0, np.maximum(ends, found.end), found.end)
