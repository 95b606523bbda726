"""Bytes as numbers. A trace has no types, so most are guessed, and say so."""

import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from graphreel.format.array_types import Array
from graphreel.model.arrays import distinct


@dataclass(frozen=True)
class Dtype:
    name: str
    size: int
    mantissa: int = 0
    """Bits. An integer has none."""

    @property
    def is_float(self) -> bool:
        return bool(self.mantissa)

    def bits(self, content: Array) -> Array:
        """Each element as an unsigned integer. A last one that is cut off is filled with zeros."""
        if missing := -len(content) % self.size:
            content = np.append(content, np.zeros(missing, content.dtype))
        return np.ascontiguousarray(content).view(f"<u{self.size}")

    def numbers(self, bits: Array) -> Array:
        if not self.is_float:
            return bits.view(f"<i{self.size}") if self.size > 1 else bits
        floats = (bits.astype("<u4") << 16).view("<f4") if self.name == "bf16" else bits
        with np.errstate(invalid="ignore"):
            return floats.view(f"<f{floats.itemsize}").astype(np.float64)

    def text(self, number: float) -> str:
        """With enough digits to tell it from its neighbours."""
        if not self.is_float:
            return f"{int(number):,}"
        return f"{number:.{2 + int((self.mantissa + 1) * 0.30103)}g}".replace("nan", "NaN")


FLOATS = {
    each.name: each
    for each in (Dtype("f32", 4, 23), Dtype("f16", 2, 10), Dtype("bf16", 2, 7), Dtype("f64", 8, 52))
}
BYTES = Dtype("u8", 1)
DTYPES = FLOATS | {each.name: each for each in (Dtype("i32", 4), Dtype("i64", 8), BYTES)}

_DECLARED = {
    "f32": "float|float[24]",
    "f64": "double|double2",
    "f16": "__half2?|half2?|_Float16|Half|half_t",
    "bf16": "__nv_bfloat162?|_*hip_bfloat162?|BFloat16|bfloat16_t|__bf16",
    "i32": "(unsigned )?int",
    "i64": "(unsigned )?long( long)?",
}
_HINTS = {
    "f16": r"[Hh]alf|(?<![bB])[fF][pP]?16|_h(sh|ss|hh)_|hgemm|_h\d{3,}gemm",
    "bf16": r"(?i:bfloat16|bf16)|_t(st|ss)_",
    "f32": r"float(?!16)|f32|sgemm",
    "f64": r"double|f64|dgemm",
    "i64": r"\blong\b",
}
_HINTED = 0.87
_SAMPLE_WORDS = 2048
_FIRST_NON_FINITE = 6
_MANY = 8
_FLAGS = 0, 1, 255


@dataclass(frozen=True)
class ElementType:
    dtype: Dtype
    is_guess: bool

    def __str__(self) -> str:
        return f"{self.dtype.name} (a guess)" if self.is_guess else self.dtype.name


def words_of(content: Array) -> Array:
    """Signed, as addresses are compared."""
    return DTYPES["i64"].bits(content).view("<i8")


def declared_dtype(parameter: str) -> str:
    """`f16` for `c10::Half const*`, and "" for what is no plain pointer to numbers."""
    bare = re.sub(r"\b(const|volatile|(__)?restrict(__)?)\b|\w+::", "", parameter)
    pointee, star, rest = bare.partition("*")
    known = (name for name, form in _DECLARED.items() if re.fullmatch(form, pointee.strip()))
    return next(known, "") if star and not rest.strip() else ""


@lru_cache(maxsize=1024)
def _hints(kernel: str) -> frozenset[str]:
    return frozenset(name for name, form in _HINTS.items() if re.search(form, kernel))


def _lengths(values: Array) -> Array:
    return np.asarray(np.frexp(values.astype(float))[1])


