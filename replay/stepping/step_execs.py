"""An executable graph for each step. They are written as a trace, which the engine replays."""

import struct
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from msgspec.structs import replace

from graphreel.errors import GraphreelError
from graphreel.format.calls import BASE_COLUMNS, DTYPES, LISTS, Calls, Column
from graphreel.format.ragged import Ragged
from graphreel.format.trace import Trace
from graphreel.replay.backends.base import Backend
from graphreel.replay.protocol import (
    Attempt,
    LaunchToRestore,
    Message,
    ReplayJob,
    SharedResults,
    SkipReason,
)
from graphreel.replay.stepping.flat_graph import FlatNode, members_of
from graphreel.replay.stepping.step_plan import WORKING_KINDS
from graphreel.replay.targets import Target
from graphreel.replay.worker.caller import Skip
from graphreel.replay.worker.context import ReplayContext
from graphreel.replay.worker.step_table import StepTable
from graphreel.spec import CODES, HANDLE_KINDS, OPERATIONS
from graphreel.spec.enums import LAUNCH_ATTRIBUTE, RESULT

_WRITES = {4: 2, 8: 5}
_PLACEMENT = ("graph", "dependencies", "edge_data")


class _Script:
    """Calls that build each group as a chain of its own. Graph N+1 is step N's."""

    def __init__(self, trace: Trace, groups: Mapping[int, list[FlatNode]], count: int) -> None:
        self._calls, self.rows = trace.calls, list[dict[str, Any]]()
        self.owners: list[int] = []
        """The step that each row serves, or -1."""
        self.counts = dict.fromkeys(HANDLE_KINDS, 0) | {"graph": count + 1, "executable": count}
        self.counts["condition"] = len(trace.handles["condition"]) - 1
        members = {step: members_of(group) for step, group in groups.items()}
        param_rows = [
            each.param_row for own in members.values() for each in own if each.kind == "kernel"
        ]
        self.kernels = frozenset(self._calls["kernel"][param_rows].tolist())
        self._allow_kernels()
        for step in groups:
            self._add(step, "create_graph", graph=step + 1)
        self.conditions = {
            int(self._calls["condition"][each.param_row]): step
            for step, own in members.items()
            for each in own
            if each.kind == "conditional"
        }
        self._create_conditions(spare_graph=count + 1)
        for step, group in groups.items():
            self._chain(step, step + 1, group)
            self._add(step, "instantiate", graph=step + 1, executable=step + 1)

    def _add(self, step: int, operation: str, **values: Any) -> None:
        self.rows.append({"operation": CODES[operation], "number": len(self.rows) + 1, **values})
        self.owners.append(step)

    def _new(self, kind: str) -> int:
        self.counts[kind] += 1
        return self.counts[kind]

    def _allow_kernels(self) -> None:
        calls, names = self._calls, ("kernel", "kernel_attribute", "value")
        rows = calls.rows("set_kernel_attribute")
        rows = rows[(calls["result"][rows] == 0) & np.isin(calls["kernel"][rows], [*self.kernels])]
        # A library sets its shared memory before each launch, and a graph's node keeps its own.
        settings = sorted(set(zip(*(calls[name][rows].tolist() for name in names), strict=True)))
        for setting in settings:
            self._add(-1, "set_kernel_attribute", **dict(zip(names, setting, strict=True)))

    def _create_conditions(self, spare_graph: int) -> None:
        """Kernels hold these handles, whose values follow from how many came before."""
        calls, rows = self._calls, self._calls.rows("create_condition")
        rows = rows[calls["condition"][rows] <= max(self.conditions, default=-1)]
        if len(rows):
            self._add(-1, "create_graph", graph=spare_graph)
        for row in rows[calls["result"][rows] == 0].tolist():
            values = {name: calls.value(name, row) for name in ("condition", "value", "flags")}
            step = self.conditions.get(values["condition"], -1)
            self._add(step, "create_condition", graph=step + 1 or spare_graph, **values)

    def _parameters(self, flat: FlatNode) -> dict[str, Any]:
        names = OPERATIONS[CODES[f"add_{flat.kind}_node"]].inputs.split()
        call = self._calls.call(flat.param_row)
        values = {name: call.values.get(name, 0) for name in names if name not in _PLACEMENT}
        if call.operation.name == "write_value":
            write = _WRITES.get(call["element_size"], 0), call["address"], call["value"]
            values = {"operations": struct.pack("<I4xQQ24x", *write)}
        elif flat.kind == "memset":
            size = values["element_size"]
            values["value"] &= (1 << 8 * size) - 1
            values["pitch"] = values["pitch"] or values["width"] * size
        return values

    def _chain(self, step: int, graph: int, nodes: list[FlatNode]) -> None:
        after: list[int] = []
        for flat in (each for each in nodes if each.kind in WORKING_KINDS):
            node, values = self._new("node"), self._parameters(flat)
            if flat.kind == "conditional":
                values["bodies"] = [self._new("graph") for _ in flat.bodies]
            name = f"add_{flat.kind}_node"
            self._add(step, name, graph=graph, node=node, dependencies=after, **values)
            for attribute, content in flat.attributes.items():
                record = struct.pack("<Q", LAUNCH_ATTRIBUTE[attribute]) + content
                self._add(step, "set_node_attribute", node=node, attributes=record)
            for body, body_id in zip(flat.bodies, values.get("bodies", ()), strict=True):
                self._chain(step, body_id, body)
            after = [node]

    def calls(self, launch_count: int) -> Calls:
        """They end in launches that are never made, for the snapshots to belong to."""
        numbers = range(len(self.rows) + 1, len(self.rows) + launch_count + 1)
        rows = [*self.rows, *({"operation": CODES["launch_graph"], "number": n} for n in numbers)]
        columns: dict[str, Column] = {}
        for name in set(BASE_COLUMNS).union(*rows):
            if name in LISTS:
                lists = (row.get(name) or () for row in rows)
                columns[name] = Ragged.from_lists(lists, DTYPES[name])
            else:
                columns[name] = np.array([row.get(name, 0) for row in rows], DTYPES[name])
        return Calls.from_columns(columns)


