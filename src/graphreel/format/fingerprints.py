"""What `record --values` adds to a trace: fingerprints of the buffers that GPU work wrote.

`tracer/csrc/fingerprint.h` has the same layout, and `docs/compare.md` explains the method.
"""

from dataclasses import dataclass
from enum import IntFlag
from functools import cached_property

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Array, Bytes, CallNumbers, Counts, Indices, Sizes
from graphreel.format.ragged import Ragged, offsets_of
from graphreel.format.trace import Trace

BLOB_PREFIX = "fingerprints/"
SEGMENTS = 8
HEAD_BYTES = 16
WHOLE_BYTES = 128
RECORDS_PER_BLOB = 1 << 15
_CACHE_LINE = 64
AS_FLOAT, AS_HALF = VIEWS = range(2)
"""Each word is read as a float, which also gives every second bfloat16, and as its upper half."""

FINGERPRINT = np.dtype(
    [
        ("call", "<u8"),  # the number of the eager call, or of the graph launch
        ("address", "<u8"),
        ("size", "<u4"),
        ("node_index", "<u4"),
        ("changed_start", "<u4"),
        ("changed_end", "<u4"),
        ("hash", "<u4"),
        ("arg_offset", "<u2"),
        ("flags", "u1"),
        ("segment_bits", "u1"),
        ("segment_hashes", "<u2", SEGMENTS),
        ("projections", "<u2", (len(VIEWS), SEGMENTS)),
        ("norms", "<u2", len(VIEWS)),
        ("non_finite", "<u2", len(VIEWS)),
        ("head", "u1", HEAD_BYTES),
    ]
)
PROBED_LAUNCH = np.dtype([("call", "<u8"), ("first_node", "<u8"), ("nodes", "<u8")])


class BufferFlag(IntFlag):
    IS_WRITTEN = 1
    """A copy's target or a new allocation, which has a fingerprint even if it did not change."""
    IS_OPEN_ENDED = 2
    """Part of an arena. It is taken to end with the last word that changed."""
    IS_DOWNLOADED = 4
    IS_CUT = 8
    HAS_SHADOW = 16
    """`changed_start` and `changed_end` are known."""


def rest_sizes(records: Array) -> Sizes:
    """How many bytes of each buffer are kept beyond its head."""
    sizes = records["size"].astype(np.int64)
    return np.where((sizes > HEAD_BYTES) & (sizes <= WHOLE_BYTES), sizes - HEAD_BYTES, 0)


@dataclass(frozen=True)
class Fingerprints:
    records: Array
    """In the order of the calls, and of the nodes in a launch."""
    rests: Bytes
    launches: Array
    """The graph launches that have fingerprints, each with its stretch of `node_calls`."""
    node_calls: CallNumbers
    """The call that gave each node its parameters."""

    @cached_property
    def _rest_starts(self) -> Counts:
        return offsets_of(rest_sizes(self.records))

    def _rests_of(self, indices: Indices) -> Ragged:
        return Ragged(self._rest_starts, self.rests).take(indices)

    def kept_bytes(self, indices: Indices) -> Bytes:
        """WHOLE_BYTES for each: all of a small buffer, or the head of any other, then zeros."""
        kept, rests = np.zeros((len(indices), WHOLE_BYTES), "u1"), self._rests_of(indices)
        kept[:, :HEAD_BYTES] = self.records["head"][indices]
        kept[:, HEAD_BYTES:][np.arange(WHOLE_BYTES - HEAD_BYTES) < rests.lengths[:, None]] = (
            rests.items
        )
        return kept

    def select(self, indices: Indices) -> "Fingerprints":
        rests = self._rests_of(indices).items
        return Fingerprints(self.records.take(indices), rests, self.launches, self.node_calls)


def _byte_planes(records: Array) -> bytes:
    """The first bytes of all records, then the second bytes, and so on. That compresses best."""
    relative = records.copy()
    relative["call"][1:] -= records["call"][:-1]
    return bytes(relative.view("u1").reshape(len(records), -1).T.tobytes())


def fingerprint_blobs(fingerprints: Fingerprints) -> dict[str, bytes]:
    records = fingerprints.records
    blobs = {
        f"records/{index}": _byte_planes(records[start : start + RECORDS_PER_BLOB])
        for index, start in enumerate(range(0, len(records), RECORDS_PER_BLOB))
    } | {
        "rests": fingerprints.rests.tobytes(),
        "launches": fingerprints.launches.tobytes(),
        "node_calls": fingerprints.node_calls.astype("<u8").tobytes(),
    }
    return {BLOB_PREFIX + name: content for name, content in blobs.items()}


def has_fingerprints(trace: Trace) -> bool:
    return f"{BLOB_PREFIX}launches" in trace.blobs


def _items(trace: Trace, name: str, dtype: np.dtype[np.generic]) -> Array:
    content = trace.blobs.get(BLOB_PREFIX + name, b"")
    if len(content) % dtype.itemsize:
        raise TraceError(f"the trace's fingerprints are damaged: {name} ends within an item")
    return np.frombuffer(content, dtype)


def _join_byte_planes(planes: Bytes, records: Array) -> None:
    # Planes that are a power of two apart evict each other from the cache, which is 7 times slower.
    spaced = np.pad(planes.reshape(FINGERPRINT.itemsize, -1), ((0, 0), (0, _CACHE_LINE)))
    records.view("u1").reshape(-1, FINGERPRINT.itemsize)[:] = spaced[:, : len(records)].T
    records["call"] = np.cumsum(records["call"])


def _read_records(trace: Trace) -> Array:
    count = sum(label.startswith(f"{BLOB_PREFIX}records/") for label in trace.blobs)
    blobs = [_items(trace, f"records/{index}", FINGERPRINT) for index in range(count)]
    offsets = offsets_of([*map(len, blobs)])
    records = np.empty(offsets[-1], FINGERPRINT)
    for blob, start in zip(blobs, offsets, strict=False):
        _join_byte_planes(blob.view("u1"), records[start : start + len(blob)])
    return records


def read_fingerprints(trace: Trace) -> Fingerprints:
    records = _read_records(trace)
    rests = _items(trace, "rests", np.dtype("u1"))
    launches = _items(trace, "launches", PROBED_LAUNCH)
    node_calls = _items(trace, "node_calls", np.dtype("<u8"))
    first_nodes = launches["first_node"]
    if (
        rest_sizes(records).sum() != len(rests)
        or (records["segment_bits"] > 32).any()
        or (first_nodes > len(node_calls)).any()
        or (launches["nodes"] > len(node_calls) - first_nodes).any()
    ):
        raise TraceError("the trace's fingerprints are damaged: their parts do not fit together")
    return Fingerprints(records, rests, launches, node_calls)
