"""The variables of the running Python frames."""

import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

_IS_FUNCTION = 1  # CO_OPTIMIZED
_LIBRARIES = frozenset({"torch", "cupy", "triton", "numba", "contextlib", "threading", "runpy"})
_OWN_PACKAGE = __name__.partition(".")[0]


def running_frames() -> Iterator[FrameType]:
    """Innermost first, without the agent's own."""
    frame: FrameType | None = sys._getframe()
    while frame:
        if _package(frame) != _OWN_PACKAGE:
            yield frame
        frame = frame.f_back


def _package(frame: FrameType) -> str:
    name = frame.f_globals.get("__name__")
    return name.partition(".")[0] if type(name) is str else ""


def is_program(frame: FrameType) -> bool:
    """Whether users would know its variables, which is not so inside a framework."""
    return _package(frame) not in _LIBRARIES and "__name__" in frame.f_globals


def local_variables(frame: FrameType) -> dict[str, Any]:
    code = frame.f_code
    if not code.co_flags & _IS_FUNCTION:
        return {}
    stored = frame.f_locals
    variables = dict(stored)
    # Before Python 3.13 the frame keeps this copy, which would keep tensors alive after the program
    # has let go of them. More references mean that the program uses it too, as a debugger does.
    if sys.version_info < (3, 13) and sys.getrefcount(stored) <= 3:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            stored.pop(name, None)
    return variables
