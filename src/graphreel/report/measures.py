"""The shape of a launch, the size of a node's memory and the kind of an edge, in words."""

from functools import lru_cache

import numpy as np

from graphreel.format.calls import Calls
from graphreel.model.work_sizes import work_bytes
from graphreel.spec.fields import LAUNCH_SHAPE
from graphreel.spec.list_items import EdgeData
from graphreel.text import size_text


def _grid_and_block(*shape: int) -> list[str]:
    """Each as `32×4`."""
    texts = ("×".join(map(str, axes)) for axes in (shape[:3], shape[3:]))
    return [text.removesuffix("×1").removesuffix("×1") for text in texts]


@lru_cache(1 << 12)
def chevrons_text(*shape: int) -> str:
    """`<<<32×4, 128>>>` for the values of LAUNCH_SHAPE."""
    return "<<<{}, {}>>>".format(*_grid_and_block(*shape))


def launch_shape(calls: Calls, row: int) -> list[int]:
    return [calls.value(name, row) for name in LAUNCH_SHAPE]


def launch_text(calls: Calls, row: int) -> str:
    return "grid {}, block {}".format(*_grid_and_block(*launch_shape(calls, row)))


def bytes_text(calls: Calls, row: int) -> str:
    """How much a call copies, fills or allocates. Empty for any other."""
    if calls.operation(row).kind not in ("memcpy", "memset", "alloc"):
        return ""
    return size_text(int(work_bytes(calls, np.array([row]))[0]))


def bits_text(value: int) -> str:
    """A fill has no type, so its value is no number: 0xc780 can be a bf16 of -65536."""
    return hex(value) if value > 9 else str(value)


def edge_text(data: int) -> str:
    """Empty for an ordinary edge."""
    edge = EdgeData.unpack(data)
    if edge.is_programmatic:
        return "programmatic"
    return f"port {edge.from_port}" if data else ""