class StepExecs:
    """`trace` has the code to run, and its snapshots are the memory to run it on."""

    def __init__(
        self,
        trace: Trace,
        groups: Mapping[int, list[FlatNode]],
        backend: Backend,
        target: Target,
        heartbeat: Callable[[], None],
        cache: Path,
    ) -> None:
        script = _Script(trace, groups, max(groups, default=0) + 1)
        launch_count = len(trace.definitions.snapshots)
        calls = script.calls(launch_count)
        handles = {kind: np.zeros(count + 1, np.uint64) for kind, count in script.counts.items()}
        header = replace(trace.header, vendor=backend.vendor)
        definitions = replace(trace.definitions, symbols=[""])
        restores = {
            len(script.rows) + index: LaunchToRestore(index, script.kernels, frozenset(), ())
            for index in range(launch_count)
        }
        job = ReplayJob(
            np.ones(len(calls), np.int32),
            frozenset(),
            restores,
            pins_host_memory=True,
        )
        messages: list[Message] = []
        own = Trace(header, calls, definitions, handles, trace.blobs)
        context = ReplayContext(own, backend, target, job, messages.append, heartbeat, cache)
        for why in context.restorer.declined.values():
            raise GraphreelError(why, "Pass --kernels with code that this device can run.")
        self.memory = context.restorer.memory
        attempt = Attempt(np.arange(len(script.rows)))
        table = StepTable(context, job, attempt, SharedResults(len(calls)), messages.append)
        self.unreplayable: dict[int, str] = {}
        """Why a step has no executable."""
        for reason in (each for each in messages if isinstance(each, SkipReason)):
            for row in reason.rows.tolist():
                self.unreplayable.setdefault(script.owners[row], reason.text)
        for row, step in enumerate(script.owners):
            try:
                if result := table.steps[row] and table.steps[row](row):
                    name = calls.operation(row).name.replace("_", " ")
                    self.unreplayable.setdefault(step, f'"{name}" gave {RESULT.name_of(result)}')
            except Skip as skip:
                self.unreplayable.setdefault(step, skip.text)
        tables = context.handles.tables
        for condition, step in script.conditions.items():
            if tables["condition"][condition] != trace.handles["condition"][condition]:
                why = "its conditional handle, which kernels hold, has another value here"
                self.unreplayable.setdefault(step, why)
        self.unreplayable.pop(-1, None)
        self.executables = {step: tables["executable"][step + 1] or 0 for step in groups}
