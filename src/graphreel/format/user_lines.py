"""Chooses the line that stands for a call, where its innermost frame would tell the user nothing.

A trace stores the result, and the version of these rules. An older trace gets them when it is read.
"""

import re
from collections import defaultdict
from dataclasses import replace

import numpy as np
from msgspec.structs import replace as changed

from graphreel.format.records import Definitions, Kernel
from graphreel.format.trace import Trace
from graphreel.format.user_code import is_interpreter

RULES_VERSION = 1

_Location = tuple[str, int]
_OwnLines = tuple[_Location, ...]


def _without_interpreter(definitions: Definitions) -> Definitions:
    binaries = set(filter(is_interpreter, {frame.module for frame in definitions.frames}))
    if not binaries:
        return definitions
    frames = [
        changed(each, own=False, text="") if each.module in binaries else each
        for each in definitions.frames
    ]
    return changed(definitions, frames=frames)


def _template_name(kernel: Kernel) -> str:
    """The same for all the instances of one template."""
    name = (kernel.demangled or kernel.name).replace("(anonymous namespace)", "")
    return re.split("[<(]", name, maxsplit=1)[0]


def _launched_templates(trace: Trace, lines: list[_OwnLines]) -> dict[_OwnLines, set[str]]:
    """What the calls from each chain of the user's lines launched."""
    calls, count = trace.calls, len(trace.definitions.kernels)
    rows = calls.rows("launch_kernel")
    pairs = calls.at("stack", rows).astype(np.int64) * count + calls.at("kernel", rows)
    templates = defaultdict(set)
    for stack, kernel in (divmod(pair, count) for pair in {*pairs.tolist()}):
        if kernel and lines[stack]:
            templates[lines[stack]].add(_template_name(trace.definitions.kernels[kernel]))
    return templates


def _launch_wrappers(templates: dict[_OwnLines, set[str]]) -> set[_Location]:
    """The lines that launch whichever kernel their caller gives them.

    Such a line launches several kernels, and only one for each caller. A line that calls a library
    or loops over kernels launches several for the same caller. Wrappers may call wrappers.
    """
    wrappers: set[_Location] = set()
    while True:
        by_line = defaultdict(list)
        for lines, names in templates.items():
            if remaining := [line for line in lines if line not in wrappers]:
                by_line[remaining[0]].append((names, len(remaining) > 1))
        found = {
            line
            for line, callers in by_line.items()
            if all(len(names) == 1 and has_caller for names, has_caller in callers)
            and len({min(names) for names, _ in callers}) > 1
        }
        if not found:
            return wrappers
        wrappers |= found


def _without_launch_wrappers(trace: Trace) -> Definitions:
    definitions = trace.definitions
    own = [
        (frame.file, frame.line) if frame.is_own_line and frame.module else None
        for frame in definitions.frames
    ]
    if len(definitions.kernels) < 3 or not any(own):
        return definitions
    lines = [tuple(filter(None, map(own.__getitem__, stack))) for stack in definitions.stacks]
    wrappers = _launch_wrappers(_launched_templates(trace, lines))
    frames = [
        changed(frame, own=False) if line in wrappers else frame
        for frame, line in zip(definitions.frames, own, strict=True)
    ]
    return changed(definitions, frames=frames)


def _with_capturing_lines(trace: Trace) -> Trace:
    """A framework's own thread, such as autograd's, has no frames of the user's.

    Its calls in a capture get, as their outer frames, the last stack of the user's in that capture.
    """
    calls, definitions = trace.calls, trace.definitions
    is_own = [frame.is_own_line for frame in definitions.frames]
    has_own = np.array([any(map(is_own.__getitem__, stack)) for stack in definitions.stacks])
    if not has_own.any() or has_own[1:].all() or not calls.has("capture"):
        return trace
    rows = np.flatnonzero(calls["capture"])
    graphs = calls.at("graph", rows)
    order = np.argsort(graphs, kind="stable")
    rows, graphs = rows[order], graphs[order]
    stacks = calls.at("stack", rows).astype(np.int64)
    last_own = np.maximum.accumulate(np.where(has_own[stacks], np.arange(len(rows)), 0))
    lacks = ~has_own[stacks] & has_own[stacks[last_own]] & (graphs[last_own] == graphs)
    lacks &= graphs != 0
    if not lacks.any():
        return trace
    count = len(definitions.stacks)
    pairs, inverse = np.unique((stacks * count + stacks[last_own])[lacks], return_inverse=True)
    joined = [
        definitions.stacks[inner] + definitions.stacks[outer]
        for inner, outer in (divmod(pair, count) for pair in pairs.tolist())
    ]
    column = calls["stack"].copy()
    column[rows[lacks]] = count + inverse
    definitions = changed(definitions, stacks=[*definitions.stacks, *joined])
    return replace(trace, calls=calls.replace(stack=column), definitions=definitions)


def with_user_lines(trace: Trace) -> Trace:
    if trace.header.user_code_rules >= RULES_VERSION:
        return trace
    header = changed(trace.header, user_code_rules=RULES_VERSION)
    trace = replace(trace, header=header, definitions=_without_interpreter(trace.definitions))
    trace = replace(trace, definitions=_without_launch_wrappers(trace))
    return _with_capturing_lines(trace)
