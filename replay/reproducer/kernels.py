"""Empty kernels with the recorded argument layouts, and the arguments that calls give them."""

import math
import re
import struct
from collections.abc import Iterator
from itertools import pairwise
from textwrap import shorten, wrap

import numpy as np

from graphreel.format.records import MAX_ARGUMENT_BYTES
from graphreel.format.trace import Trace
from graphreel.model.kernels import Argument, short_name, split_arguments
from graphreel.replay.backends.stand_ins import DEFAULT_SHARED_LIMIT, StandIn
from graphreel.replay.reproducer.spelling import comment, constant_name
from graphreel.replay.reproducer.variables import LeftOutError, MemoryVariables, declaration
from graphreel.spec import Vendor
from graphreel.spec.enums import KERNEL_ATTRIBUTE

_PADDED_VALUE = 256
_INTEGERS = {1: "uint8_t({})", 2: "uint16_t({})", 4: "{}u", 8: "{}ull"}


def _value(argument: Argument, memory: MemoryVariables) -> str | None:
    """A literal with exactly the argument's bytes, if one reads better than they do."""
    content, number = argument.content, int.from_bytes(argument.content, "little")
    if len(content) == 8 and (pointer := memory.find(number)):
        return pointer
    layout = {("float", 4): "<f", ("double", 8): "<d"}.get((argument.type, len(content)))
    if layout and math.isfinite(real := struct.unpack(layout, content)[0]):
        return f"{np.float32(real)!s}f" if layout == "<f" else repr(real)
    if (argument.type, len(content)) == ("int", 4) and number != 1 << 31:
        return str(int.from_bytes(content, "little", signed=True))
    form = _INTEGERS.get(len(content))
    return form and form.format(hex(number) if number >> 24 else number)


class KernelDeclarations:
    def __init__(self, trace: Trace, vendor: Vendor) -> None:
        self._trace, self._vendor, calls = trace, vendor, trace.calls
        self._used: dict[int, StandIn] = {}
        self._longest, self._shared = np.zeros((2, len(trace.definitions.kernels)), np.int64)
        np.maximum.at(self._longest, calls["kernel"], calls.lists("arguments").lengths)
        accepted = calls["result"] == 0
        np.maximum.at(self._shared, calls["kernel"][accepted], calls["shared_bytes"][accepted])

    def _stand_in(self, kernel_id: int) -> StandIn:
        if kernel_id not in self._used:
            kernel = self._trace.definitions.kernels[kernel_id]
            like = StandIn.like(kernel_id, kernel, int(self._longest[kernel_id]))
            if like.size > MAX_ARGUMENT_BYTES:
                raise LeftOutError("its kernel has more arguments than any runtime takes")
            name = "_".join([f"kernel{kernel_id}", *re.findall("[A-Za-z0-9]+", short_name(kernel))])
            self._used[kernel_id] = StandIn(kernel_id, name[:48].rstrip("_"), like.arg_offsets)
        return self._used[kernel_id]

    def function(self, kernel_id: int) -> str:
        return self._stand_in(kernel_id).name

    def arguments(self, kernel_id: int, content: bytes, memory: MemoryVariables) -> str:
        offsets = self._stand_in(kernel_id).arg_offsets
        content = content.ljust(offsets[-1], b"\0")
        typed = split_arguments(self._trace.definitions.kernels[kernel_id], content)
        by_offset, texts = {argument.offset: argument for argument in typed}, []
        for start, stop in pairwise(offsets):
            piece, argument = content[start:stop], by_offset.get(start)
            fits = argument and argument.content.ljust(len(piece), b"\0") == piece
            value = argument and fits and len(piece) <= _PADDED_VALUE and _value(argument, memory)
            digits = piece.hex()
            lines = (f'"{digits[at : at + 80]}"' for at in range(0, len(digits), 80))
            texts.append(value or "\n    ".join(lines))
        return f"arguments({{{', '.join(texts)}}})" if texts else "nullptr"

    def _entry(self, kernel: StandIn) -> str:
        if self._vendor == "cuda":
            sizes = (f".param .b8 a{index}[{size}]" for index, size in enumerate(kernel.sizes))
            return f".visible .entry {kernel.name}({', '.join(sizes)}) {{ ret; }}"
        sizes = (f"Bytes<{size}>" for size in kernel.sizes)
        return f'extern "C" __global__ void {kernel.name}({", ".join(sizes)}) {{}}'

    def declarations(self) -> Iterator[str]:
        if not self._used:
            return
        yield "// The kernels have the recorded argument layouts, and do nothing."
        for kernel_id, kernel in sorted(self._used.items()):
            recorded = self._trace.definitions.kernels[kernel_id]
            yield comment(f"{kernel.name}: {shorten(recorded.demangled or recorded.name, 300)}")
        yield 'static const char kernels[] = R"('
        if self._vendor == "hip":
            yield "template <int N> struct Bytes { char bytes[N]; };"
        for _, kernel in sorted(self._used.items()):
            yield from wrap(self._entry(kernel), 100, subsequent_indent="    ")
        yield ')";'
        type_name = "CUfunction" if self._vendor == "cuda" else "hipFunction_t"
        yield from declaration(type_name, [each.name for _, each in sorted(self._used.items())])

    @property
    def set_up(self) -> list[str]:
        lines = ["auto module = load_kernels(kernels);"] if self._used else []
        limit = constant_name(KERNEL_ATTRIBUTE, "MAX_DYNAMIC_SHARED_SIZE_BYTES", self._vendor)
        for kernel_id, kernel in sorted(self._used.items()):
            lines.append(
                f'SET_UP(API(ModuleGetFunction)(&{kernel.name}, module, "{kernel.name}"));'
            )
            if (size := self._shared[kernel_id]) > DEFAULT_SHARED_LIMIT:
                lines.append(f"(void)API(FuncSetAttribute)({kernel.name}, {limit}, {size});")
        return lines
