"""Reads what each kernel of an XLA program does, from the text of its scheduled HLO."""

import re
from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from msgspec.structs import replace as changed

from graphreel.format.journal.framework_tables import SourceLine
from graphreel.format.records import Scope, TensorType

_INSTRUCTION = re.compile(
    r"^ +(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\(([^\n]*?)\)(,[^\n]*)?$", re.MULTILINE
)
_COMPUTATION = re.compile(r"^%(\S+) [^\n]*\{\n((?: [^\n]*\n)*)\}", re.MULTILINE)
_ARRAY = re.compile(r"(\w+)\[([\d,]*)\](?:\{([\d,]*))?")
_METADATA = re.compile(r'(\w+)=(?:"((?:[^"\\]|\\.)*)"|(\d+))')
_TRANSFORM = re.compile(r"\b(?:jvp|transpose|vmap|checkpoint|remat)\(([^()]*)\)")
_DTYPES = {"pred": "bool", "f8e4m3fn": "f8e4m3"} | {f"s{n}": f"i{n}" for n in (8, 16, 32, 64)}
_BACKWARD = "transpose"


class HloKernel(NamedTuple):
    scope: Scope
    stack: tuple[SourceLine, ...]
    """Innermost first."""
    inputs: tuple[TensorType, ...]
    outputs: tuple[TensorType, ...]
    parts: tuple[tuple[SourceLine, ...], ...]
    """The stacks of the instructions that were fused into it."""


def _tensor_types(shape_text: str) -> tuple[TensorType, ...]:
    types = []
    for dtype, dimensions, minor_to_major in _ARRAY.findall(shape_text):
        shape = tuple(map(int, re.findall(r"\d{1,18}", dimensions)))
        strides, step = {}, 1
        for axis in map(int, re.findall(r"\d{1,2}", minor_to_major)):
            strides[axis], step = step, min(step * (*shape, 1)[min(axis, len(shape))], 1 << 60)
        in_order = tuple(strides.get(axis, 0) for axis in range(len(shape)))
        types.append(TensorType(_DTYPES.get(dtype, dtype), shape, in_order))
    return tuple(types)


def _table(text: str, title: str) -> dict[str, str]:
    """One of the numbered lists before the first computation."""
    section = text.partition(f"\n{title}\n")[2].partition("\n\n")[0]
    return dict(re.findall(r"^(\d+) (.*)$", section, re.MULTILINE))


def _fields(text: str) -> dict[str, str]:
    return {key: quoted or number for key, quoted, number in _METADATA.findall(text)}


def _stacks(text: str) -> dict[str, tuple[SourceLine, ...]]:
    files, functions = _table(text, "FileNames"), _table(text, "FunctionNames")
    locations = {key: _fields(each) for key, each in _table(text, "FileLocations").items()}
    stacks: dict[str, tuple[SourceLine, ...]] = {}
    no_parent = None
    for key, each in _table(text, "StackFrames").items():
        frame = _fields(each)
        location = locations.get(frame.get("file_location_id", ""), {})
        file = files.get(location.get("file_name_id", ""), "").strip('"')
        function = functions.get(location.get("function_name_id", ""), "").strip('"')
        # Some releases print each parent's number plus one. The first frame has no parent.
        parent = _number(frame, "parent_frame_id")
        no_parent = parent if no_parent is None else no_parent
        outer = stacks.get(str(parent - no_parent), ())
        stacks[key] = ((file, function.rpartition(".")[2], _number(location, "line")), *outer)
    return stacks


def _number(fields: dict[str, str], key: str) -> int:
    text = fields.get(key, "")
    return int(text) if re.fullmatch(r"[0-9]{1,9}", text) else 0


def _scope(op_name: str, arguments: tuple[str, ...]) -> Scope:
    """`jit(step)/transpose(jvp(M))/proj/dot_general` is dot_general in M.proj, backward."""
    path, count = op_name.partition(";")[0], 1
    is_backward = f"{_BACKWARD}(" in path
    while count:
        path, count = _TRANSFORM.subn(r"\1", path)
    *scopes, op = path.split("/")
    module = ".".join(each for each in scopes if each and not re.match(r"p?jit\(", each))
    return Scope(module, op, _BACKWARD if is_backward else "", arguments=arguments)


def _kernel_name(instruction: str) -> str:
    return re.sub(r"[^A-Za-z0-9_$]", "_", instruction)


@lru_cache(maxsize=256)
def kernels_of(text: str) -> dict[str, list[HloKernel]]:
    """By a kernel's name, the fusions that run it, in order. XLA gives equal fusions one kernel."""
    stacks = _stacks(text)
    bodies = dict(_COMPUTATION.findall(text))
    shapes: dict[str, str] = {}
    inputs: dict[str, str] = {}
    groups: dict[str, list[HloKernel]] = defaultdict(list)
    kernels = {}
    for name, shape, opcode, operand_text, attributes in _INSTRUCTION.findall(text):
        shapes[name], operands = shape, re.findall(r"%([^\s,]+)", operand_text)
        if opcode not in ("parameter", "bitcast", "fusion"):
            continue
        metadata = _fields(attributes.partition("metadata={")[2].partition("backend_config=")[0])
        op_name = metadata.get("op_name", "").replace("\\", "")
        if opcode == "parameter":
            inputs[name] = "" if "/" in op_name else op_name
        elif opcode == "bitcast":
            inputs[name] = inputs.get("".join(operands), "")
        else:
            stack = stacks.get(metadata.get("stack_frame_id", ""), ())
            if "source_file" in metadata:
                stack = ((metadata["source_file"], "", _number(metadata, "source_line")),)
            scope = _scope(op_name, tuple(inputs.get(each, "") for each in operands))
            body = bodies.get("".join(re.findall(r"calls=%([^\s,]+)", attributes)), "")
            modules = (_scope(each, ()).module for each in re.findall(r'op_name="([^"]*)"', body))
            scope = changed(scope, modules=tuple(filter(None, dict.fromkeys(modules))))
            frame_ids = dict.fromkeys(re.findall(r"stack_frame_id=(\d+)", body))
            parts = tuple(stacks.get(each, ()) for each in frame_ids)
            operand_shapes = " ".join(shapes.get(each, "") for each in operands)
            group = groups[metadata.get("deduplicated_name", name)]
            types = _tensor_types(operand_shapes), _tensor_types(shape)
            group.append(HloKernel(scope, stack, *types, parts))
            kernels[_kernel_name(name)] = group
    return kernels