def _float_costs(dtype: Dtype, bits: Array) -> Array:
    width = 8 * dtype.size - 1 - dtype.mantissa
    top, full = (1 << width) - 1, (1 << dtype.mantissa) - 1
    fraction = (bits & np.uint64(full)).astype(np.int64)
    exponent = (bits >> np.uint64(dtype.mantissa) & np.uint64(top)).astype(np.int64)
    is_zero = (exponent == 0) & (fraction == 0)
    powers = exponent[~is_zero & (exponent != top)] - top // 2
    centre = float(np.clip(np.median(powers), -34, 34)) if len(powers) else 0.0
    scale = 2.3 + 0.04 * abs(centre) + 0.6 * np.abs(exponent - top // 2 - centre)
    digits = np.where(fraction, dtype.mantissa + 1 - _lengths(fraction & -fraction), 0)
    costs = 1 + np.minimum(scale, width + 3) + np.minimum(digits + 3, dtype.mantissa)
    costs[(exponent == 0) & ~is_zero] += 1
    # Hardware makes only a few of the many NaNs, so any other all but rules the type out.
    is_usual = np.isin(fraction, (0, full, (full + 1) // 2, full >> 29 << 29))
    costs = np.where(exponent == top, np.where(is_usual, 4, 400), costs)
    # The low half of a lone f32 sum is an f16 infinity once in a hundred times.
    costs[np.flatnonzero(exponent == top)[:1]] += _FIRST_NON_FINITE * (dtype.size == 2)
    return np.where(is_zero, 1, costs)


def _integer_costs(dtype: Dtype, bits: Array) -> Array:
    sizes = np.abs(dtype.numbers(bits).astype(float))
    # Offsets are multiples of a power of two, which makes their low halves look like round floats.
    if len(distinct(bits)) >= _MANY and int(bits.max()) < 1 << 8 * dtype.size - 8:
        every = int(np.bitwise_or.reduce(bits))
        sizes /= every & -every
    lengths = _lengths(sizes)
    usual = np.median(lengths[bits != 0]) if bits.any() else 0
    spread = 0.3 * np.abs(lengths - usual) + 0.4 * np.maximum(lengths - 24, 0)
    return np.where(bits == 0, 1, 1.5 + lengths + spread)


def _cost(dtype: Dtype, sample: Array, written: Array, is_hinted: bool) -> float:
    """The bits needed to describe the sample, if it holds everyday numbers of this type."""
    bits = dtype.bits(sample)
    if dtype.is_float:
        costs = _float_costs(dtype, bits.astype(np.uint64))
        # Round numbers of twice the width look like this.
        costs += 2 * (dtype.size < 8 and not bits[::2].any())
    elif dtype.size == 1:
        costs = np.where(np.isin(bits, _FLAGS), 2.5, 8.3)
    else:
        costs = _integer_costs(dtype, bits)
    # A name vouches only for numbers that fit: a kernel of halves often writes f32 statistics too.
    costs = np.where(is_hinted & (costs < 8 * dtype.size), _HINTED * costs, costs)
    is_written = dtype.bits(written.view("u1")) != 0
    return float(np.where(is_written, costs, np.minimum(costs, 8 * dtype.size)).sum())


def choose_dtype(
    content: Array, written: Array, kernel: str = "", declared: str = "", given: str = ""
) -> ElementType:
    """`written` marks the bytes that count. A given type yields only to a far better fit."""
    if declared in DTYPES:
        return ElementType(DTYPES[declared], False)
    words, marks = (DTYPES["i64"].bits(each.view("u1")) for each in (content, written))
    places = np.flatnonzero((marks != 0) & (words != 0))
    places = places[:: len(places) // _SAMPLE_WORDS + 1]
    sample, counted = words[places].view("u1"), marks[places].view(bool)
    hints = _hints(kernel)
    costs = {
        name: _cost(dtype, sample, counted, name in hints) + (_HINTED if name in hints else 1)
        for name, dtype in DTYPES.items()
    }
    best = min(costs, key=costs.__getitem__)
    if given and costs[given] <= 1.3 * costs[best] + 16:
        return ElementType(DTYPES[given], False)
    return ElementType(DTYPES[best], True)


@dataclass(frozen=True)
class Tolerance:
    """Two floats agree if |one - other| ≤ atol + rtol × |other|. With neither, bits must agree."""

    dtype: str = ""
    rtol: float = 0.0
    atol: float = 0.0

    def differs(self, dtype: Dtype, one: Array, other: Array) -> Array:
        """Takes the elements' bits."""
        unequal: Array = one != other
        if dtype.is_float and (self.rtol or self.atol):
            left, right = dtype.numbers(one[unequal]), dtype.numbers(other[unequal])
            with np.errstate(over="ignore", invalid="ignore"):
                unequal[unequal] = ~np.isclose(left, right, self.rtol, self.atol, equal_nan=True)
        return unequal


EXACT = Tolerance()


def is_rounding(dtype: Dtype, one: Array, other: Array, scale: float = 0.0) -> bool:
    """Whether numbers are as close as two long sums of the same terms, of up to `scale`."""
    if not dtype.is_float or not (np.isfinite(one).all() and np.isfinite(other).all()):
        return False
    largest = max(scale, np.abs(one).max(initial=0), np.abs(other).max(initial=0))
    return bool(np.abs(one - other).max(initial=0) <= largest * 2.0 ** (-dtype.mantissa / 2))
