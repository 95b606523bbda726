"""How far apart two buffers are, as far as their fingerprints tell."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from graphreel.analysis.compare.element_types import ElementTypes
from graphreel.analysis.compare.parallel import map_in_threads
from graphreel.analysis.compare.work import WorkLog
from graphreel.format.array_types import Array, Indices, Mask
from graphreel.format.fingerprints import (
    AS_FLOAT,
    AS_HALF,
    HEAD_BYTES,
    SEGMENTS,
    WHOLE_BYTES,
    BufferFlag,
)
from graphreel.model.arrays import factorize
from graphreel.model.dtypes import DTYPES, Dtype

Distances: TypeAlias = Array
"""The norm of a difference over the larger norm: 0 if equal, about 1.4 if unrelated."""

UNRELATED = 2.0
DISCRETE = np.inf
"""The distance between unequal integers, and between a number and a NaN or an infinity."""
SMALLEST = 1e-12
"""The distance between buffers that differ by less than their fingerprints can measure."""
RESOLUTION = 2.0**-8
"""Sums are kept as bfloat16."""

_WEIGHT_RMS = (7 / 3) ** 0.5  # of the kernel's weights, whose size is uniform in [1, 2)
_VIEWS = {"f32": AS_FLOAT, "bf16": AS_FLOAT, "f16": AS_HALF}
_PAIRS_AT_ONCE = 1 << 13
"""Their scratch arrays stay in the processor's cache."""


def _floats(bfloats: Array) -> Array:
    return DTYPES["bf16"].numbers(np.ascontiguousarray(bfloats).ravel()).reshape(bfloats.shape)


