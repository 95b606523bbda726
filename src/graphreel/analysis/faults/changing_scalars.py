"""Tells a scalar that a program keeps changing from the junk in a kernel's arguments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import Array, Bytes, Mask, Words
from graphreel.format.records import Kernel
from graphreel.model.guesses import (
    are_everyday_numbers,
    look_like_addresses,
    look_like_heap_pointers,
)
from graphreel.model.kernels import argument_at, number_text, parameter_types
from graphreel.model.pointers import LARGE_STRUCT

_WIDE = {"double", "long", "long long", "unsigned long", "unsigned long long"}


class ChangingScalar(NamedTuple):
    offset: int
    values: Array
    """As eager launches gave it, then as the node has it."""


def _possible_types(kernel: Kernel, offset: int, total: int) -> tuple[list[str], int]:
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


def _changing_halves(kernel: Kernel, content: Bytes) -> Iterator[ChangingScalar]:
    """Numbers of 16 bits, whose type must be known."""
    for (offset, size), name in zip(kernel.parameters or (), parameter_types(kernel), strict=True):
        if size != 2 or offset + size > content.shape[1]:
            continue
        texts = [number_text(each.tobytes(), name) for each in content[:, offset : offset + size]]
        values = np.array([float(text or "nan") for text in texts])
        if np.isfinite(values).all() and _keeps_changing(values):
            yield ChangingScalar(offset, values)


def may_be_addresses(kernel: Kernel, words: Words) -> Mask:
    """For rows of arguments. Two small parameters side by side can look like an address."""
    is_wide = np.full(words.shape[1], kernel.parameters is None)
    for offset, size in kernel.parameters or ():
        is_wide[(offset + 7) // 8 : (offset + size) // 8] = True
    mask: Mask = look_like_addresses(words) & is_wide
    return mask


def changing_scalars(kernel: Kernel, content: Bytes) -> Iterator[ChangingScalar]:
    """`content` has the arguments of the eager launches, and last those of the node."""
    yield from _changing_halves(kernel, content)
    words = content.view("<u8")
    is_address = may_be_addresses(kernel, words).any(axis=0)
    changes = (words[1:-1] != words[:-2]).all(axis=0)
    for word in np.flatnonzero(changes & ~is_address).tolist():
        for offset in (8 * word, 8 * word + 4):
            types, struct_size = _possible_types(kernel, offset, content.shape[1])
            for dtype in map(np.dtype, types):
                values = content[:, offset : offset + dtype.itemsize].copy().view(dtype)[:, 0]
                if not are_everyday_numbers(values):
                    continue
                if _keeps_changing(values) and _is_regular_enough(values, struct_size):
                    yield ChangingScalar(offset, values)
                if values.any():
                    break


def _without_repeat(values: Array) -> Array:
    """Only a long run of changing values excuses a capture that repeats the last one."""
    return values[:-1] if len(values) > 3 and values[-1] == values[-2] else values


def _keeps_changing(values: Array) -> bool:
    run = _without_repeat(values)
    return len(set(run.tolist())) == len(run)


def is_progression(values: Array) -> bool:
    """Whether they change by one step or by one factor, as a counter or a schedule does."""
    values = _without_repeat(values).astype(float)
    steps = [np.diff(values)]
    if np.all(values * values[0] > 0):
        steps.append(np.diff(np.log(np.abs(values))))
    return any(each[0] and np.allclose(each, each[0], rtol=1e-4, atol=0) for each in steps)


def _is_regular_enough(values: Array, struct_size: int) -> bool:
    """A struct's unused bytes change too, so the larger it is, the more regular a run must be."""
    steps = np.diff(values)
    if not struct_size:
        return True
    if not np.all(steps >= 0) and not np.all(steps <= 0):
        return False
    if look_like_heap_pointers(values.view(f"<u{values.itemsize}")):
        return False
    if struct_size <= LARGE_STRUCT:
        return True
    # Old readings of a clock rise too, but never by exactly one step or one factor.
    return values.dtype.kind == "f" and bool(values.all()) and is_progression(values)
