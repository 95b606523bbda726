"""Kernels' names and arguments as people read them."""

import re
from functools import lru_cache
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import numpy as np

from graphreel.format.records import Kernel
from graphreel.model.dtypes import DTYPES, scalar_dtype
from graphreel.model.guesses import functor_scalar_type, wrapped_kernel_name
from graphreel.text import ellipsized

_LONGEST_NAME = 60
_STRUCT_SHOWN = 64
_BRACKETS = re.compile(r"[<>(){}]")
_POINTER_TO_CONST = re.compile(r"[^*]* const( volatile)?\*[^*]*")
_SIGNED = {"char", "signed char", "short", "int", "long", "long long"}


def _outside_brackets(text: str) -> list[tuple[int, int]]:
    """The start and stop of each part of the text that no bracket encloses."""
    parts, depth, start = [], 0, 0
    for match in _BRACKETS.finditer(text):
        if match[0] in "<({":
            if not depth:
                parts.append((start, match.start()))
            depth += 1
        elif depth:
            depth, start = depth - 1, match.end()
    return parts if depth else [*parts, (start, len(text))]


@lru_cache(maxsize=1 << 14)
def _short(name: str) -> str:
    bare = "".join(name[start:stop] for start, stop in _outside_brackets(name))
    words = re.sub(r"\[[^\]]*\]", "", bare).split()
    scopes = [each for each in words[-1].split("::") if each] if words else []
    last = "::".join(scopes[-2:] if scopes and scopes[-1].lower() == "kernel" else scopes[-1:])
    return ellipsized(wrapped_kernel_name(name) or last or name or "unnamed kernel", _LONGEST_NAME)


def short_name(kernel: Kernel) -> str:
    """`softmax` for `void at::native::softmax<float, 4>(float*, int)`."""
    return _short(kernel.demangled or kernel.name)


def _split_at_commas(text: str) -> list[str]:
    """Commas inside brackets do not count."""
    outside = (index for start, stop in _outside_brackets(text) for index in range(start, stop))
    commas = [index for index in outside if text[index] == ","]
    edges = zip([-1, *commas], [*commas, len(text)], strict=True)
    return [text[start + 1 : stop].strip() for start, stop in edges]


@lru_cache(maxsize=1 << 14)
def parameter_types(kernel: Kernel) -> tuple[str, ...]:
    """The C++ type of each argument, or "" where the kernel's name does not tell."""
    name, count = kernel.demangled, len(kernel.parameters or ())
    parts = _outside_brackets(name)
    types: list[str] = []
    if name.endswith(")") and len(parts) > 1:
        types = _split_at_commas(name[parts[-2][1] + 1 : -1])
    return tuple(types) if len(types) == count else ("",) * count


def _template_arguments(name: str) -> list[str]:
    """Those of the function itself, which stand just before its parameters."""
    parts = _outside_brackets(name)
    if len(parts) < 3 or not name[: parts[-2][1]].endswith(">"):
        return []
    return _split_at_commas(name[parts[-3][1] + 1 : parts[-2][0] - 1])


def _common_length(text: str, other: str) -> int:
    return sum(takewhile(bool, map(eq, text, other)))


def _where_they_differ(name: str, other: str) -> str:
    """The whole words of a name from its first difference to its last."""
    start = _common_length(name, other)
    stop = len(name) - _common_length(name[start:][::-1], other[start:][::-1])
    start -= len(re.split(r"\W", name[:start])[-1])
    stop = min(stop + len(re.split(r"\W", name[stop:])[0]), start + _LONGEST_NAME)
    return f"{'…' if start else ''}{name[start:stop]}{'…' if stop < len(name) else ''}"


def contrasting_names(old: Kernel, new: Kernel) -> tuple[str, str]:
    """Short names, with enough added to tell two instances of one template apart."""
    short, (before, after) = short_name(old), (each.demangled or each.name for each in (old, new))
    if short != short_name(new):
        return short, short_name(new)
    if before == after:
        return short, f"{short} of another module"
    was, now = (", ".join(_template_arguments(name)) for name in (before, after))
    if was == now:
        was, now = _where_they_differ(before, after), _where_they_differ(after, before)
        return f"{short} [{was}]", f"{short} [{now}]"
    if max(len(was), len(now)) > _LONGEST_NAME:
        was, now = _where_they_differ(was, now), _where_they_differ(now, was)
    return f"{short}<{was}>", f"{short}<{now}>"


def number_text(content: bytes, type_name: str) -> str | None:
    """The value of a C++ number type, or of a functor whose one member is such a number."""
    if functor := functor_scalar_type(type_name):
        type_name = functor
    if type_name in _SIGNED:
        return str(int.from_bytes(content, "little", signed=True))
    dtype = DTYPES.get(scalar_dtype(type_name))
    if not dtype or not dtype.is_float:
        return None
    # PyTorch's functors compute with 16-bit floats in f32, and keep their operand in that type.
    if functor and dtype.size == 2 and len(content) == 4:
        dtype = DTYPES["f32"]
    if len(content) != dtype.size:
        return None
    return f"{dtype.array(np.frombuffer(content, 'u1'))[0]:.7g}"


@lru_cache(maxsize=1 << 14)
def value_text(content: bytes, type_name: str = "") -> str:
    """By its type if that is known. A struct is shown as its words, and never as one number."""
    if (size := len(content)) > 8:
        words = (content[start : start + 8] for start in range(0, min(size, _STRUCT_SHOWN), 8))
        return f"{{{', '.join(map(value_text, words))}{', …' if size > _STRUCT_SHOWN else ''}}}"
    if (number := number_text(content, type_name)) is not None:
        return number
    value = int.from_bytes(content, "little")
    is_plain = not type_name or type_name == "bool" or type_name.startswith("unsigned ")
    return str(value) if is_plain and not value >> 24 and "*" not in type_name else hex(value)


class Argument(NamedTuple):
    number: int
    """From 1, as compilers count."""
    offset: int
    content: bytes
    type: str = ""

    @property
    def text(self) -> str:
        return value_text(self.content[: _STRUCT_SHOWN + 1], self.type)


def split_arguments(kernel: Kernel, content: bytes) -> list[Argument]:
    """A call's `arguments` by the kernel's layout. With no layout, they are one argument."""
    if kernel.parameters is None:
        return [Argument(1, 0, content)] if content else []
    parameters = zip(kernel.parameters, parameter_types(kernel), strict=True)
    return [
        Argument(number, offset, content[offset : offset + size], type_name)
        for number, ((offset, size), type_name) in enumerate(parameters, 1)
    ]


def argument_at(kernel: Kernel, offset: int) -> tuple[int, int] | None:
    """The number of the argument that holds a byte of `arguments`, and the byte's offset in it."""
    for number, (start, size) in enumerate(kernel.parameters or (), 1):
        if start <= offset < start + size:
            return number, offset - start
    return None


def is_const_pointer(kernel: Kernel, offset: int) -> bool:
    """Whether the kernel's signature declares the argument at this offset as `T const*`."""
    number, _ = argument_at(kernel, offset) or (0, 0)
    return number > 0 and bool(_POINTER_TO_CONST.fullmatch(parameter_types(kernel)[number - 1]))


def argument_label(kernel: Kernel, offset: int) -> str:
    """`argument 2`, or `argument 1 at byte 8` inside a struct."""
    if found := argument_at(kernel, offset):
        number, inside = found
        return f"argument {number}" + (f" at byte {inside}" if inside else "")
    return f"byte {offset} of the arguments"
