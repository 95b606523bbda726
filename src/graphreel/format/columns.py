"""Arrays as section contents that compress well."""

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Array

# These columns rise, so each value is stored as its distance from the one before.
RISING = frozenset({"number", "start"})


def encode_array(values: Array, rising: bool = False) -> bytes:
    """Every value's first byte, then every second, and so on up to the last that is ever set."""
    if rising:
        values = np.diff(values, prepend=0)
    values = np.ascontiguousarray(values)
    used_bits = int(np.bitwise_or.reduce(values.view(f"<u{values.itemsize}"))).bit_length()
    planes = values.view("u1").reshape(-1, values.itemsize)[:, : (used_bits + 7) // 8]
    return planes.T.tobytes()


def decode_array(content: bytes, out: Array, rising: bool = False) -> None:
    """Fills `out`, which must be zero and contiguous."""
    if not content:
        return
    if not len(out) or len(content) % len(out) or len(content) > out.nbytes:
        raise TraceError("a column of the trace has the wrong length")
    value_bytes = out.view("u1").reshape(len(out), -1)
    for byte, plane in enumerate(np.frombuffer(content, "u1").reshape(-1, len(out))):
        value_bytes[:, byte] = plane
    if rising:
        np.cumsum(out, out=out)
