"""Moves the fingerprints of `--values` from a journal into its trace."""

from collections.abc import Iterable

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Array, CallNumbers, Mask
from graphreel.format.fingerprints import (
    AS_HALF,
    FINGERPRINT,
    PROBED_LAUNCH,
    BufferFlag,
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


def _are_news(records: Array) -> Mask:
    """The kernel's table of what it has seen is small, so it reports some buffers again."""
    order = np.flatnonzero(records["flags"] & BufferFlag.IS_DOWNLOADED.value == 0)
    order = order[np.argsort(records["address"][order], kind="stable")]
    is_repeat = records["flags"][order[1:]] & ~np.uint8(BufferFlag.IS_CUT) == 0
    for name in "address", "size", "hash":
        values = records[name][order]
        is_repeat &= values[1:] == values[:-1]
    are_news = np.ones(len(records), bool)
    are_news[order[1:][is_repeat]] = False
    return are_news


def _drop_unused_view(trace: Trace, fingerprints: Fingerprints) -> None:
    """For the ops of a framework that has no f16 tensor, those sums only take up space."""
    is_half = np.array([each.dtype == "f16" for each in trace.definitions.tensor_types])
    if len(is_half) == 1 or is_half.any():
        return
    records, launches = fingerprints.records, np.sort(fingerprints.launches, order="call")
    numbers = records["call"].astype(np.int64)
    if len(launches):
        launch = np.minimum(np.searchsorted(launches["call"], records["call"]), len(launches) - 1)
        in_graph = np.flatnonzero(launches["call"][launch] == records["call"])
        nodes = launches["first_node"][launch[in_graph]] + records["node_index"][in_graph]
        numbers[in_graph] = np.append(fingerprints.node_calls, 0).take(
            nodes.astype(np.int64), mode="clip"
        )
    has_tensors = np.append(False, trace.calls.lists("tensors").lengths > 0)[numbers]
    for name in "projections", "norms", "non_finite":
        records[name][has_tensors, AS_HALF] = 0


def attach(trace: Trace, defined: JournalDefinitions, slots: Slots, data: memoryview) -> None:
    if not (pieces := defined.take_new(FingerprintsDefinition)):
        return
    records = _joined((each.records for each in pieces), FINGERPRINT)
    rests = _joined((each.rests for each in pieces), np.dtype("u1"))
    del pieces
    if rest_sizes(records).sum() != len(rests):
        raise TraceError("the journal's fingerprints do not fit their bytes")
    records["call"] = _call_numbers(slots, records["call"])
    node_slots = _joined((each.node_slots for each in defined[ProbedGraphDefinition]), _SLOT_ID)
    found = Fingerprints(
        records, rests, _launches(defined, slots), _call_numbers(slots, node_slots)
    )
    found = found.select(
        np.lexsort([records[name] for name in ("arg_offset", "node_index", "call")])
    )
    if not (are_news := _are_news(found.records)).all():
        found = found.select(np.flatnonzero(are_news))
    _drop_unused_view(trace, found)
    own, read_other = fingerprint_blobs(found), zero_copy_reader(trace.blobs)
    trace.blobs = LazyBlobs(
        [*trace.blobs, *own], lambda label: own[label] if label in own else read_other(label)
    )
