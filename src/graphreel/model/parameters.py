"""A node's parameters and attributes at any call."""

from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from graphreel.format.array_types import Array, CallRows, Indices, Mask, NodeIds
from graphreel.format.calls import Calls
from graphreel.format.ragged import spans
from graphreel.model.arrays import Timeline, chain_ends, distinct, factorize, hash_rows
from graphreel.model.nodes import KIND_OF_OPERATION, Nodes, successful_rows
from graphreel.spec.enums import LAUNCH_ATTRIBUTE
from graphreel.spec.list_items import ATTRIBUTE

ATTRIBUTE_WORDS = 8
_RECORD = ATTRIBUTE.size
_Events = tuple[Array, Array, Array]


class _NodeValues:
    """A value of each node, which calls set directly or copy from another node.

    `sets` are nodes, rows and values, and `links` are nodes, rows and the nodes to copy from.
    """

    def __init__(self, initial: Array, sets: _Events, links: _Events) -> None:
        self._count = len(initial)
        nodes, rows = (np.concatenate([sets[part], links[part]]) for part in (0, 1))
        self._timeline = Timeline(nodes, rows)
        self._values = initial
        if len(nodes):
            unknown = np.zeros(len(links[0]), initial.dtype)
            self._values = np.concatenate([initial, sets[2], unknown], dtype=initial.dtype)
        if len(links[0]):
            sources = np.arange(len(self._values))
            sources[-len(links[0]) :] = self._entry(links[2], links[1] - 1)
            self._values = self._values[chain_ends(sources)[0]]

    def _entry(self, nodes: ArrayLike, rows: ArrayLike) -> Indices:
        if not len(self._timeline.order):
            return np.asarray(nodes)
        events = self._timeline.latest(nodes, rows)
        return np.where(events >= 0, self._count + events, nodes)

    def at(self, nodes: ArrayLike, rows: ArrayLike) -> Array:
        values: Array = self._values[self._entry(nodes, rows)]
        return values


def _clone_links(nodes: Nodes) -> _Events:
    clones = np.flatnonzero(nodes.cloned_from)
    return clones, nodes.created[clones], nodes.cloned_from[clones]


class NodeParameters:
    """Which call holds each node's parameters: the one that made it, or the latest that set it."""

    def __init__(self, calls: Calls, nodes: Nodes) -> None:
        describes = calls.where(lambda op: op.verb in ("run", "add", "set"))
        describes[nodes.created[(nodes.graph != 0) & (nodes.cloned_from == 0)]] = False
        rows = np.flatnonzero(describes)
        node_ids = calls.at("node", rows)
        # A capture into an existing node sets it too.
        again = (node_ids != 0) & (rows > nodes.created[node_ids]) & (nodes.graph[node_ids] != 0)
        rows, node_ids = rows[again], node_ids[again]
        fits = KIND_OF_OPERATION[calls["operation"][rows]] == nodes.kind[node_ids]
        fits &= calls["result"][rows] == 0
        self.set_rows, self.set_nodes = rows[fits], node_ids[fits]
        sets = self.set_nodes, self.set_rows, self.set_rows
        self._param_rows = _NodeValues(nodes.first_param_row, sets, _clone_links(nodes))

    def param_rows(self, nodes: ArrayLike, rows: ArrayLike) -> CallRows:
        """The row of the call that holds each node's parameters at each row."""
        return self._param_rows.at(nodes, rows)


class KernelAttributes:
    """Kernel nodes' launch attributes. One that was never set counts as all zeros."""

    def __init__(self, calls: Calls, nodes: Nodes) -> None:
        self._calls, self._nodes = calls, nodes
        rows = np.zeros(0, np.int64)
        if calls.has("attributes") or calls.has("cooperative"):
            rows = successful_rows(calls, "launch_kernel", "set_node_attribute")
            rows = rows[calls.at("node", rows) != 0]
        cooperative = rows[calls.at("cooperative", rows) != 0]
        rows = rows[calls.lengths_at("attributes", rows) >= _RECORD]
        lists = calls.lists_at("attributes", rows)
        counts = lists.lengths // _RECORD
        records = lists.items[spans(lists.offsets[:-1], counts * _RECORD)]
        records = records.view("<u8").reshape(-1, _RECORD // 8)
        implied = np.zeros((len(cooperative), _RECORD // 8), "<u8")
        implied[:, :2] = LAUNCH_ATTRIBUTE["COOPERATIVE"], 1
        records = np.concatenate([records, implied])
        self._rows = np.concatenate([np.repeat(rows, counts), cooperative])
        self._codes = records[:, 0]
        words = np.concatenate([np.zeros((1, ATTRIBUTE_WORDS), "<u8"), records[:, 1:]])
        first, ids = factorize(hash_rows(*words.T))
        self.values = words[first]
        """Each distinct value, in 64-bit words. Value 0 is all zeros."""
        self._ids = ids[1:]
        self._settings: dict[str, _NodeValues] = {}

    @cached_property
    def names(self) -> list[str]:
        """The attributes that some node has."""
        used = set(distinct(self._codes[self._ids != 0]).tolist())
        return [name for name, code in LAUNCH_ATTRIBUTE.codes.items() if code in used and code]

    def text(self, value: int) -> str:
        """An entry of `values`, as its 32-bit numbers: `-1`, or `2, 1, 1`."""
        numbers = np.trim_zeros(self.values[value].view("<i4"), "b").tolist()
        return ", ".join(map(str, numbers)) or "0"

    def setters(self, name: str) -> CallRows:
        """The rows of the calls that give a node this attribute, other than as zeros."""
        return np.sort(self._rows[(self._codes == LAUNCH_ATTRIBUTE[name]) & (self._ids != 0)])

    def at(self, name: str, nodes: NodeIds, rows: ArrayLike) -> Array:
        """The attribute of each node at each row, as an index into `values`."""
        if name not in self.names:
            return np.zeros(len(nodes), np.int64)
        if name not in self._settings:
            self._settings[name] = self._setting(self._codes == LAUNCH_ATTRIBUTE[name])
        return self._settings[name].at(nodes, rows)

    def _setting(self, records: Mask) -> _NodeValues:
        calls, rows = self._calls, self._rows[records]
        copied = successful_rows(calls, "copy_node_attributes")
        taken = calls.at("node", copied), copied, calls.at("source_node", copied)
        targets, when, sources = map(
            np.concatenate, zip(_clone_links(self._nodes), taken, strict=True)
        )
        sets = calls.at("node", rows), rows, self._ids[records]
        return _NodeValues(np.zeros(len(self._nodes), np.int64), sets, (targets, when, sources))
