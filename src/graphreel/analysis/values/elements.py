"""The type of a buffer's elements, and when two elements count as equal."""

from dataclasses import dataclass

import numpy as np

from graphreel.format.array_types import Array, Bytes, Mask
from graphreel.format.records import Kernel
from graphreel.model.dtypes import DTYPES, FLOATS, Dtype
from graphreel.model.guesses import guess_dtype

__all__ = [
    "EXACT",
    "FLOATS",
    "ElementType",
    "Tolerance",
    "choose_dtype",
    "is_rounding",
    "rounding_limit",
]


@dataclass(frozen=True)
class ElementType:
    dtype: Dtype
    is_guess: bool

    def __str__(self) -> str:
        return f"{self.dtype.name} (a guess)" if self.is_guess else self.dtype.name


def choose_dtype(
    content: Bytes, written: Mask, kernel: Kernel | None = None, known: str = "", given: str = ""
) -> ElementType:
    """`known` comes from the framework or the kernel's signature, and `given` from --dtype.

    `written` marks the bytes that a guess may rest on.
    """
    if known:
        return ElementType(DTYPES.get(known, DTYPES["u8"]).scalar, False)
    dtype = guess_dtype(content, written, kernel or Kernel(), given)
    return ElementType(dtype, dtype.name != given)


@dataclass(frozen=True)
class Tolerance:
    """Two floats agree if |one - other| ≤ atol + rtol × |other|. With neither, bits must agree."""

    dtype: str = ""
    rtol: float = 0.0
    atol: float = 0.0

    def differs(self, dtype: Dtype, one: Array, other: Array) -> Mask:
        """Takes the elements' bits."""
        unequal: Mask = one != other
        if dtype.is_float and (self.rtol or self.atol):
            left, right = dtype.numbers(one[unequal]), dtype.numbers(other[unequal])
            with np.errstate(over="ignore", invalid="ignore"):
                unequal[unequal] = ~np.isclose(left, right, self.rtol, self.atol, equal_nan=True)
        return unequal


EXACT = Tolerance()


def rounding_limit(dtype: Dtype) -> float:
    """The relative difference that two long sums of the same terms can have."""
    return float(2.0 ** (-dtype.mantissa / 2))


def is_rounding(dtype: Dtype, one: Array, other: Array, scale: float = 0.0) -> bool:
    """Whether numbers are as close as two long sums of the same terms, of up to `scale`."""
    if not dtype.is_float or not (np.isfinite(one).all() and np.isfinite(other).all()):
        return False
    largest = max(scale, np.abs(one).max(initial=0), np.abs(other).max(initial=0))
    return bool(np.abs(one - other).max(initial=0) <= largest * rounding_limit(dtype))
