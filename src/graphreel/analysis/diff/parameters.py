"""Compares the parameters and kernel arguments of the paired calls of two separate runs."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import compress

import numpy as np

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.diff.contrast_text import argument_contrast
from graphreel.analysis.diff.pointer_matching import PointerMatcher
from graphreel.analysis.updates.param_diff import scalar_text
from graphreel.format.array_types import Bytes, CallRows, Indices, Mask, Words
from graphreel.format.records import Kernel
from graphreel.model.arrays import NONE, batch_slices, distinct, indices_by_key, pack_pair
from graphreel.model.dtypes import is_scalar_type
from graphreel.model.kernels import argument_label, parameter_types, short_name
from graphreel.model.labels import location_label, node_text, work_labels
from graphreel.model.nodes import KIND_OF_OPERATION
from graphreel.model.pointers import at_padding_offsets
from graphreel.model.run import Run
from graphreel.spec.fields import SIZE_FIELDS
from graphreel.text import counted

_EXACT_FIELDS = """
    source_x source_y source_z destination_x destination_y destination_z
    enabled instantiate_flags capture_mode condition_type
""".split()
_BYTES_AT_ONCE = 1 << 20


def call_subjects(run: Run, rows: CallRows, labels: list[str]) -> Iterator[str]:
    """`node 3 (scale) of graph 2` for a call that describes a node, else its label."""
    nodes = run.calls.at("node", rows) * (KIND_OF_OPERATION[run.calls["operation"][rows]] != NONE)
    positions = (each[nodes].tolist() for each in (run.nodes.number, run.nodes.graph))
    for label, index, graph in zip(labels, *positions, strict=True):
        yield node_text(index, label, graph) if graph else label


def _layout(kernel: Kernel, length: int) -> tuple[Mask, Mask]:
    """Masks of the bytes that lie inside a struct, and of the words that could be a pointer."""
    in_struct, owners = np.ones(length, bool), np.full(length, NONE if kernel.parameters else 0)
    parameters = zip(kernel.parameters or (), parameter_types(kernel), strict=True)
    for number, ((offset, size), type_name) in enumerate(parameters):
        plain = size in (1, 2, 4, 8) and (not type_name or is_scalar_type(type_name))
        in_struct[offset : offset + size], owners[offset : offset + size] = not plain, number
    return in_struct, (owners[::8] == owners[7::8]) & (owners[::8] >= 0)


class ParameterComparer:
    def __init__(self, pair: AlignedRuns) -> None:
        self._pair, self._runs, self._pointers = (
            pair,
            (pair.first, pair.second),
            PointerMatcher(pair),
        )
        self._is_reported = np.zeros(len(pair.first.calls), bool)
        self._in_structs = 0
        self._first_in_struct = ""

    def _report(self, rows: CallRows, what: str, values: Iterable[Sequence[str]]) -> None:
        """Only the first difference of each call is reported."""
        if not (fresh := ~self._is_reported[rows]).any():
            return
        run, (one, other), rows = self._pair.first, self._pair.diff.sides, rows[fresh]
        self._is_reported[rows] = True
        labels = work_labels(run.trace, rows)
        messages = (
            f"{subject} has {what} = {own} in {one}, and {others} in {other}"
            for subject, (own, others) in zip(
                call_subjects(run, rows, labels), compress(values, fresh.tolist()), strict=True
            )
        )
        topics = map(cache(lambda label: f"{label}: {what}"), labels)
        self._pair.report_each("arguments", rows, messages, topics)

    def _report_pointers(self, rows: CallRows, what: str, left: Words, right: Words) -> None:
        self._report(rows, what, self._pointers.texts(left, right, rows))

    def compare_fields(self) -> None:
        pair = self._pair
        calls = pair.first.calls
        only = {"value": calls.where(lambda op: op.kind == "memset")}
        if pair.first.vendor == pair.second.vendor:
            only["size"] = calls.where(lambda op: op.replay == "call")
        for name in *SIZE_FIELDS, *_EXACT_FIELDS, *only:
            if not calls.has(name) and not pair.second.calls.has(name):
                continue
            columns = pair.columns(name)
            indices = np.flatnonzero(np.not_equal(*columns))
            indices = indices[only[name][pair.rows[indices]]] if name in only else indices
            texts = (map(partial(scalar_text, name), each[indices].tolist()) for each in columns)
            self._report(pair.rows[indices], name.replace("_", " "), zip(*texts, strict=True))

    def compare_addresses(self) -> None:
        pair = self._pair
        transfers = pair.indices_where(lambda op: op.kind in ("memcpy", "memset"))
        for name in "destination", "source":
            left, right = pair.columns(name, transfers)
            indices, rows = np.flatnonzero(left != right), pair.rows[transfers]
            _, different = self._pointers.compare(left[indices], right[indices], rows[indices])
            indices = indices[different]
            self._report_pointers(rows[indices], f"its {name}", left[indices], right[indices])

    def compare_arguments(self) -> None:
        pair = self._pair
        for batch in batch_slices(len(pair.rows)):
            self._compare_batch(pair.rows[batch], pair.other_rows[batch])
        if self._in_structs:
            pair.diff.notes.append(
                f"bytes inside a struct argument differ in {counted(self._in_structs, 'call')}, "
                f"and may be padding; the first is {self._first_in_struct}"
            )

    def _compare_batch(self, rows: CallRows, other_rows: CallRows) -> None:
        (first, second), partner = self._runs, self._pair.partner
        lengths = first.calls.lengths_at("arguments", rows)
        alike = (lengths > 0) & (lengths == second.calls.lengths_at("arguments", other_rows))
        rows = rows[alike]
        keys = pack_pair(first.calls.at("kernel", rows), lengths[alike])
        kinds = distinct(keys)
        members = indices_by_key(np.searchsorted(kinds, keys), len(kinds))
        for group, key in enumerate(kinds.tolist()):
            kernel, length = first.trace.definitions.kernels[key >> 32], key & 0xFFFFFFFF
            own, step = rows[members[group]], max(1, _BYTES_AT_ONCE // length)
            for start in range(0, len(own), step):
                some = own[start : start + step]
                left = first.calls.padded_arguments(some, length)
                right = second.calls.padded_arguments(partner[some], length)
                self._compare_block(kernel, some, left, right)

    def _may_be_padding(self, rows: CallRows, arg_offsets: Indices) -> Mask:
        """Which words lie at an offset that sometimes holds uninitialized bytes, in either run."""
        (first, second), partner = self._runs, self._pair.partner
        mask: Mask = at_padding_offsets(first, rows, arg_offsets) | at_padding_offsets(
            second, partner[rows], arg_offsets
        )
        return mask

    def _compare_block(self, kernel: Kernel, rows: CallRows, left: Bytes, right: Bytes) -> None:
        left_words, right_words = left.view("<u8"), right.view("<u8")
        if not len(indices := np.flatnonzero(left_words != right_words)):
            return
        in_struct, could_point = _layout(kernel, left.shape[1])
        calls, words = np.divmod(indices, len(could_point))
        calls, words = calls[could_point[words]], words[could_point[words]]
        same, different = self._pointers.compare(
            left_words[calls, words], right_words[calls, words], rows[calls]
        )
        if np.count_nonzero(same) == len(indices):
            return
        whole = [offset for offset, size in kernel.parameters or () if size == 8]
        if len(
            inner := np.flatnonzero(different & in_struct[8 * words] & ~np.isin(8 * words, whole))
        ):
            different[inner] = ~self._may_be_padding(rows[calls[inner]], 8 * words[inner])
        unequal = left != right
        unequal.view("<u8")[calls[same], words[same]] = 0
        certain, is_different = unequal & ~in_struct, np.zeros(left_words.shape, bool)
        certain[calls[different], 8 * words[different]] = is_different[
            calls[different], words[different]
        ] = True
        differing = np.flatnonzero(certain.any(axis=1))
        offsets = certain[differing].argmax(axis=1)
        for offset in distinct(offsets).tolist():
            own, word = differing[offsets == offset], offset // 8
            what, *texts = argument_contrast(kernel, offset, left[own], right[own])
            pointing = own[is_different[own, word]]
            self._report_pointers(
                rows[pointing], what, left_words[pointing, word], right_words[pointing, word]
            )
            self._report(rows[own], what, zip(*texts, strict=True))
        doubtful = np.flatnonzero(unequal.any(axis=1) & ~certain.any(axis=1))
        if len(doubtful) and not self._in_structs:
            label = argument_label(kernel, int(unequal[doubtful[0]].argmax()))
            location = location_label(self._pair.first.trace, int(rows[doubtful[0]]))
            self._first_in_struct = f"{label} of {short_name(kernel)}, at {location}"
        self._in_structs += len(doubtful)
