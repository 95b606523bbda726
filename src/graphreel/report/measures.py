"""The shape of a launch, the size of a node's memory and the kind of an edge, in words."""

from math import prod

from graphreel.format.calls import Calls
from graphreel.text import size_text

_PROGRAMMATIC_TYPE = 1


def shape_text(calls: Calls, row: int, what: str) -> str:
    """A grid or a block, as `32×4`."""
    text = "×".join(str(calls[f"{what}_{axis}"][row]) for axis in "xyz")
    return text.removesuffix("×1").removesuffix("×1")


def launch_text(calls: Calls, row: int) -> str:
    return ", ".join(f"{what} {shape_text(calls, row, what)}" for what in ("grid", "block"))


def bytes_text(calls: Calls, row: int) -> str:
    """How much a call copies, fills or allocates. Empty for any other."""
    kind = calls.operation(row).kind
    if kind in ("memcpy", "memset"):
        factors = (calls.value(name, row) or 1 for name in ("height", "depth", "element_size"))
        return size_text(calls.value("width", row) * prod(factors))
    return size_text(calls.value("size", row)) if kind == "alloc" else ""


def edge_text(data: int) -> str:
    """Empty for an ordinary edge."""
    if data >> 16 == _PROGRAMMATIC_TYPE:
        return "programmatic"
    return f"port {data & 255}" if data else ""
