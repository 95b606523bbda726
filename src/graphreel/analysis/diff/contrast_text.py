"""How two pieces of work differ, in words."""

from collections.abc import Iterator
from itertools import repeat

import numpy as np

from graphreel.format.array_types import Bytes
from graphreel.format.records import Kernel
from graphreel.format.replayed import Dispatch
from graphreel.model.kernels import (
    argument_at,
    argument_label,
    short_name,
    split_arguments,
    value_text,
)


def _triple(values: tuple[int, ...]) -> str:
    return "×".join(map(str, values))


def argument_contrast(
    kernel: Kernel, offset: int, left: Bytes, right: Bytes
) -> tuple[str, Iterator[str], Iterator[str]]:
    """The label of the argument that holds a byte, and its values on both sides.

    Each row of `left` and `right` has one call's arguments. Of a large struct, one word is shown.
    """
    start = max(offset // 8 * 8, offset - (argument_at(kernel, offset) or (0, offset))[1])
    stop, type_name = offset // 8 * 8 + 8, ""
    for each in split_arguments(kernel, left[0].tobytes()):
        if each.offset <= offset < each.offset + len(each.content) <= each.offset + 8:
            start, stop, type_name = each.offset, each.offset + len(each.content), each.type

    def texts(block: Bytes) -> Iterator[str]:
        part = np.ascontiguousarray(block[:, start:stop])
        return map(value_text, part.view(f"V{part.shape[1]}").ravel().tolist(), repeat(type_name))

    return argument_label(kernel, start), texts(left), texts(right)


def _kernel_contrast(kernels: list[Kernel], found: Dispatch, wanted: Dispatch) -> str:
    kernel = kernels[wanted.kernel]
    if kernels[found.kernel].name != kernel.name:
        return f"the kernel {short_name(kernels[found.kernel])}"
    length = max(len(found.content), len(wanted.content))
    left, right = (
        np.frombuffer(each.content.ljust(length, b"\0"), "u1")[None] for each in (found, wanted)
    )
    if len(unequal := np.flatnonzero(left != right)):
        label, (one,), (other,) = argument_contrast(kernel, int(unequal[0]), left, right)
        return f"{label} = {one} instead of {other}"
    parts = {"grid": slice(0, 3), "block": slice(3, 6), "shared bytes": slice(6, None)}
    name, part = next(
        (each for each in parts.items() if found.shape[each[1]] != wanted.shape[each[1]]),
        ("shape", slice(None)),
    )
    return f"{name} {_triple(found.shape[part])} instead of {_triple(wanted.shape[part])}"


def repeating_unit(pattern: bytes) -> bytes:
    """A runtime may repeat a fill's pattern to write wider words."""
    return pattern[: (pattern * 2).find(pattern, 1)] if pattern else b""


def contrast(kernels: list[Kernel], found: Dispatch, wanted: Dispatch) -> str:
    """`argument 2 = 11 instead of 12`. Both are of one kind."""
    if wanted.kind == "kernel":
        return _kernel_contrast(kernels, found, wanted)
    for name in "destination", "source":
        if (left := getattr(found, name)) and left != (right := getattr(wanted, name)):
            return f"the {name} {left:#x} instead of {right:#x}"
    if repeating_unit(found.content) != repeating_unit(wanted.content):
        size = max(len(repeating_unit(found.content)), len(wanted.content))
        values = (
            int.from_bytes((each.content * size)[:size], "little") for each in (found, wanted)
        )
        return "the value {:#x} instead of {:#x}".format(*values)
    return f"{_triple(found.shape)} bytes instead of {_triple(wanted.shape)}"
