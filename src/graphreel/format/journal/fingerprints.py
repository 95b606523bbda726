"""Moves the fingerprints of `--values` from a journal into its trace."""

from collections.abc import Iterable

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Array, CallNumbers
from graphreel.format.fingerprints import (
    FINGERPRINT,
    PROBED_LAUNCH,
    Fingerprints,
    fingerprint_blobs,
    rest_sizes,
)
from graphreel.format.journal.definitions import Definition, JournalDefinitions
from graphreel.format.journal.slots import Slots
from graphreel.format.lazy import LazyBlobs, zero_copy_reader
from graphreel.format.records import Natural
from graphreel.format.trace import Trace

_SLOT_ID = np.dtype("<u8")


class FingerprintsDefinition(Definition, tag="fingerprints"):
    records: bytes
    """Their `call` is a slot id."""
    rests: bytes


class ProbedGraphDefinition(Definition, tag="probed_graph"):
    number: Natural
    node_slots: bytes


class ProbedLaunchDefinition(Definition, tag="probed_launch"):
    slot: Natural
    graph: Natural


def _joined(parts: Iterable[bytes], dtype: np.dtype[np.generic]) -> Array:
    content = bytearray().join(parts)
    if len(content) % dtype.itemsize:
        raise TraceError("the journal's fingerprints end within a record")
    return np.frombuffer(content, dtype)


def _call_numbers(slots: Slots, slot_ids: Array) -> CallNumbers:
    """0 for a call that is not there."""
    return np.append(slots.numbers, 0)[slots.rows_at(slot_ids.astype(np.int64).tolist())]


def _launches(defined: JournalDefinitions, slots: Slots) -> Array:
    stretches, first = {}, 0
    for graph in defined[ProbedGraphDefinition]:
        stretches[graph.number] = first, (count := len(graph.node_slots) // _SLOT_ID.itemsize)
        first += count
    launches = np.array(
        [
            (each.slot, *stretches.get(each.graph, (0, 0)))
            for each in defined[ProbedLaunchDefinition]
        ],
        PROBED_LAUNCH,
    )
    launches["call"] = _call_numbers(slots, launches["call"])
    return launches


def attach(trace: Trace, defined: JournalDefinitions, slots: Slots, data: memoryview) -> None:
    if not (pieces := defined[FingerprintsDefinition]):
        return
    records = _joined((each.records for each in pieces), FINGERPRINT)
    rests = _joined((each.rests for each in pieces), np.dtype("u1"))
    if rest_sizes(records).sum() != len(rests):
        raise TraceError("the journal's fingerprints do not fit their bytes")
    records["call"] = _call_numbers(slots, records["call"])
    node_slots = _joined((each.node_slots for each in defined[ProbedGraphDefinition]), _SLOT_ID)
    unsorted = Fingerprints(
        records, rests, _launches(defined, slots), _call_numbers(slots, node_slots)
    )
    order = np.lexsort([records[name] for name in ("arg_offset", "node_index", "call")])
    own, read_other = fingerprint_blobs(unsorted.select(order)), zero_copy_reader(trace.blobs)
    trace.blobs = LazyBlobs(
        [*trace.blobs, *own], lambda label: own[label] if label in own else read_other(label)
    )
