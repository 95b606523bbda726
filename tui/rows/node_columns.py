"""The columns of a graph's rows, and which of them fit in a pane."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

from graphreel.format.array_types import CallRows
from graphreel.model.arrays import factorize, hash_rows
from graphreel.model.facts import Facts
from graphreel.model.run import Run
from graphreel.report.measures import chevrons_text, launch_shape
from graphreel.tui.labels import source_location, work_text
from graphreel.tui.lines import Line, cell, line, tail, width_of

_WIDEST_COLUMN = 25
_WIDEST_MODULE = 40
_NARROWEST_OP = 14
_NARROWEST_MODULE = 16
_SHORTEST_NAME = 16
_SHORTEST_NAME_AFTER_OP = 9
_SHORTEST_CUT_NAME = 38
_EXAMPLES = 512
"""So many different nodes decide how wide the columns are."""


class Column(NamedTuple):
    text: Callable[[int], str]
    """Takes a node's slot."""
    style: str
    width: int

    def cell(self, slot: int) -> Line:
        text = self.text(slot)
        return cell(
            (text if self.style == "text" else tail(text, self.width), self.style), self.width
        )


def _user_function(run: Run, row: int) -> str:
    frame = run.trace.source(row)
    return frame.function.partition("(")[0].partition("<")[0] if frame and frame.own else ""


def _library_function(run: Run, row: int) -> str:
    """The innermost Python function that is not a special method such as `__torch_function__`."""
    frames = (each for each in run.trace.stack(row) if each.file.endswith(".py"))
    return next((each.function for each in frames if not each.function.endswith("__")), "")


def _shape(run: Run, row: int) -> str:
    is_kernel = run.calls.operation(row).kind == "kernel"
    return chevrons_text(*launch_shape(run.calls, row)) if is_kernel else ""


class NodeColumns:
    """The module and the op stand before a node's kernel, and all other columns after it."""

    def __init__(self, run: Run, param_rows: CallRows, first_rows: CallRows) -> None:
        """For each slot, the call with its parameters and the call that made the node."""
        self._run, self._rows = run, param_rows
        facts = run.derived(Facts)
        self.paths, ops = facts.groups(first_rows), facts.of_calls(first_rows)["op"]
        fields = (run.calls.at(name, param_rows) for name in ("stack", "kernel", "grid_x"))
        self._examples = factorize(hash_rows(*fields, ops.indices))[0][:_EXAMPLES].tolist()
        names = (work_text(run, param_rows[slot]) for slot in self._examples)
        self.name_width = max(map(width_of, names), default=0)
        longest = max(map(len, self.paths.texts()), default=0)
        self._module = Column(self.paths.text, "module", min(longest, _WIDEST_MODULE))
        self._op = self._column(lambda slot: ops.text(slot).rpartition("::")[2], "text")
        self._after = [each for each in self._other_columns() if each.width]
        """Most useful first."""

    def _column(self, text: Callable[[int], str], style: str) -> Column:
        width = max((len(text(slot)) for slot in self._examples), default=0)
        return Column(text, style, min(width, _WIDEST_COLUMN))

    def _of_call(self, text: Callable[[Run, int], str], slot: int) -> str:
        return text(self._run, int(self._rows[slot]))

    def _other_columns(self) -> Iterator[Column]:
        # A function that made every node tells nothing. The library's may still tell them apart.
        for function in _user_function, _library_function:
            text = partial(self._of_call, function)
            if not self._module.width and len({*map(text, self._examples)}) > 1:
                yield self._column(text, "dim")
                break
        yield self._column(partial(self._of_call, source_location), "location")
        yield self._column(partial(self._of_call, _shape), "dim")

    def before(self, room: int) -> list[Column]:
        """In a narrow pane, the module's path loses its start, and the kernel most of its name."""
        op = self._op._replace(width=min(self._op.width, max(room // 5, _NARROWEST_OP)))
        ops = [op] if 0 < op.width <= room // 3 else []
        spare = room - 2 - (op.width + 2 + _SHORTEST_NAME_AFTER_OP if ops else _SHORTEST_NAME)
        if not self._module.width or spare < min(self._module.width, _NARROWEST_MODULE):
            return ops
        return [self._module._replace(width=min(self._module.width, spare)), *ops]

    def after(self, room: int, name_width: int) -> list[Column]:
        """Those that leave the name its width, or else enough of it."""
        columns: list[Column] = []
        for column in self._after:
            if room - column.width - 2 >= min(name_width, _SHORTEST_CUT_NAME + 8 * len(columns)):
                columns.append(column)
                room -= column.width + 2
        return columns


def cells_before(columns: list[Column], slot: int) -> Line:
    return line(*(line(each.cell(slot), "  ") for each in columns))


def cells_after(columns: list[Column], slot: int) -> Line:
    return line(*(line("  ", each.cell(slot)) for each in columns))
