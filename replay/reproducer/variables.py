"""The program's variables: one for each handle and each piece of memory."""

from collections import defaultdict
from collections.abc import Iterator
from textwrap import wrap

import numpy as np

from graphreel.format.array_types import Mask
from graphreel.format.ragged import Ragged
from graphreel.model.run import Run
from graphreel.replay.reproducer.spelling import DEFAULT_STREAMS, HANDLE_TYPES, integer
from graphreel.replay.worker.ranges import MappedRange, RangeMap
from graphreel.spec import FIELDS, Vendor
from graphreel.spec.fields import DIAGNOSTICS

_LARGEST_STAND_IN = 1 << 32
# For streams and events that no call of the trace creates.
_CREATE_MISSING = {
    "stream": "SET_UP(API(StreamCreateWithPriority)(&{variable}, 1, 0));",
    "event": "SET_UP(API(EventCreate{suffix})(&{variable}, 0));",
}


class LeftOutError(Exception):
    """The program cannot make a call, for this reason."""


def declaration(type_name: str, names: list[str]) -> Iterator[str]:
    if names:
        yield from wrap(f"static {type_name} {', '.join(names)};", 100, subsequent_indent="    ")


class HandleVariables:
    def __init__(self, run: Run, vendor: Vendor) -> None:
        self._run, self._vendor = run, vendor
        self._made: dict[str, set[int]] = defaultdict(set)
        self.set_up: list[str] = []
        self.node_arrays: set[int] = set()
        """The graphs of which a node has a variable."""
        self._created = {
            kind: set(run.calls[kind][run.calls.rows(f"create_{kind}")].tolist())
            for kind in _CREATE_MISSING
        }
        self.wanted_nodes = self._wanted_nodes()
        """A mask of the nodes that a later call or a verdict can name."""
        calls = run.calls
        self.reads_graph = calls.where(lambda op: "graph" in op.inputs.split())
        self.wanted_graphs = np.zeros(len(run.graphs), bool)
        self.wanted_graphs[np.append(calls["graph"][self.reads_graph], calls["source_graph"])] = (
            True
        )

    def _wanted_nodes(self) -> Mask:
        run, calls = self._run, self._run.calls
        wanted = np.zeros(len(run.nodes), bool)
        for name in (name for name, field in FIELDS.items() if field.handle == "node"):
            reads = calls.where(lambda op: name in op.inputs.split())  # noqa: B023
            rows = np.flatnonzero(reads | (name in DIAGNOSTICS))
            column = calls.lists(name).take(rows) if FIELDS[name].is_list else calls[name][rows]
            wanted[column.items if isinstance(column, Ragged) else column] = True
        wanted |= np.isin(run.nodes.graph, calls["graph"][calls.rows("update_graph")])
        wanted[run.nodes.graph == 0] = False
        # A copy is found through its original, and an inner graph through its node.
        while True:
            more = np.append(
                run.nodes.cloned_from[wanted], run.graphs.parent_node[run.nodes.graph[wanted]]
            )
            if wanted[more[more != 0]].all():
                return wanted
            wanted[more[more != 0]] = True

    def _variable(self, kind: str, handle_id: int) -> str:
        if kind == "node":
            nodes = self._run.nodes
            return f"graph{nodes.graph[handle_id]}_nodes[{nodes.number[handle_id]}]"
        return f"{kind}{handle_id}"

    def has(self, kind: str, handle_id: int) -> bool:
        return handle_id in self._made[kind]

    def make(self, kind: str, handle_id: int) -> str:
        self._made[kind].add(handle_id)
        if kind == "node":
            self.node_arrays.add(int(self._run.nodes.graph[handle_id]))
        return self._variable(kind, handle_id)

    def use(self, kind: str, handle_id: int) -> str:
        if not handle_id:
            return "0" if kind in ("condition", "physical") else "nullptr"
        raw = int(self._run.trace.handles[kind][handle_id])
        if kind == "stream" and raw in DEFAULT_STREAMS[self._vendor]:
            return DEFAULT_STREAMS[self._vendor][raw]
        if not self.has(kind, handle_id):
            if kind not in _CREATE_MISSING or handle_id in self._created[kind]:
                raise LeftOutError(f"its {kind.replace('_', ' ')} is not made here")
            suffix = "" if self._vendor == "cuda" else "WithFlags"
            variable = self.make(kind, handle_id)
            self.set_up.append(_CREATE_MISSING[kind].format(suffix=suffix, variable=variable))
        return self._variable(kind, handle_id)

    def declarations(self) -> Iterator[str]:
        sizes = self._run.nodes.of_graph.lengths
        for kind, types in HANDLE_TYPES.items():
            names = [f"{kind}{handle_id}" for handle_id in sorted(self._made[kind])]
            if kind == "node":
                names = [
                    f"graph{handle_id}_nodes[{sizes[handle_id]}]"
                    for handle_id in sorted(self.node_arrays)
                ]
            yield from declaration(types.get(self._vendor, ""), names)


class MemoryVariables:
    """A recorded address becomes an allocation and an offset, also after the allocation's free."""

    def __init__(self) -> None:
        self._ranges, self._count = RangeMap(), 0
        self._stand_ins: dict[tuple[int, bool], list[int]] = {}

    def allocate(self, address: int, size: int) -> str:
        self._count += 1
        self._ranges.add(MappedRange(address, max(size, 1), actual=self._count))
        return f"memory{self._count}"

    def find(self, address: int) -> str | None:
        if not (found := self._ranges.find(address)):
            return None
        offset = address - found.address
        return f"memory{found.actual}" + (f" + {integer(offset)}" if offset else "")

    def use(self, address: int) -> str:
        if address and not self.find(address):
            raise LeftOutError("its memory is not allocated here")
        return self.find(address) or "0"

    def stand_in(self, address: int, size: int, on_host: bool) -> str:
        """For memory that no recorded call allocated: the host's own, or a device global."""
        if size > _LARGEST_STAND_IN:
            raise LeftOutError("it touches too much memory that no recorded call allocated")
        entry = self._stand_ins.setdefault((address, on_host), [len(self._stand_ins) + 1, 1])
        entry[1] = max(entry[1], size)
        return f"{'host' if on_host else 'device'}_buffer{entry[0]}"

    def _buffers(self) -> Iterator[tuple[str, str]]:
        for (_, on_host), (number, size) in self._stand_ins.items():
            side = "host" if on_host else "device"
            yield f"{side}_buffer{number}", f"{side}_memory({integer(size)})"

    def declarations(self) -> Iterator[str]:
        names = [f"memory{number}" for number in range(1, self._count + 1)]
        return declaration("Value", names + [name for name, _ in self._buffers()])

    @property
    def set_up(self) -> list[str]:
        return [f"{name} = {value};" for name, value in self._buffers()]
