"""The types of a buffer's elements, and how to read its bytes as numbers."""

import re
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np

from graphreel.format.array_types import Array, Bytes, Words

_DECIMAL_DIGITS_PER_BIT = 0.30103


@cache
def _e4m3_values() -> Array:
    """For each of the 256 bit patterns. The format has no infinity, and one NaN for each sign."""
    exponent, fraction = np.divmod(np.arange(128), 8)
    values = np.ldexp(fraction + 8 * (exponent > 0), np.maximum(exponent, 1) - 10).astype("f4")
    values[-1] = np.nan
    return np.append(values, -values)


@dataclass(frozen=True)
class Dtype:
    name: str
    size: int
    kind: Literal["f", "i", "u", "b", "c"]
    """As NumPy has it: float, signed, unsigned, boolean or complex."""
    mantissa: int = 0
    """In bits. Only a float has one."""

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def scalar(self) -> "Dtype":
        """A complex buffer is compared and searched as pairs of floats."""
        return DTYPES[f"f{4 * self.size}"] if self.kind == "c" else self

    def bits(self, content: Bytes) -> Array:
        """Each element as an unsigned integer. A last one that is cut off is filled with zeros."""
        if missing := -len(content) % self.size:
            content = np.append(content, np.zeros(missing, content.dtype))
        return np.ascontiguousarray(content).view(f"<u{self.size}")

    def array(self, content: Bytes) -> Array:
        """In NumPy's own type. bf16 and the 8-bit floats have none, and become f32 exactly."""
        if self.name == "bf16":
            return np.asarray(content.view("<u2").astype("<u4") << 16).view("<f4")
        if self.name == "f8e5m2":
            return np.asarray(content.astype("<u2") << 8).view("<f2").astype("<f4")
        if self.name == "f8e4m3":
            return np.asarray(_e4m3_values()[content])
        return content.view(f"<{self.kind}{self.size}")

    def numbers(self, bits: Array) -> Array:
        """Floats as f64, and booleans as integers."""
        if self.kind == "b":
            return bits
        with np.errstate(invalid="ignore"):
            values = self.array(np.ascontiguousarray(bits).view("u1"))
            return values.astype(np.float64) if self.is_float else values

    def text(self, number: float) -> str:
        """With enough digits to tell it from its neighbours."""
        if not self.is_float:
            return f"{int(number):,}"
        digits = 2 + int((self.mantissa + 1) * _DECIMAL_DIGITS_PER_BIT)
        return f"{number:.{digits}g}".replace("nan", "NaN")


FLOATS = {
    name: Dtype(name, size, "f", mantissa)
    for name, size, mantissa in (("f32", 4, 23), ("f16", 2, 10), ("bf16", 2, 7), ("f64", 8, 52))
}
"""Those that `--dtype` can name."""
DTYPES = FLOATS | {
    each.name: each
    for each in (
        Dtype("f8e4m3", 1, "f", 3),
        Dtype("f8e5m2", 1, "f", 2),
        *(Dtype(f"i{8 * size}", size, "i") for size in (1, 2, 4, 8)),
        *(Dtype(f"u{8 * size}", size, "u") for size in (1, 2, 4, 8)),
        Dtype("bool", 1, "b"),
        Dtype("c64", 8, "c"),
        Dtype("c128", 16, "c"),
    )
}

_CPP_NAMES = {
    "f32": "float|float[24]",
    "f64": "double|double2",
    "f16": "__half2?|half2?|_Float16|Half|half_t",
    "bf16": "__nv_bfloat162?|_*hip_bfloat162?|BFloat16|bfloat16_t|__bf16",
    "f8e4m3": "__nv_fp8_e4m3|Float8_e4m3fn|float_e4m3_t",
    "f8e5m2": "__nv_fp8_e5m2|Float8_e5m2|float_e5m2_t",
    "i16": "short",
    "i32": "(unsigned )?int",
    "i64": "(unsigned )?long( long)?",
    "bool": "bool",
}


def words_of(content: Bytes) -> Words:
    """Signed, as addresses are compared."""
    return DTYPES["i64"].bits(content).view("<i8")


@cache
def scalar_dtype(cpp_type: str) -> str:
    """`f16` for `c10::Half const`, and "" for a type that is not a number."""
    bare = re.sub(r"\b(const|volatile)\b|\w+::", "", cpp_type).strip()
    return next((name for name, form in _CPP_NAMES.items() if re.fullmatch(form, bare)), "")


def is_scalar_type(cpp_type: str) -> bool:
    """Whether it is a number or a pointer, and so has no padding."""
    is_integer = re.fullmatch(r"((un)?signed )?(char|short)", cpp_type)
    return bool(is_integer or scalar_dtype(cpp_type) or re.search(r"\*[\w ]*$", cpp_type))


def declared_dtype(parameter: str) -> str:
    """`f16` for `c10::Half const*`, and "" for a parameter that is not a pointer to numbers."""
    pointee, star, rest = parameter.partition("*")
    is_pointer = star and not re.sub(r"const|volatile|(__)?restrict(__)?|\s", "", rest)
    return scalar_dtype(pointee) if is_pointer else ""
