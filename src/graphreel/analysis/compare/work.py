"""A run as one sequence of work: kernels, copies and fills, whether eager or in a graph launch."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import xxhash

from graphreel.analysis.compare.threads import independent_groups
from graphreel.format.array_types import (
    Addresses,
    Bytes,
    CallNumbers,
    CallRows,
    Hashes,
    Indices,
    KernelIds,
    Mask,
    Sizes,
)
from graphreel.format.fingerprints import BufferFlag, read_fingerprints
from graphreel.format.ragged import offsets_of, spans
from graphreel.format.records import Kernel, Scope
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import (
    NONE,
    check_node_limit,
    factorize,
    find_sorted,
    hash_rows,
    index_within,
    pack_pair,
    take_or,
)
from graphreel.model.facts import Facts
from graphreel.model.graph import Graph
from graphreel.model.run import Run
from graphreel.spec.enums import MEMORY_TYPE

KERNEL, FILL, UPLOAD, DEVICE_COPY, DOWNLOAD = range(5)


def _enabled_nodes(graph: Graph) -> Iterator[int]:
    """The rows with their parameters, in order of creation. A body counts once."""
    for position in np.flatnonzero(graph.enabled).tolist():
        yield int(graph.param_rows[position])
        for body in graph.bodies.get(position, ()):
            yield from _enabled_nodes(body)


class WorkLog:
    """A `work` is an index into its arrays, in the order of each thread's calls.

    A `record` is an index into its fingerprints.
    """

    def __init__(self, run: Run) -> None:
        self.run, calls = run, run.calls
        self.fingerprints = read_fingerprints(run.trace)
        self.records = self.fingerprints.records
        is_work = calls.where(lambda op: op.kind in ("kernel", "memcpy", "memset"))
        eager = np.flatnonzero(is_work & calls.where(lambda op: op.verb == "run"))
        eager = eager[(calls["result"][eager] == 0) & (calls.at("capture", eager) == 0)]
        self._plans = self._plan_of_each_launch()
        launch_rows, node_rows, node_indices = self._launched_nodes()
        kept = np.flatnonzero(take_or(is_work, node_rows, False))

        rows = np.concatenate([eager, launch_rows[kept]])
        order = np.argsort(rows, kind="stable")
        self.row: CallRows = rows[order]
        """The eager call, or the graph launch."""
        self.param_row: CallRows = np.concatenate([eager, node_rows[kept]])[order]
        self.launch: Indices = find_sorted(run.launches.row, self.row) + 1
        """Counted from 1, and 0 for eager work."""
        indices = np.concatenate([np.zeros(len(eager), np.int64), node_indices[kept]])[order]
        stamps = pack_pair(self._rows_of(self.records["call"]), self.records["node_index"])
        self.work_of_record: Indices = find_sorted(pack_pair(self.row, indices), stamps)
        self._indices_in_launch = indices
        self._sort_records()
        self._separate_threads()
        self.record_offsets = offsets_of(np.bincount(self.work_of_record, minlength=len(self)))

    def _rows_of(self, numbers: CallNumbers) -> CallRows:
        return find_sorted(self.run.calls["number"], numbers.astype(np.int64))

    def _plan_of_each_launch(self) -> Indices:
        """An index into the launches that have fingerprints, or NONE."""
        launches, plans = self.run.launches, np.full(len(self.run.launches), NONE)
        found = find_sorted(launches.row, self._rows_of(self.fingerprints.launches["call"]))
        plans[found[found != NONE]] = np.flatnonzero(found != NONE)
        return plans

    def _launched_nodes(self) -> tuple[CallRows, CallRows, Indices]:
        """For each node of each launch: the launch, the node's call, and its index."""
        launches, plans = self.run.launches, self.fingerprints.launches
        node_rows = self._rows_of(self.fingerprints.node_calls)
        starts, counts = (
            take_or(plans[name].astype(np.int64), self._plans, 0)
            for name in ("first_node", "nodes")
        )
        # A launch without fingerprints still has its nodes, which keep the steps in line.
        others = np.flatnonzero((self._plans == NONE) & (launches.result == 0))
        others = others[launches.last_change[others] >= 0]
        first, versions = factorize(launches.last_change[others])
        graphs = self.run.executables_at(
            launches.executable[others[first]], launches.row[others[first]]
        )
        lists = [np.fromiter(_enabled_nodes(graph), np.int64) for graph in graphs]
        lengths = np.array([*map(len, lists)], np.int64)
        starts[others] = len(node_rows) + offsets_of(lengths)[versions]
        counts[others] = lengths[versions]
        counts[launches.result != 0] = 0
        check_node_limit(counts)
        node_rows = np.concatenate([node_rows, *lists])[spans(starts, counts)]
        return np.repeat(launches.row, counts), node_rows, index_within(counts)

    def _sort_records(self) -> None:
        """By their work. A call that never returned is no work."""
        if (np.diff(self.work_of_record, prepend=0) >= 0).all():
            return
        order = np.argsort(self.work_of_record, kind="stable")
        order = order[self.work_of_record[order] != NONE]
        self.fingerprints = self.fingerprints.select(order)
        self.records, self.work_of_record = self.fingerprints.records, self.work_of_record[order]

    def _separate_threads(self) -> None:
        if len(self.run.trace.definitions.threads) < 2:
            return
        starts = self.records["address"].astype(np.int64)
        buffers = starts, starts + self.records["size"]
        groups = independent_groups(
            self.run, self.row, self.param_row, self.work_of_record, buffers
        )
        order = np.argsort(groups, kind="stable")
        self.row, self.param_row, self.launch = (
            self.row[order],
            self.param_row[order],
            self.launch[order],
        )
        self._indices_in_launch = self._indices_in_launch[order]
        self.work_of_record = np.argsort(order, kind="stable")[self.work_of_record]
        self._sort_records()

    def __len__(self) -> int:
        return len(self.row)

    @cached_property
    def unobserved_launches(self) -> CallRows:
        """Those that ran without fingerprints."""
        launches = self.run.launches
        return np.asarray(launches.row[(self._plans == NONE) & (launches.result == 0)])

    @cached_property
    def is_observed(self) -> Mask:
        return np.asarray(np.append(True, self._plans != NONE)[self.launch])

    @cached_property
    def kernel_id(self) -> KernelIds:
        return np.asarray(self.run.calls.at("kernel", self.param_row))

    @cached_property
    def kind(self) -> Indices:
        calls, kind = self.run.calls, np.full(len(self), KERNEL, np.int8)
        kind[calls.where(lambda op: op.kind == "memset")[self.param_row]] = FILL
        copies = np.flatnonzero(calls.where(lambda op: op.kind == "memcpy")[self.param_row])
        kind[copies] = np.where(self._read_the_host(self.param_row[copies]), UPLOAD, DEVICE_COPY)
        downloads = self.work_of_record[self.has_flag(BufferFlag.IS_DOWNLOADED)]
        kind[downloads[kind[downloads] == DEVICE_COPY]] = DOWNLOAD
        return kind

    def _read_the_host(self, rows: CallRows) -> Mask:
        types = self.run.calls.at("source_type", rows)
        from_host: Mask = types == MEMORY_TYPE["HOST"]
        if len(unstated := np.flatnonzero(types == MEMORY_TYPE["UNIFIED"])):
            allocations, rows = self.run.derived(Allocations), rows[unstated]
            found = allocations.at(self.run.calls.at("source", rows).astype(np.int64), rows)
            from_host[unstated] = take_or(allocations.on_host, found, True)
        return from_host

    @cached_property
    def token(self) -> Hashes:
        """Equal for work that can stand for the same step in two runs."""
        kernels = self.run.trace.definitions.kernels
        names = [xxhash.xxh3_64_intdigest(each.name.encode(errors="replace")) for each in kernels]
        of_kernels = np.array(names, np.uint64)[self.kernel_id]
        tokens = np.where(self.kind == KERNEL, of_kernels, self.kind.astype(np.uint64))
        downloads = np.flatnonzero(self.has_flag(BufferFlag.IS_DOWNLOADED))
        tokens[self.work_of_record[downloads]] = hash_rows(self.sizes[downloads])
        return tokens

    @cached_property
    def site(self) -> Hashes:
        """Equal for the runs of one node, and for eager work of one kernel, stack and module."""
        is_node, calls = self.launch > 0, self.run.calls
        stacks, scopes = (calls.at(name, self.param_row) for name in ("stack", "scope"))
        # An update gives a node another call, but seldom another position in its graph.
        positions = np.where(is_node, self._indices_in_launch, NONE)
        return hash_rows(self.token, positions, np.where(is_node, 0, stacks), scopes)

    @cached_property
    def addresses(self) -> Addresses:
        """Of each fingerprint's buffer."""
        return np.asarray(self.records["address"].astype(np.int64))

    @cached_property
    def sizes(self) -> Sizes:
        """Of each fingerprint's buffer. A column of its own is read many times as fast."""
        return np.ascontiguousarray(self.records["size"])

    @cached_property
    def _flags(self) -> Bytes:
        return np.ascontiguousarray(self.records["flags"])

    @cached_property
    def facts(self) -> Facts:
        return self.run.derived(Facts)

    def has_flag(self, flag: BufferFlag, records: Indices | int | slice = slice(None)) -> Mask:
        return np.asarray(self._flags[records] & flag.value != 0)

    def records_of(self, work: int) -> range:
        return range(self.record_offsets[work], self.record_offsets[work + 1])

    def size(self, record: int) -> int:
        return int(self.sizes[record])

    def kernel(self, work: int) -> Kernel:
        return self.run.trace.definitions.kernels[int(self.kernel_id[work])]

    def scope(self, work: int) -> Scope:
        return self.facts.scope(int(self.param_row[work]))

    def arguments(self, work: int) -> bytes:
        content: bytes = self.run.calls.value("arguments", int(self.param_row[work]))
        return content

    def grid(self, work: int) -> tuple[int, ...]:
        row = int(self.param_row[work])
        return tuple(self.run.calls.value(f"grid_{axis}", row) for axis in "xyz")

    def fill(self, work: int) -> tuple[int, int]:
        """A fill's value or 0, and how many elements a fill or copy writes."""
        call = self.run.calls.call(int(self.param_row[work])).values
        return call.get("value", 0), call["width"] * max(call["height"], 1)

    def launches_until(self, work: int) -> int:
        """Its own launch counts."""
        return int(np.searchsorted(self.run.launches.row, self.row[work], "right"))
