"""Reads the list of nodes that `Graph.from_nodes` takes."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np

from graphreel.errors import GraphreelError
from graphreel.format.array_types import Words
from graphreel.format.calls import DTYPES, LISTS, Calls, Column
from graphreel.format.ragged import Ragged
from graphreel.model.parameters import ATTRIBUTE_WORDS
from graphreel.spec import CODES, FIELDS, OPERATIONS
from graphreel.spec.enums import EDGE_TYPE, LAUNCH_ATTRIBUTE, NODE_KIND
from graphreel.spec.list_items import EDGE_DATA_SHIFTS

_PROGRAMMATIC_PORT = 1
_PROGRAMMATIC_EDGE = _PROGRAMMATIC_PORT | EDGE_TYPE["PROGRAMMATIC"] << EDGE_DATA_SHIFTS["type"]
_STRUCTURE = {"graph", "dependencies", "edge_data", "source_graph"}
_DEFAULTS: dict[str, dict[str, Any]] = {
    "memset": {"height": 1},
    "memcpy": {"height": 1, "depth": 1, "source_type": "DEVICE", "destination_type": "DEVICE"},
}
_EXTRAS = {"kernel": {"attributes"}, "child": {"bodies"}, "conditional": {"bodies"}}


class GraphError(GraphreelError, ValueError):
    """A list of nodes does not describe a graph."""


def _one_of(what: str, name: object, known: Iterable[str], index: int) -> str:
    names = list(known)
    if not isinstance(name, str) or name not in names:
        raise GraphError(
            f"node {index} has the unknown {what} {name!r}", f"Known: {', '.join(names)}"
        )
    return name


def _edge(index: int, dependency: Any, count: int) -> tuple[int, int]:
    is_pair = isinstance(dependency, tuple | list) and len(dependency) == 2
    source, data = dependency if is_pair else (dependency, 0)
    data = _PROGRAMMATIC_EDGE if data == "programmatic" else data
    if not isinstance(source, Integral) or not 0 <= int(source) < count:
        raise GraphError(
            f"node {index} depends on {source!r}, an index out of range for {count} nodes"
        )
    if not isinstance(data, Integral) or not 0 <= int(data) < 1 << 24:
        raise GraphError(f"node {index} has the edge data {data!r}, which is not three bytes")
    return int(source), int(data)


def _node(index: int, node: Any, count: int) -> tuple[str, list[tuple[int, int]], dict[str, Any]]:
    match node:
        case (kind, Iterable() as dependencies):
            given: Mapping[str, Any] = {}
        case (kind, Iterable() as dependencies, Mapping() as given):
            pass
        case _:
            raise GraphError(f"node {index} is {node!r}, and not (kind, dependencies)")
    kind = _one_of("kind", kind, NODE_KIND.codes, index)
    edges = [_edge(index, dependency, count) for dependency in dependencies]
    if len(set(edges)) < len(edges):
        raise GraphError(f"node {index} lists a dependency twice")
    operation = OPERATIONS[CODES[f"add_{kind}_node"]]
    known = {*operation.inputs.split(), *operation.outputs.split(), *_EXTRAS.get(kind, ())}
    parameters = {**_DEFAULTS.get(kind, {}), **given}
    for name, value in parameters.items():
        _one_of("parameter", name, sorted(known - _STRUCTURE), index)
        if isinstance(value, str) and (enum := FIELDS[name].enum):
            parameters[name] = enum[_one_of(name, value.upper(), enum.codes, index)]
    return kind, edges, parameters | {"operation": CODES[operation.name]}


def _column(name: str, nodes: list[dict[str, Any]]) -> Column:
    try:
        if name in LISTS:
            return Ragged.from_lists((node.get(name, ()) for node in nodes), DTYPES[name])
        return np.array([int(node.get(name, 0)) for node in nodes], DTYPES[name])
    except (OverflowError, TypeError, ValueError) as error:
        raise GraphError(f"a node's parameter {name!r} does not fit: {error}") from None


def _attributes(nodes: list[dict[str, Any]]) -> dict[str, Words]:
    columns: dict[str, Words] = {}
    for index, node in enumerate(nodes):
        try:
            for given, value in dict(node.pop("attributes", {})).items():
                name = _one_of("attribute", str(given).upper(), LAUNCH_ATTRIBUTE.codes, index)
                numbers = value if isinstance(value, Sequence) else [value]
                content = struct.pack(f"<{len(numbers)}i", *numbers)
                column = columns.setdefault(name, np.zeros((len(nodes), ATTRIBUTE_WORDS), "<u8"))
                column[index].view("u1")[: len(content)] = list(content)
        except GraphError:
            raise
        except (struct.error, TypeError, ValueError):
            raise GraphError(
                f"node {index} has attributes that are not a dict of integers"
            ) from None
    return columns


def _bodies(index: int, given: Any, body_type: type) -> tuple[Any, ...]:
    if not isinstance(given, Sequence) or not all(isinstance(each, body_type) for each in given):
        raise GraphError(f"node {index} has bodies that are not a list of graphs")
    return tuple(given)


def graph_fields(nodes: Iterable[Sequence[Any]], body_type: type) -> dict[str, Any]:
    """The fields of a `Graph` with these nodes. Raises GraphError for a list that is wrong."""
    listed = list(nodes)
    parsed = [_node(index, node, len(listed)) for index, node in enumerate(listed)]
    parameters = [each for _, _, each in parsed]
    edges = np.array([edge for _, each, _ in parsed for edge in each], np.int64).reshape(-1, 2)
    attributes = _attributes(parameters)
    bodies = {
        index: _bodies(index, node.pop("bodies"), body_type)
        for index, node in enumerate(parameters)
        if "bodies" in node
    }
    names = {"operation"}.union(*parameters)
    positions = np.arange(len(listed))
    return {
        "kinds": np.array([NODE_KIND[kind] for kind, _, _ in parsed], "i1"),
        "dependencies": Ragged.from_lengths([len(each) for _, each, _ in parsed], edges[:, 0]),
        "edge_data": edges[:, 1],
        "edge_serials": np.arange(len(edges)),
        "calls": Calls.from_columns({name: _column(name, parameters) for name in names}),
        "param_rows": positions,
        "numbers": positions,
        "node_ids": np.zeros(len(listed), np.int32),
        "enabled": np.ones(len(listed), bool),
        "attributes": attributes,
        "bodies": bodies,
    }
