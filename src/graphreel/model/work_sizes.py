"""How many bytes a call copies, fills or allocates."""

import numpy as np

from graphreel.format.array_types import CallRows, Sizes
from graphreel.format.calls import Calls
from graphreel.model.nodes import KIND_OF_OPERATION
from graphreel.spec.enums import NODE_KIND

_COPY_OR_FILL = NODE_KIND["memcpy"], NODE_KIND["memset"]


def work_bytes(calls: Calls, rows: CallRows) -> Sizes:
    """For a copy or a fill, without the gaps of its pitch. For any other call, its `size`."""
    sizes: Sizes = calls.at("size", rows)
    moves = np.isin(KIND_OF_OPERATION[calls["operation"][rows]], _COPY_OR_FILL)
    if len(own := rows[moves]):
        factors = [
            np.maximum(calls.at(name, own), 1) for name in ("height", "depth", "element_size")
        ]
        sizes[moves] = calls.at("width", own) * np.prod(factors, axis=0)
    return sizes