def _joined(values: Array, own_bits: Array, common_bits: Array) -> Array:
    """Adds up neighbouring segments, until they have the common size."""
    joined, shifts = values.copy(), common_bits - own_bits
    for halving in range(min(shifts.max(initial=0), SEGMENTS.bit_length() - 1)):
        rows = np.flatnonzero(shifts > halving)
        sums = joined[rows, ::2] + joined[rows, 1::2]
        joined[rows] = np.pad(sums, ((0, 0), (0, SEGMENTS // 2)))
    return joined


def one_op_rounding(dtype: Dtype) -> float:
    """How far apart two kernels may leave the same sums. f32 products may be done as TF32."""
    return float(max(2 * RESOLUTION, 4 * 2.0**-dtype.mantissa)) if dtype.is_float else 0.0


class _Overlap:
    """The parts that two lists of fingerprints both cover. Longer buffers are taken as padded."""

    def __init__(self, logs: tuple[WorkLog, WorkLog], records: tuple[Indices, Indices]) -> None:
        self.sides = one, other = [
            log.records.take(own) for log, own in zip(logs, records, strict=True)
        ]
        self.size = np.minimum(one["size"], other["size"]).astype(np.int64)
        self.has_same_size = one["size"] == other["size"]
        self.bits = np.maximum(one["segment_bits"], other["segment_bits"])
        whole_segments = np.where(self.has_same_size, SEGMENTS, self.size >> self.bits)
        self.is_shared = np.arange(SEGMENTS) < whole_segments[:, None]
        are_small = np.maximum(one["size"], other["size"]) <= WHOLE_BYTES
        kept = np.minimum(self.size, np.where(are_small, WHOLE_BYTES, HEAD_BYTES))
        self.is_kept_whole = kept == self.size
        contents = [one["head"], other["head"]]
        if are_small.any():
            contents = [logs[side].fingerprints.kept_bytes(records[side]) for side in range(2)]
        is_kept = np.arange(contents[0].shape[1]) < kept[:, None]
        self.kept_bytes = [content * is_kept for content in contents]

    def segment_gaps(self, values: list[Array]) -> Array:
        one, other = (
            _joined(own, side["segment_bits"], self.bits)
            for own, side in zip(values, self.sides, strict=True)
        )
        return np.where(self.is_shared, one - other, 0)

    def differs(self) -> Mask:
        in_segments = self.segment_gaps([side["segment_hashes"] for side in self.sides]).any(axis=1)
        in_kept_bytes = (self.kept_bytes[0] != self.kept_bytes[1]).any(axis=1)
        return np.asarray(self.has_same_size | in_segments | in_kept_bytes)

    def _kept_gaps(self, dtype: Dtype) -> tuple[Distances, Distances]:
        """The norm of the kept values' difference, and the larger of their own norms."""
        one, other = (
            dtype.numbers(dtype.bits(content.ravel())).reshape(len(content), -1)
            for content in self.kept_bytes
        )
        are_finite = np.isfinite(one) & np.isfinite(other)
        is_same = are_finite | (one == other) | (np.isnan(one) & np.isnan(other))
        one, other = np.where(are_finite, one, 0), np.where(are_finite, other, 0)
        scale = np.maximum(np.linalg.norm(one, axis=1), np.linalg.norm(other, axis=1))
        return np.where(is_same.all(axis=1), np.linalg.norm(one - other, axis=1), DISCRETE), scale

    def _sketched(self, dtype: Dtype, kept_gap: Distances) -> Distances:
        view = _VIEWS[dtype.name]
        projections = [_floats(side["projections"][:, view]) for side in self.sides]
        gaps = np.abs(self.segment_gaps(projections))
        errors = self.segment_gaps([np.abs(projections[0]), -np.abs(projections[1])]) * RESOLUTION
        # Padding may hold anything, so the scale is that of the shorter buffer.
        norm = np.maximum(
            *(
                np.where(side["size"] == self.size, _floats(side["norms"][:, view]), 0)
                for side in self.sides
            )
        )
        covered = np.minimum(self.is_shared.sum(axis=1) << self.bits, self.size)
        scale = _WEIGHT_RMS * norm * np.sqrt(covered / self.size)
        least = np.linalg.norm(np.maximum(gaps - errors, 0), axis=1) / scale
        most = np.linalg.norm(gaps + errors, axis=1) / scale
        # The kept values are exact, and so can measure what the sums are too coarse for.
        words_in_head = HEAD_BYTES / dtype.size
        sampled = kept_gap / (norm * np.sqrt(words_in_head / (self.size / 4)))
        measured = np.where(least > RESOLUTION, np.linalg.norm(gaps, axis=1) / scale, 0)
        distance = np.fmax(np.fmax(measured, least), np.fmin(sampled, np.fmin(most, RESOLUTION)))
        counts = [side["non_finite"][:, view] for side in self.sides]
        has_other_nans = (self.has_same_size & (counts[0] != counts[1])) | (kept_gap == DISCRETE)
        return np.where(has_other_nans, DISCRETE, np.minimum(distance, UNRELATED))

    def distance(self, dtype: Dtype) -> Distances:
        if not dtype.is_float:
            return np.full(len(self.size), DISCRETE)
        with np.errstate(all="ignore"):
            gap, scale = self._kept_gaps(dtype)
            distance = gap / scale
            if dtype.name in _VIEWS:
                has_sums = (
                    np.maximum(*(side["norms"][:, _VIEWS[dtype.name]] for side in self.sides)) > 0
                )
                uses_segments = ~self.is_kept_whole & self.is_shared[:, 0] & (has_sums | (gap == 0))
                distance = np.where(uses_segments, self._sketched(dtype, gap), distance)
        return np.asarray(np.fmax(distance, SMALLEST))


@dataclass(frozen=True)
class Ruler:
    """Measures a fingerprint of the reference against one of the trace."""

    logs: tuple[WorkLog, WorkLog]
    types: tuple[ElementTypes, ElementTypes]

    def dtype(self, reference_record: int, trace_record: int) -> Dtype:
        own = self.types[1].of(trace_record)
        if own.is_guess and not (other := self.types[0].of(reference_record)).is_guess:
            return other.dtype
        return own.dtype

    def _measure(
        self,
        records: tuple[Indices, Indices],
        chosen: Indices,
        measure: Callable[[_Overlap], Array],
        out: Array,
    ) -> None:
        """The chosen pairs, in batches. Large buffers go apart, as only their heads are kept."""

        def measure_batch(some: Indices) -> None:
            out[some] = measure(_Overlap(self.logs, (records[0][some], records[1][some])))

        is_small = self.logs[1].sizes[records[1][chosen]] <= WHOLE_BYTES
        batches = (
            alike[start : start + _PAIRS_AT_ONCE]
            for alike in (chosen[is_small], chosen[~is_small])
            for start in range(0, len(alike), _PAIRS_AT_ONCE)
        )
        map_in_threads(measure_batch, batches)

    def differ(self, reference_records: Indices, trace_records: Indices) -> Mask:
        """Zeros add nothing to a hash, so equal hashes settle it for any two sizes."""
        hashes = self.logs[0].records["hash"], self.logs[1].records["hash"]
        sizes = self.logs[0].sizes, self.logs[1].sizes
        differ: Mask = hashes[0][reference_records] != hashes[1][trace_records]
        uneven = np.flatnonzero(differ & (sizes[0][reference_records] != sizes[1][trace_records]))
        self._measure((reference_records, trace_records), uneven, _Overlap.differs, differ)
        return differ

    def distances(
        self, reference_records: Indices, trace_records: Indices, differ: Mask | None = None
    ) -> Distances:
        differ = self.differ(reference_records, trace_records) if differ is None else differ
        distances, differing = np.zeros(len(trace_records)), np.flatnonzero(differ)
        if not len(differing):
            return distances
        firsts, groups = factorize(self.types[1].group[trace_records[differing]])
        examples = zip(
            reference_records[differing[firsts]], trace_records[differing[firsts]], strict=True
        )
        names = np.array([self.dtype(*example).name for example in examples])
        for name in np.unique(names).tolist():
            of_type = differing[(names == name)[groups]]
            measure = partial(_Overlap.distance, dtype=DTYPES[name])
            self._measure((reference_records, trace_records), of_type, measure, distances)
        return distances

    def distance(self, reference_record: int, trace_record: int) -> float:
        return float(self.distances(np.array([reference_record]), np.array([trace_record]))[0])

    def have_other_sizes(self, reference_records: Indices, trace_records: Indices) -> Mask:
        """A buffer in an arena has no known size."""
        reference, trace = self.logs
        is_open = reference.has_flag(BufferFlag.IS_OPEN_ENDED, reference_records)
        is_open |= trace.has_flag(BufferFlag.IS_OPEN_ENDED, trace_records)
        is_other = reference.sizes[reference_records] != trace.sizes[trace_records]
        return np.asarray(is_other & ~is_open)

    def heads_differ(self, reference_records: Indices, trace_records: Indices) -> Mask:
        """Padding comes last, so it cannot explain that the first values differ."""
        reference, trace = self.logs
        sizes = np.minimum(reference.sizes[reference_records], trace.sizes[trace_records])
        heads = reference.records["head"][reference_records], trace.records["head"][trace_records]
        is_inside = np.arange(HEAD_BYTES) < sizes[:, None]
        return np.asarray(((heads[0] != heads[1]) & is_inside).any(axis=1))
