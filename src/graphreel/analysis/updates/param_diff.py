"""Which parameters differ between pairs of calls that describe a node."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from graphreel.format.array_types import (
    Array,
    CallRows,
    Indices,
    Mask,
)
from graphreel.format.calls import Calls
from graphreel.format.records import Kernel
from graphreel.format.trace import Trace
from graphreel.model.arrays import NONE, batches_by_row, differs_from_previous
from graphreel.model.facts import Facts
from graphreel.model.kernels import (
    Argument,
    argument_at,
    argument_label,
    contrasting_names,
    split_arguments,
)
from graphreel.model.nodes import KIND_OF_OPERATION
from graphreel.model.run import Run
from graphreel.spec import FIELDS, nodes
from graphreel.spec.enums import NODE_KIND

_FIELDS_OF = {
    "kernel": nodes.KERNEL,
    "memcpy": nodes.MEMCPY,
    "memset": nodes.MEMSET,
    "host": "callback user_data",
    "wait_event": "event",
    "record_event": "event",
    "alloc": "size address",
    "free": "address",
    "memory_ops": "operations flags address value",
    "conditional": "condition_type count",
    "memcpy_batch": nodes.BATCH,
}
_NAMES = tuple(FIELDS)
# An *aspect* is what differs: a field's index in _NAMES, or from here on a byte of `arguments`.
_FIRST_BYTE = 1024
_LONGEST_SPLIT_STRUCT = 128
_BYTES_AT_ONCE = 4 << 20


class ParamDifferences(NamedTuple):
    pair: Indices
    aspect: Array


def _groups(keys: Array) -> Iterator[tuple[int, Indices]]:
    """Each key, with the indices that hold it."""
    # NumPy sorts numbers of up to 16 bits in linear time.
    small = keys.astype(np.int16) if int(keys.max(initial=0)) < 1 << 15 else keys
    order = np.argsort(small, kind="stable")
    for indices in np.split(order, np.flatnonzero(differs_from_previous(small[order]))[1:]):
        if len(indices):
            yield int(keys[indices[0]]), indices


def _unequal_items(
    calls: Calls, name: str, old: CallRows, new: CallRows, length: int
) -> Iterator[tuple[Indices, Mask]]:
    """For lists of one length, in batches: the pairs that differ, and a mask of their items."""
    if not length:
        return
    step = max(1, _BYTES_AT_ONCE // length)
    for start in range(0, len(old), step):
        before, after = (
            calls.items_at(name, each[start : start + step], length) for each in (old, new)
        )
        if (unequal := before != after).any():
            yield np.arange(start, start + len(unequal)), unequal


@lru_cache(maxsize=1 << 12)
def _pieces(kernel: Kernel, length: int) -> list[tuple[int, int]]:
    """The start and stop of each argument, or of each word of a small struct."""
    pieces = []
    for offset, size in kernel.parameters or [(0, length)]:
        stop, step = (
            min(offset + size, length),
            8 if 0 < size <= _LONGEST_SPLIT_STRUCT else size or 1,
        )
        pieces += [(start, min(start + step, stop)) for start in range(offset, stop, step)]
    return pieces


def _list_differences(
    calls: Calls, name: str, old: CallRows, new: CallRows, kernels: list[Kernel] | None
) -> Iterator[tuple[Indices, int]]:
    aspect, lengths = _NAMES.index(name), calls.lengths_at(name, new)
    resized = lengths != calls.lengths_at(name, old)
    yield np.flatnonzero(resized), aspect
    if name != "arguments" or kernels is None:
        for length, indices in _groups(np.where(resized, 0, lengths)):
            for pairs, unequal in _unequal_items(calls, name, old[indices], new[indices], length):
                yield indices[pairs[unequal.any(axis=1)]], aspect
        return
    for kernel, of_kernel in _groups(calls.at("kernel", new)):
        for length, some in _groups(np.where(resized[of_kernel], 0, lengths[of_kernel])):
            indices = of_kernel[some]
            for pairs, unequal in _unequal_items(calls, name, old[indices], new[indices], length):
                by_byte = np.ascontiguousarray(unequal.T)
                for start, stop in _pieces(kernels[kernel], length):
                    yield indices[pairs[by_byte[start:stop].any(axis=0)]], _FIRST_BYTE + start


def _by_kind(calls: Calls, old: CallRows, new: CallRows) -> Iterator[tuple[int, Indices]]:
    for indices in batches_by_row(new):
        kinds = KIND_OF_OPERATION[calls["operation"][new[indices]]]
        for kind, some in _groups(np.where(old[indices] == new[indices], NONE, kinds)):
            yield kind, indices[some]


def _differences(
    calls: Calls, old: CallRows, new: CallRows, kernels: list[Kernel] | None
) -> Iterator[tuple[Indices, int]]:
    for kind, pairs in _by_kind(calls, old, new):
        before, after = old[pairs].astype(np.intp), new[pairs].astype(np.intp)
        for name in _FIELDS_OF.get(NODE_KIND.name_of(kind), "").split():
            if FIELDS[name].is_list:
                for found, aspect in _list_differences(calls, name, before, after, kernels):
                    yield pairs[found], aspect
                continue
            unequal = calls.at(name, before) != calls.at(name, after)
            if not unequal.any():
                continue
            yield pairs[unequal], _NAMES.index(name)
            if name == "kernel":
                # The arguments and launch shape of another kernel are not comparable.
                pairs, before, after = pairs[~unequal], before[~unequal], after[~unequal]


def param_differences(trace: Trace, old: CallRows, new: CallRows) -> ParamDifferences:
    """Every aspect in which each pair of rows differs. Both rows describe one kind of node."""
    found = list(_differences(trace.calls, old, new, trace.definitions.kernels))
    pairs = np.concatenate([np.zeros(0, np.int64), *(pairs for pairs, _ in found)])
    aspects = np.array([aspect for _, aspect in found], np.int32)
    return ParamDifferences(pairs, np.repeat(aspects, [len(pairs) for pairs, _ in found]))


def params_differ(calls: Calls, old: CallRows, new: CallRows) -> Mask:
    """A mask of the pairs of rows whose parameters differ."""
    mask = np.zeros(len(old), bool)
    for pairs, _ in _differences(calls, old, new, None):
        mask[pairs] = True
    return mask


def _argument_expressions(line: str) -> list[str]:
    """What a `<<<>>>` launch on one line passes."""
    if not (match := re.match(r"\s*\((.*)\)\s*;", line.partition(">>>")[2])):
        return []
    depth, expressions = 0, [""]
    for character in match[1]:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and not depth:
            expressions.append("")
        else:
            expressions[-1] += character
    return [each.strip() for each in expressions]


def aspect_name(trace: Trace, aspect: int, row: int) -> str:
    """`grid x`, or `argument 3 (position)`, for the node that a row describes."""
    if aspect < _FIRST_BYTE:
        return _NAMES[aspect].replace("_", " ")
    kernel, offset = trace.definitions.kernels[trace.calls.at("kernel", row)], aspect - _FIRST_BYTE
    frame, found = trace.source(row), argument_at(kernel, offset)
    expressions = _argument_expressions(frame.text) if frame else []
    if not found or not kernel.parameters:
        return argument_label(kernel, offset)
    number, inside = found
    name = f"argument {number}"
    names = trace.definitions.scopes[trace.calls.at("scope", row)].arguments
    if len(names) >= number and names[number - 1]:
        name += f" ({names[number - 1]})"
    elif len(expressions) == len(kernel.parameters):
        name += f" ({expressions[number - 1]})"
    size = kernel.parameters[number - 1][1]
    return (
        f"bytes {inside}-{min(inside + 8, size) - 1} of {name}"
        if 8 < size <= _LONGEST_SPLIT_STRUCT
        else name
    )


def scalar_text(name: str, value: int) -> str:
    if (field := FIELDS[name]).enum:
        return field.enum.name_of(value).lower()
    return hex(value) if field.is_address else f"{value:,}"


def field_text(calls: Calls, name: str, row: int) -> str:
    value = calls.value(name, row)
    return f"{len(value):,} items" if FIELDS[name].is_list else scalar_text(name, value)


def _argument_piece(kernel: Kernel, content: bytes, offset: int) -> Argument:
    start, stop = next(piece for piece in _pieces(kernel, len(content)) if piece[0] == offset)
    whole = (
        each
        for each in split_arguments(kernel, content)
        if (each.offset, len(each.content)) == (start, stop - start)
    )
    return next(whole, Argument(0, start, content[start:stop]))


def _value_text(run: Run, aspect: int, row: int) -> str:
    """A pointer also gets the name of its tensor, if a framework gave one."""
    calls, address = run.calls, 0
    if aspect < _FIRST_BYTE:
        text = field_text(calls, name := _NAMES[aspect], row)
        if FIELDS[name].is_address and not FIELDS[name].is_list:
            address = calls.value(name, row)
    else:
        kernel = run.trace.definitions.kernels[calls.at("kernel", row)]
        piece = _argument_piece(kernel, calls.value("arguments", row), aspect - _FIRST_BYTE)
        text = piece.text
        if len(piece.content) == 8:
            address = int.from_bytes(piece.content, "little")
    has_tensors = len(run.trace.definitions.tensor_types) > 1
    tensor = run.derived(Facts).tensor_at(row, address) if address and has_tensors else None
    return f"{text} in {tensor.text}" if tensor else text


def aspect_values(run: Run, aspect: int, old_row: int, new_row: int) -> tuple[str, str]:
    """The old and the new value, as text."""
    if aspect == _NAMES.index("kernel"):
        kernels = run.trace.definitions.kernels
        return contrasting_names(*(kernels[run.calls.at("kernel", r)] for r in (old_row, new_row)))
    return _value_text(run, aspect, old_row), _value_text(run, aspect, new_row)
