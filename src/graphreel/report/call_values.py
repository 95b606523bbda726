"""What calls were given and what they made, in words, a column at a time."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache, partial
from itertools import repeat
from typing import Any

import numpy as np

from graphreel.format.array_types import CallRows
from graphreel.model.arrays import indices_by_key
from graphreel.model.kernels import split_arguments
from graphreel.model.labels import handle_label
from graphreel.model.run import Run
from graphreel.model.work_titles import kernel_title
from graphreel.report.measures import bits_text, chevrons_text
from graphreel.spec import FIELDS, OPERATIONS, Operation
from graphreel.spec.enums import INSTANTIATE_FLAGS
from graphreel.spec.fields import LAUNCH_SHAPE
from graphreel.spec.list_items import launch_attributes
from graphreel.text import ellipsized, size_text

_BATCH = 1 << 14
_LONGEST_ARGUMENTS = 100
_ITEMS_SHOWN = 6
HIDDEN_FIELDS = {
    *(*LAUNCH_SHAPE, "kernel", "arguments", "source_hashes", "small_copies", "scope", "tensors"),
    *("original_graphs", "copied_graphs", "original_nodes", "copied_nodes"),
}
"""Fields that are part of a kernel's launch, or that only the analyses have a use for."""
_UNSHOWN = HIDDEN_FIELDS | {"capture", "blocking"}
_SHOWN_AT_ZERO = {"value", "enabled", "capture_mode", "condition_type"}
_UNSHOWN_AT_ONE = {"height", "depth", "element_size"}


def is_default_value(name: str, value: Any) -> bool:
    """Whether a field's value is too ordinary to show."""
    return name in _UNSHOWN_AT_ONE if value == 1 else not value and name not in _SHOWN_AT_ZERO


def by_operation(
    run: Run, rows: CallRows, describe: Callable[[Operation, CallRows], Iterable[str]]
) -> list[str]:
    """A text for each row. `describe` gets all the rows of one operation at once."""
    texts, groups = np.empty(len(rows), object), indices_by_key(run.calls["operation"][rows], 0)
    for code in np.flatnonzero(groups.lengths).tolist():
        texts[groups[code]] = list(describe(OPERATIONS[code], rows[groups[code]]))
    listed: list[str] = texts.tolist()
    return listed


def in_batches(rows: CallRows) -> Iterator[CallRows]:
    return (rows[start : start + _BATCH] for start in range(0, len(rows), _BATCH))


def _joined(inputs: str, outputs: str) -> str:
    """Each piece of both starts with a comma."""
    return f"{inputs[2:]} -> {outputs[2:]}".strip() if outputs else inputs[2:]


class CallValues:
    def __init__(self, run: Run) -> None:
        self._run, self._kernels = run, run.trace.definitions.kernels
        self._kernel = lru_cache(1 << 12)(self._kernel_piece)
        self._wording = cache(lambda *field: lru_cache(1 << 12)(partial(self._piece, *field)))

    def _handle(self, kind: str, handle_id: int) -> str:
        """A node's number in its graph, or another handle's id."""
        if kind != "node":
            return str(handle_id)
        return str(self._run.nodes.number[handle_id]) if self._run.nodes.graph[handle_id] else "?"

    def _field_text(self, name: str, value: Any) -> str:
        field = FIELDS[name]
        if name == "text":
            return repr(value.decode(errors="replace"))
        if name == "attributes":
            return f"attributes={'|'.join(each for each, _ in launch_attributes(value))}"
        if isinstance(value, bytes):
            return f"{name}={len(value) // field.width}"
        if field.is_list:
            shown = [
                self._handle(field.handle, n) if field.handle else hex(n)
                for n in value[:_ITEMS_SHOWN]
            ]
            more = f", and {len(value) - len(shown):,} more" if len(value) > len(shown) else ""
            return f"{name}=[{', '.join(shown)}{more}]"
        if field.handle:
            label = (
                handle_label(self._run.trace, field.handle, value)
                if field.handle != "node"
                else f"node {self._handle('node', value)}"
            )
            return label if name == field.handle else f"{name}={label}"
        if name == "value":
            return f"value={bits_text(value)}"
        if field.enum:
            return f"{name}={field.enum.name_of(value)}"
        if name == "size" and not value % 1024:
            return f"size={size_text(value)}"
        is_hex = field.is_address or value >> 32 > 0
        return f"{name}={value:#x}" if is_hex else f"{name}={value}"

    def _piece(self, name: str, is_needed: bool, value: Any) -> str:
        return (
            f", {self._field_text(name, value)}"
            if is_needed or not is_default_value(name, value)
            else ""
        )

    def _kernel_piece(self, index: int, shape: str = "", content: bytes = b"") -> str:
        kernel = self._kernels[index]
        if not shape:
            return f", {kernel_title(kernel)}"
        shown = split_arguments(kernel, content)[: _LONGEST_ARGUMENTS // 2]
        arguments = ellipsized(", ".join([each.text for each in shown]), _LONGEST_ARGUMENTS)
        return f", {kernel_title(kernel)}{shape}({arguments})"

    def _of_operation(self, operation: Operation, rows: CallRows) -> Iterator[str]:
        read = partial(self._run.calls.values, rows=rows)
        inputs: list[Iterable[str]] = [repeat("", len(rows))]
        outputs: list[Iterable[str]] = [repeat("", len(rows))]
        if "arguments" in operation.fields:
            shapes = map(chevrons_text, *map(read, LAUNCH_SHAPE))
            inputs.append(map(self._kernel, read("kernel"), shapes, read("arguments")))
        elif "kernel" in operation.fields:
            inputs.append(map(self._kernel, read("kernel")))
        made = ("graph", "node", "dependencies") if operation.verb == "run" else ()
        for name in operation.fields:
            is_needed = name in ("executable", "graph") and name in operation.inputs.split()
            if name in _UNSHOWN:
                continue
            values, wording = read(name), self._wording(name, is_needed)
            if operation.name == "instantiate" and name == "stream":
                flags = self._run.calls.at("instantiate_flags", rows)
                values = np.where(flags & INSTANTIATE_FLAGS["UPLOAD"], values, 0).tolist()
            if wording(values[0]) or values.count(values[0]) < len(values):
                is_output = name in operation.returned or name in made
                (outputs if is_output else inputs).append(map(wording, values))
        sides = (map("".join, zip(*side, strict=True)) for side in (inputs, outputs))
        return map(_joined, *sides)

    def texts(self, rows: CallRows) -> list[str]:
        """As in `stream 1, size=4 KiB -> address=0x7f3a1c000000`."""
        return by_operation(self._run, rows, self._of_operation)
