"""One call as C++, term by term of its binding."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.updates.explanation import recorded_result
from graphreel.format.calls import Call
from graphreel.model.run import Run
from graphreel.replay.reproducer.kernels import KernelDeclarations
from graphreel.replay.reproducer.spelling import HANDLE_TYPES, constant, integer
from graphreel.replay.reproducer.variables import HandleVariables, LeftOutError, MemoryVariables
from graphreel.replay.worker.transfers import copy_directions, transfer_span
from graphreel.spec import FIELDS, Vendor
from graphreel.spec.enums import (
    CAPTURE_MODE,
    LAUNCH_ATTRIBUTE,
    MEMORY_TYPE,
    NODE_KIND,
    RESULT,
    UPDATE_RESULT,
)
from graphreel.spec.fields import DIAGNOSTICS
from graphreel.spec.list_items import (
    ACCESS,
    ATTRIBUTE,
    ATTRIBUTES_WITH_EVENTS,
    MEMORY_OP_PARAMS,
    MEMORY_OP_WAITS,
    MEMORY_OP_WRITES,
    EdgeData,
)
from graphreel.spec.notation import Binding, Term

_HOST, _DEVICE = MEMORY_TYPE["HOST"], MEMORY_TYPE["DEVICE"]
_DIRECTIONS = "HostToHost HostToDevice DeviceToHost DeviceToDevice Default".split()
# Enums that a trace holds as plain numbers.
_UNNAMED_ENUMS = {"allocation_type", "handle_types", "setting", "ownership"}
_ZEROS = ("0", "nullptr", "Value(0)", "Value(0) /* NONE */")
_UPDATE_RESULT_TYPES = {"cuda": "CUgraphExecUpdateResult", "hip": "hipGraphExecUpdateResult"}


@dataclass(frozen=True)
class ProgramScope:
    """What all the statements of a program share."""

    run: Run
    vendor: Vendor
    handles: HandleVariables
    memory: MemoryVariables
    kernels: KernelDeclarations


def _braced(items: Iterator[str] | list[str]) -> str:
    return f"{{{', '.join(items)}}}"


class Statement:
    """Raises LeftOutError before it has declared any variable."""

    def __init__(self, scope: ProgramScope, call: Call, binding: Binding) -> None:
        self._scope, self._call, self._binding = scope, call, binding
        self._vendor, self._succeeded = scope.vendor, call.result <= 0
        self._before: list[str] = []
        self._after: list[str] = []
        self._outputs: dict[str, str] = {}
        """Where the function returns each field."""
        parameters = [self._input(term) for term in binding.parameters]
        for index, term in enumerate(binding.parameters):
            if term.form == "out":
                parameters[index] = self._output(term)
        self._take_outputs()
        invocation = f"{binding.symbol}({', '.join(parameters)})"
        if self._succeeded or call.result == RESULT["NOT_READY"]:
            checked = f"CHECK({call.number}, {invocation});"
        else:
            expected = constant(RESULT, call.result, self._vendor)
            checked = f"EXPECT({call.number}, {expected}, {invocation});"
        self.has_variables = bool(self._before)
        self.lines = [*self._before, checked, *self._after]

    def _input(self, term: Term) -> str:
        match term.form:
            case "pointer" | "struct":
                return self._struct(term)
            case "value":
                return self._value(term.name)
            case "raw":
                return self._raw(term.name)
            case "list":
                return self._list(term.name)
            case "count":
                field = FIELDS[term.name]
                return str(
                    len(self._call[term.name]) // (field.width if field.dtype == "u1" else 1)
                )
            case "tag":
                return constant(NODE_KIND, NODE_KIND[term.name], self._vendor)
        return "0"

    def _struct(self, term: Term) -> str:
        lines = [f"{term.name.partition('/')[0]} params = {{}};"]
        for member in term.members:
            if member.name in self._call.operation.returned or member.name == "body_list":
                self._outputs[member.name] = f"params.{member.member}"
            # A dim3 starts out as ones.
            elif (text := self._input(member)) not in _ZEROS or "Dim" in member.member:
                lines.append(f"params.{member.member} = {text};")
        self._before += lines
        return "&params" if term.form == "pointer" else "params"

    def _value(self, name: str) -> str:
        field, value = FIELDS[name], self._call[name]
        if field.handle:
            return self._scope.handles.use(field.handle, value)
        if field.enum:
            return constant(field.enum, value, self._vendor)
        if name == "callback" and value:
            return "Value(do_nothing)" if "AddCallback" in self._binding.symbol else "do_nothing"
        if name in ("source", "destination"):
            return self._side(name)
        if name == "address":
            return self._address(value)
        return f"Value({value})" if name in _UNNAMED_ENUMS else integer(value)

    def _address(self, address: int) -> str:
        call, memory = self._call, self._scope.memory
        if call.operation.name == "register_host":
            if not self._succeeded:
                raise LeftOutError("it failed because of the program's own host memory")
            name = memory.allocate(address, call["size"])
            self._before.append(f"{name} = host_memory({integer(call['size'])});")
            return name
        if call.operation.kind == "memory_ops":
            return self._touched(address, 8, on_host=False)
        return memory.use(address)

    def _touched(self, address: int, size: int, on_host: bool) -> str:
        memory = self._scope.memory
        if not address or memory.find(address) or not (self._succeeded or on_host):
            return memory.use(address)
        return memory.stand_in(address, size, on_host)

    def _side(self, side: str) -> str:
        call = self._call
        size = int(transfer_span(self._scope.run.calls, side, np.array([call.row]))[1][0])
        return self._touched(call[side], size, call.values.get(f"{side}_type", _DEVICE) != _DEVICE)

    def _host_or_device(self, side: str, which: str) -> str:
        has_both = any(term.name == f"{side}_host" for term in self._binding.terms())
        used = "host" if has_both and self._call[f"{side}_type"] == _HOST else "device"
        return self._side(side) if which == used else "0"

    def _raw(self, name: str) -> str:
        call, scope = self._call, self._scope
        has_kernel = call.values.get("kernel") or self._succeeded
        match name.split("_"):
            case ["function"] if has_kernel:
                return scope.kernels.function(call["kernel"])
            case ["parameters"] if has_kernel:
                return scope.kernels.arguments(call["kernel"], call["arguments"], scope.memory)
            case ["context"] if self._vendor == "cuda":
                return "context"
            case ["direction"]:
                direction = copy_directions(scope.run.calls, np.array([call.row]))[0]
                return f"hipMemcpy{_DIRECTIONS[direction]}"
            case ["source" | "destination" as side, which]:
                return self._host_or_device(side, which)
            case ["exchanged", "mode"]:
                mode = constant(CAPTURE_MODE, call["capture_mode"], self._vendor)
                prefix = "CUstream" if self._vendor == "cuda" else "hipStream"
                self._before.append(f"{prefix}CaptureMode mode = {mode};")
                return "&mode"
            case ["attribute", part]:
                return self._attributes(part)
        return "nullptr"

    def _attributes(self, part: str) -> str:
        records = [*ATTRIBUTE.iter_unpack(self._call["attributes"])]
        if part == "count":
            return str(len(records))
        if not records and part == "list":
            return "nullptr"
        if not records:
            raise LeftOutError(f"{self._vendor.upper()} lacks the attribute that it sets")
        if part == "id":
            return "attributes[0].id"
        listed, events = [], []
        for index, (code, content) in enumerate(records):
            words = np.frombuffer(content, "<u4").tolist()
            if code in ATTRIBUTES_WITH_EVENTS and (raw := words[0] | words[1] << 32):
                event_ids = np.flatnonzero(self._scope.run.trace.handles["event"] == raw).tolist()
                made = [each for each in event_ids if self._scope.handles.has("event", each)]
                if not made:
                    raise LeftOutError("its event is not made here")
                event, words[:2] = self._scope.handles.use("event", made[-1]), (0, 0)
                events.append(f"attributes[{index}].value.event = {event};")
            value = _braced([integer(word) for word in np.trim_zeros(words, "b")])
            listed.append(f"{{{constant(LAUNCH_ATTRIBUTE, code, self._vendor)}, {{{value}}}}}")
        self._before += [f"Attribute attributes[] = {_braced(listed)};", *events]
        return "Value(attributes)" if part == "list" else "Value(&attributes[0].value)"

    def _memory_operations(self, content: bytes) -> Iterator[str]:
        """A wait becomes one that is over at once, since nobody would write what it waits for."""
        for what, second, address, value, flags in MEMORY_OP_PARAMS.iter_unpack(content):
            if what in MEMORY_OP_WAITS:
                yield f"{{{what}, {self._scope.memory.stand_in(0, 8, on_host=False)}}}"
            elif what in MEMORY_OP_WRITES:
                expression = self._touched(address, 8, on_host=False)
                yield f"{{{what}, {expression}, {integer(value)}, {flags}}}"
            else:
                yield f"{{{integer(what | second << 32)}}}"

    def _list(self, name: str) -> str:
        if not (items := self._call[name]):
            return "nullptr"
        if kind := FIELDS[name].handle:
            array = f"{HANDLE_TYPES[kind][self._vendor]} {name}[]"
            texts = [self._scope.handles.use(kind, item) for item in items]
        elif name == "edge_data":
            array = "CUgraphEdgeData edge_data[]"
            texts = [_braced(map(str, EdgeData.unpack(item))) for item in items]
        elif name == "access":
            array = "int access[][3]"
            texts = [_braced(map(str, each)) for each in ACCESS.iter_unpack(items)]
        elif name == "operations":
            array, texts = "Value operations[][6]", [*self._memory_operations(items)]
        else:
            raise LeftOutError(f"a reproducer cannot pass its {name}")
        self._before.append(f"{array} = {_braced(texts)};")
        return name if kind or name == "edge_data" else f"Value({name})"

    def _made(self, name: str) -> str | None:
        """The variable for what the call returns, if later calls can use it."""
        call, field = self._call, FIELDS[name]
        if name in DIAGNOSTICS or not call[name] or call.result > 0:
            return None
        if field.handle:
            return self._scope.handles.make(field.handle, call[name])
        if name == "address":
            size = call.values.get("size") or call.values.get("pitch", 0) * call.values.get(
                "height", 0
            )
            return self._scope.memory.allocate(call[name], size)
        return None

    def _output(self, term: Term) -> str:
        if term.name in DIAGNOSTICS and self._call.operation.name == "update_graph":
            is_node = FIELDS[term.name].handle
            types = HANDLE_TYPES["node"] if is_node else _UPDATE_RESULT_TYPES
            self._before.append(f"{types[self._vendor]} {term.name} = {{}};")
            self._outputs[term.name] = term.name
            return f"&{term.name}"
        if not (variable := self._made(term.name)):
            return "unused()"
        return f"out({variable})" if term.name == "address" else f"&{variable}"

    def _take_outputs(self) -> None:
        call, outputs = self._call, self._outputs
        for name, expression in outputs.items():
            if name == "body_list" and not call.result:
                for index, body in enumerate(call["bodies"][: call["count"]]):
                    graph = self._scope.handles.make("graph", body)
                    self._after.append(f"if ({expression}) {graph} = {expression}[{index}];")
            elif name != "body_list" and (variable := self._made(name)):
                self._after.append(f"{variable} = {expression};")
        if "update_result" in outputs:
            self._after.append(self._verdict())

    def _verdict(self) -> str:
        run, call, outputs = self._scope.run, self._call, self._outputs
        symbol = run.trace.definitions.symbols[call.symbol]
        both_tell = "error_from_node" in outputs and symbol == self._binding.symbol
        recorded = UPDATE_RESULT.name_of(call["update_result"])
        roles = {"error_node": "at", "error_from_node": "from" if both_tell else ""}
        for name, role in roles.items():
            if role and call["update_result"] and (node := call[name]):
                label = f"graph {run.nodes.graph[node]} node {run.nodes.number[node]}"
                named = self._scope.handles.has("node", node)
                recorded += f" {role} {label if named else 'a node without a name'}"
        recorded = recorded_result(run, call.row) if call.result < 0 else recorded
        source = outputs["error_from_node"] if both_tell else "nullptr"
        blamed = (int(run.nodes.graph[call[name]]) for name in roles)
        graphs = sorted({call["graph"], *blamed} & self._scope.handles.node_arrays, reverse=True)
        sought = _braced([f"NODES_OF({graph})" for graph in graphs])
        answer = f"{outputs['update_result']}, {outputs['error_node']}, {source}"
        return f'verdict({answer}, {sought}, "{recorded}");'
