"""The values of a call or a node, with a link for each pointer and handle."""

import struct
from collections.abc import Iterator
from itertools import islice, starmap

import numpy as np

from graphreel.analysis.updates.param_diff import field_text
from graphreel.analysis.updates.wording import listed
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER
from graphreel.model.facts import Facts
from graphreel.model.kernels import split_arguments
from graphreel.model.labels import handle_label, location_label, node_label
from graphreel.model.pointers import Pointers, find_pointers
from graphreel.model.run import Run
from graphreel.report.call_values import HIDDEN_FIELDS, is_default_value
from graphreel.report.measures import bits_text, launch_text
from graphreel.spec import FIELDS
from graphreel.spec.enums import LAUNCH_ATTRIBUTE_SIZES
from graphreel.spec.list_items import launch_attributes
from graphreel.text import counted, size_text
from graphreel.tui.lines import Line, clipped, joined, line
from graphreel.tui.links import END, AtAllocation, AtGraph, Link, node_link
from graphreel.tui.rows.document import Item, and_more, heading, remark

_POINTERS_SHOWN = 16
_OFFSETS_SHOWN = 6
_NODES_SHOWN = 8
_LONGEST_TYPE = 40
_UNSHOWN = HIDDEN_FIELDS | {"shared_bytes", "attributes", "edge_data"}


def _pointee(run: Run, row: int, address: int, allocation: int) -> Line:
    """`→ 4 KiB from serve.py:41, freed at :88`, or `→ lm_head.weight bf16[8, 512] from …`."""
    table, tensor = run.derived(Allocations), run.derived(Facts).tensor_at(row, address)
    offset = address - (tensor.address if tensor else int(table.address[allocation]))
    freed = int(table.freed[allocation])
    made = location_label(run.trace, table.allocated[allocation])
    text = line(
        (f"→ byte {offset:,} of " if offset else "→ ", "dim"),
        (tensor.text if tensor else size_text(int(table.size[allocation])), "link"),
        (" from ", "dim"),
        (made, "location"),
    )
    if freed == NEVER:
        return text
    where = location_label(run.trace, freed)
    file, _, number = where.rpartition(":")
    is_same_file = file and made.startswith(f"{file}:")
    return line(text, (", freed at ", "dim"), (f":{number}" if is_same_file else where, "location"))


def attribute_item(name: str, value: bytes) -> Item:
    size = max(LAUNCH_ATTRIBUTE_SIZES.get(name, 4), 4) // 4
    text = ", ".join(map(str, struct.unpack_from(f"<{size}i", value.ljust(4 * size, b"\0"))))
    return Item(f"{name.lower().replace('_', ' ')} = {text}", ("attribute", "dim"))


def launch_item(run: Run, row: int) -> Item:
    shared = run.calls.value("shared_bytes", row)
    text = launch_text(run.calls, row) + (f", {size_text(shared)} shared" if shared else "")
    return Item(text, ("launch", "dim"))


def _member_items(run: Run, row: int, found: Pointers, start: int) -> Iterator[Item]:
    """The pointers inside a struct. Libraries repeat one many times, so each is listed once."""
    offsets: dict[tuple[int, int], list[int]] = {}
    for offset, *target in zip(found.arg_offset, found.address, found.allocation, strict=True):
        offsets.setdefault((int(target[0]), int(target[1])), []).append(int(offset) - start)
    for (address, allocation), (first, *others) in islice(offsets.items(), _POINTERS_SHOWN):
        text = line(
            (f"+{first} ", "dim"), f"{address:#x} ", _pointee(run, row, address, allocation)
        )
        below = [(f"also at {listed([f'+{each}' for each in others], _OFFSETS_SHOWN)}", "dim")]
        yield Item(text, " ", AtAllocation(allocation), below if others else [])
    yield from and_more(len(offsets) - _POINTERS_SHOWN, "pointers")


def argument_items(run: Run, row: int) -> Iterator[Item]:
    kernel = run.trace.definitions.kernels[run.calls["kernel"][row]]
    found = find_pointers(run, np.array([row]))
    if arguments := split_arguments(kernel, run.calls.value("arguments", row)):
        yield heading(
            "Arguments" if kernel.parameters is not None else "Arguments (layout unknown)"
        )
    for argument in arguments:
        label, size = (f"{argument.number:>2}", "dim"), len(argument.content)
        own = found[
            (found.arg_offset >= argument.offset) & (found.arg_offset < argument.offset + size)
        ]
        name = run.derived(Facts).argument_name(row, argument.offset)
        kind = joined([clipped((argument.type, "dim"), _LONGEST_TYPE), (name, "strong")], " ")
        if size == 8 and len(own):
            target = _pointee(run, row, int(own.address[0]), int(own.allocation[0]))
            yield Item(
                joined([kind, argument.text, target], " "),
                label,
                AtAllocation(int(own.allocation[0])),
            )
            continue
        yield Item(joined([kind, counted(size, "byte") if len(own) else argument.text], " "), label)
        yield from _member_items(run, row, own, argument.offset)
    yield heading("Kernel")
    yield remark(kernel.demangled or kernel.name or "The runtime did not name it.")


def _handle_link(run: Run, kind: str, handle_id: int, row: int) -> Link | None:
    if kind == "node":
        return node_link(run, handle_id, row)
    if kind == "graph" and run.graphs.created[handle_id] >= 0:
        operation = run.calls.operation(row)
        is_unfinished = operation.verb in ("add", "run") or run.graphs.created[handle_id] == row
        return AtGraph("graph", handle_id, END if is_unfinished else row)
    if kind == "executable" and run.executables.instantiated[handle_id] >= 0:
        return AtGraph("executable", handle_id, row)
    return None


def _field_items(run: Run, row: int, name: str) -> Iterator[Item]:
    field, value, label = FIELDS[name], run.calls.value(name, row), (name.replace("_", " "), "dim")
    if field.handle:
        handle_ids = value if field.is_list else [value]
        for each in handle_ids[:_NODES_SHOWN]:
            link = _handle_link(run, field.handle, each, row)
            is_node = field.handle == "node"
            text = node_label(run, each) if is_node else handle_label(run.trace, field.handle, each)
            yield Item((text, "link" if link else "text"), label, link)
            label = " ", "dim"
        yield from and_more(len(handle_ids) - _NODES_SHOWN)
    elif field.is_address and 0 < value < 1 << 62:
        before = run.calls.operation(row).frees
        allocation = int(
            run.derived(Allocations).at(np.array([value]), np.array([row - before]))[0]
        )
        target = _pointee(run, row, value, allocation) if allocation >= 0 else []
        yield Item(
            joined([hex(value), target], " "), label, AtAllocation(allocation) if target else None
        )
    elif name == "text":
        yield Item(value.decode(errors="replace"), label)
    else:
        yield Item(bits_text(value) if name == "value" else field_text(run.calls, name, row), label)


def field_items(run: Run, row: int, without: tuple[str, ...] = ()) -> Iterator[Item]:
    for name in run.calls.operation(row).fields:
        if name not in (*_UNSHOWN, *without) and not is_default_value(
            name, run.calls.value(name, row)
        ):
            yield from _field_items(run, row, name)


def call_attribute_items(run: Run, row: int) -> Iterator[Item]:
    if "attributes" in run.calls.operation(row).fields:
        yield from starmap(attribute_item, launch_attributes(run.calls.value("attributes", row)))
