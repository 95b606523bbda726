"""Gives the kernels of torch.compile the modules and lines that they were made from.

A launch has a line of Inductor's generated Python in its stack, and `tracer/agent/torch_compile.py`
has said what each such line stands for.
"""

from typing import NamedTuple

import numpy as np
from msgspec.structs import replace as changed

from graphreel.format.journal.framework_tables import FrameworkTables, SourceLine, source_lines
from graphreel.format.records import Natural, Scope
from graphreel.format.trace import Trace
from graphreel.format.user_code import python_frames

_OPS_SHOWN = 3


class FxNode(NamedTuple):
    module: str
    stack: list[tuple[str, str, Natural]]
    """Outermost first."""


class GeneratedLaunch(NamedTuple):
    line: int
    ops: list[str]
    nodes: list[Natural]
    """Indices into the file's source nodes, in the order in which they are computed."""


class GeneratedCode(NamedTuple):
    file: str
    is_backward: bool
    nodes: list[FxNode]
    launches: list[GeneratedLaunch]


def _op_text(ops: list[str]) -> str:
    """`aten::silu+mul`, with the last few ops of a longer chain."""
    first, *rest = [op.replace(".", "::", 1) for op in ops[-_OPS_SHOWN:]] or [""]
    text = "+".join([first, *(op.removeprefix("aten::") for op in rest)])
    return f"…+{text}" if len(ops) > _OPS_SHOWN else text


def _model_line(node: FxNode) -> list[SourceLine]:
    """The innermost line that is not PyTorch's own, if it has one."""
    return [line for line in node.stack if "-packages/torch/" not in line[0]][-1:]


def _fused_scope(scope: Scope, code: GeneratedCode, ops: list[str], nodes: list[FxNode]) -> Scope:
    """Its module is the last one, whose result the kernel writes."""
    paths = [".".join(filter(None, (scope.module, node.module))) for node in nodes]
    modules = tuple(path for path in dict.fromkeys(reversed(paths)) if path)[::-1]
    lines = dict.fromkeys(line for node in nodes for line in _model_line(node))
    return changed(
        scope,
        module=modules[-1] if modules else scope.module,
        op=scope.op or _op_text(ops),
        backward=scope.backward or ("CompiledFunctionBackward" if code.is_backward else ""),
        modules=modules,
        lines=tuple(python_frames(list(lines))),
    )


def name_generated_kernels(
    trace: Trace, files: list[GeneratedCode], tables: FrameworkTables
) -> None:
    launches = {(code.file, each.line): (code, each) for code in files for each in code.launches}
    definitions, calls = trace.definitions, trace.calls
    frames = {
        index: launches[frame.file, frame.line]
        for index, frame in enumerate(definitions.frames)
        if (frame.file, frame.line) in launches
    }
    is_generated = np.array([not frames.keys().isdisjoint(stack) for stack in definitions.stacks])
    stacks, scopes = calls["stack"].copy(), calls["scope"].copy()
    rows = np.flatnonzero(is_generated[stacks] & calls.where(lambda op: "scope" in op.fields))
    pairs, pair_of_row = np.unique(stacks[rows].astype(np.int64) << 32 | scopes[rows], False, True)
    renamed = np.zeros((len(pairs), 2), np.uint32)
    for index, pair in enumerate(pairs.tolist()):
        stack_index, scope_index = divmod(pair, 1 << 32)
        stack = definitions.stacks[stack_index]
        depth = next(depth for depth, frame in enumerate(stack) if frame in frames)
        code, launch = frames[stack[depth]]
        nodes = [code.nodes[node] for node in launch.nodes if node < len(code.nodes)]
        # The last node's frames go where they would be without torch.compile.
        lines = source_lines(trace.frames_of(stack_index))
        lines[depth + 1 : depth + 1] = reversed(nodes[-1].stack) if nodes else []
        scope = _fused_scope(definitions.scopes[scope_index], code, launch.ops, nodes)
        renamed[index] = tables.stack_index(lines), tables.scopes.index(scope)
    stacks[rows], scopes[rows] = renamed[pair_of_row].T
    trace.calls = calls.replace(stack=stacks, scope=scopes)
