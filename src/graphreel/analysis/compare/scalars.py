"""Which argument passed by value explains a difference.

Most words that differ between two runs are uninitialized padding in a struct. A real one is an
everyday number in both runs, and was equal in earlier steps whose outputs agreed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isclose

import numpy as np

from graphreel.format.array_types import Array
from graphreel.format.records import Kernel
from graphreel.model.dtypes import DTYPES, Dtype, is_scalar_type, scalar_dtype, words_of
from graphreel.model.guesses import (
    are_everyday_numbers,
    look_like_addresses,
    look_like_heap_pointers,
    named_dtypes,
)
from graphreel.model.kernels import argument_at, parameter_types
from graphreel.model.pointers import LARGE_STRUCT

_SMALL_STRUCT = 64
ArgumentPair = tuple[bytes, bytes]
"""The reference's arguments, and the trace's."""


@dataclass(frozen=True)
class ScalarDifference:
    offset: int
    dtype: Dtype
    reference: float
    trace: float
    struct_size: int
    """0 for an argument of its own."""
    is_pointer: bool = False
    """Then the values are its offsets into a buffer."""

    @property
    def is_sure(self) -> bool:
        """Whether it is no padding: an argument of its own, or a float in a small struct."""
        if not self.struct_size:
            return True
        values = np.array([self.reference, self.trace], np.float32)
        are_floats = self.dtype.is_float and values.all()
        is_pointer = self.dtype.size == 4 and look_like_heap_pointers(values.view(np.uint32))
        return bool(are_floats and not is_pointer and self.struct_size <= _SMALL_STRUCT)

    def is_in_ratio(self, size: int, trace_size: int) -> bool:
        """As a count of elements is, and the factor of a mean."""
        one, other = self.reference, self.trace
        return isclose(one * trace_size, other * size, rel_tol=1e-5) or (
            self.dtype.is_float and isclose(one * size, other * trace_size, rel_tol=1e-5)
        )

    def text(self, number: float) -> str:
        return repr(float(f"{number:.7g}")) if self.dtype.is_float else f"{int(number):,}"


def _number(content: bytes, offset: int, dtype: Dtype) -> Array:
    return dtype.numbers(dtype.bits(np.frombuffer(content[offset : offset + dtype.size], "u1")))


def _readings(kernel: Kernel, offset: int) -> tuple[list[Dtype], int]:
    """The types that a scalar at the offset can have, and the size of the struct around it."""
    if not kernel.parameters or not (found := argument_at(kernel, offset)):
        return [], 0
    number, inside = found
    size, declared = kernel.parameters[number - 1][1], parameter_types(kernel)[number - 1]
    if name := scalar_dtype(declared):
        return [] if inside else [DTYPES[name]], 0
    if declared.endswith("*"):
        return [], 0
    if size < 4:
        # An empty functor takes one byte, which holds anything.
        is_functor = size == 1 and declared and not is_scalar_type(declared)
        return [] if inside or is_functor else [DTYPES["bf16" if size == 2 else "u8"]], 0
    if size <= 8 and not declared:
        return [] if inside else [DTYPES[f"{kind}{8 * size}"] for kind in "if" if size % 4 == 0], 0
    # Half of a double and the float beside it look alike, so the kernel must mention doubles.
    names = ["f64"] if "f64" in named_dtypes(kernel) else []
    dtypes = (DTYPES[name] for name in (*names, "i32", "f32"))
    fitting = [each for each in dtypes if inside % each.size == 0 and inside + each.size <= size]
    return fitting, size


def _differing_offsets(kernel: Kernel, pair: ArgumentPair, skips_large: bool) -> Iterator[int]:
    length = min(map(len, pair))
    one, other = (np.frombuffer(content[:length], "u1") for content in pair)
    is_address = look_like_addresses(words_of(one)) | look_like_addresses(words_of(other))
    differs = one != other
    for start, size in kernel.parameters or ():
        if skips_large and size > _SMALL_STRUCT:
            differs[start : start + size] = False
    for byte in np.flatnonzero(differs).tolist():
        number, inside = argument_at(kernel, byte) or (0, 0)
        # Two small arguments side by side can look like an address.
        is_small = bool(number and kernel.parameters and kernel.parameters[number - 1][1] < 8)
        if is_small or not is_address[byte // 8]:
            yield from (byte - inside % 8, byte - inside % 4)


def differing_scalars(
    kernel: Kernel, now: ArgumentPair, earlier: Sequence[ArgumentPair], only_sure: bool = False
) -> list[ScalarDifference]:
    """The likeliest first. `earlier` has the arguments of steps whose outputs agreed."""
    found: list[ScalarDifference] = []
    # Nothing in a larger struct is sure, and a library's have hundreds of differing bytes.
    for offset in sorted(set(_differing_offsets(kernel, now, skips_large=only_sure))):
        dtypes, struct_size = _readings(kernel, offset)
        if found and offset < found[-1].offset + found[-1].dtype.size:
            continue
        for dtype in dtypes:
            part = slice(offset, offset + dtype.size)
            values = np.concatenate([_number(content, offset, dtype) for content in now])
            is_declared = len(dtypes) == 1 and not struct_size
            is_plausible = is_declared or are_everyday_numbers(values)
            was_equal = all(one[part] == other[part] for one, other in earlier)
            if values[0] != values[1] and is_plausible and was_equal:
                found.append(
                    ScalarDifference(offset, dtype, values[0].item(), values[1].item(), struct_size)
                )
                break
    if only_sure:
        found = [each for each in found if each.is_sure]
    if not earlier:
        found = [each for each in found if each.struct_size <= LARGE_STRUCT or _is_likely(each)]
    return sorted(
        found, key=lambda each: (not each.is_sure, not _is_likely(each), each.struct_size)
    )


def _is_likely(scalar: ScalarDifference) -> bool:
    """Padding is often zero in one run."""
    return bool(scalar.reference and scalar.trace)
