"""Tells a scalar that a program keeps changing from the noise in a kernel's arguments."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.records import Kernel
from graphreel.model.kernels import argument_at, parameter_types
from graphreel.model.pointers import LARGE_STRUCT

_WIDE = {"double", "long", "long long", "unsigned long", "unsigned long long"}
_RANDOM = re.compile("rand|philox|rng|dropout|distribution|bernoulli|threefry|noise|sampl", re.I)


class ChangingScalar(NamedTuple):
    offset: int
    values: Array
    """As eager launches gave it, then as the node has it."""


def _is_plausible(values: Array) -> bool:
    sizes = np.abs(values[values != 0].astype(float))
    if values.dtype.kind == "i":
        return bool(np.all(sizes < 1 << 28))
    return bool(np.all((sizes > 1e-15) & (sizes < 1e12)))


def _readings(kernel: Kernel, offset: int, total: int) -> tuple[list[str], int]:
    """The types that a scalar at the offset could have, and the size of the struct around it."""
    if kernel.parameters is None:
        return ["<i4", "<f4"], total
    if not (found := argument_at(kernel, offset)):
        return [], 0
    size, name = kernel.parameters[found[0] - 1][1], parameter_types(kernel)[found[0] - 1]
    if name.endswith("*") or size - found[1] < 4:
        return [], 0
    if name in _WIDE or size == 4:
        return ([] if found[1] else ["<i4", "<f4"] if size == 4 else ["<i8", "<f8"]), 0
    is_wide = offset % 8 == 0 and size - found[1] >= 8
    return ["<i8", "<i4", "<f4", "<f8"] if is_wide else ["<i4", "<f4"], size


def changing_scalars(kernel: Kernel, content: Array) -> Iterator[ChangingScalar]:
    """`content` has the arguments of the eager launches, and last those of the node."""
    words = content.view("<u8")
    is_address = ((words >> 32 > 0x100) & (words >> 48 == 0)).any(axis=0)
    changes = (words[1:-1] != words[:-2]).all(axis=0)
    for word in np.flatnonzero(changes & ~is_address).tolist():
        for offset in (8 * word, 8 * word + 4):
            types, around = _readings(kernel, offset, content.shape[1])
            for dtype in map(np.dtype, types):
                values = content[:, offset : offset + dtype.itemsize].copy().view(dtype)[:, 0]
                if not _is_plausible(values):
                    continue
                if _keeps_changing(kernel, values) and _is_no_padding(values, around):
                    yield ChangingScalar(offset, values)
                if values.any():
                    break


def _keeps_changing(kernel: Kernel, values: Array) -> bool:
    """Whether no value came twice. Only a long run of them excuses a capture with the last one."""
    run = values[:-1] if len(values) > 3 and values[-1] == values[-2] else values
    if len(set(run.tolist())) < len(run):
        return False
    if values.dtype.kind != "i":
        return True
    # Philox advances by whole counters, which are four numbers each.
    steps = np.diff(values)
    is_offset = values.itemsize == 8 and np.all((steps >= 0) & (steps % 4 == 0))
    return not is_offset and not _RANDOM.search(kernel.demangled or kernel.name)


def _is_no_padding(values: Array, around: int) -> bool:
    """A struct's unused bytes change too, so the larger it is, the more regular a run must be."""
    steps = np.diff(values)
    if not around:
        return True
    if not np.all(steps >= 0) and not np.all(steps <= 0):
        return False
    # The heap of a program at a fixed address lies below 4 GiB, so its pointers pass for numbers.
    bits = values.view(f"<u{values.itemsize}")
    if not np.any(bits & 7) and np.any(bits & 0xFFFF) and bits.max() >> 22:
        return False
    if around <= LARGE_STRUCT:
        return True
    if values.dtype.kind == "i" or not np.all(values * values[0] > 0):
        return False
    # Old readings of a clock rise too, but never by exactly one step or one factor.
    growth = np.diff(np.log(np.abs(values.astype(float))))
    return any(
        each[0] and np.allclose(each, each[0], rtol=1e-4, atol=0) for each in (steps, growth)
    )
