"""CUDA's and HIP's calls, structs and enums, described once, as data.

The recorder's build reads this package before anything is installed, so it imports only the
standard library.
"""

from graphreel.spec.effects import Effect
from graphreel.spec.enumeration import VENDORS, Vendor
from graphreel.spec.fields import FIELDS, HANDLE_KINDS
from graphreel.spec.graphs import GRAPH_OPERATIONS
from graphreel.spec.marks import MARK_OPERATIONS
from graphreel.spec.memory import MEMORY_OPERATIONS
from graphreel.spec.name_only import NAME_ONLY_OPERATIONS
from graphreel.spec.nodes import NODE_OPERATIONS
from graphreel.spec.operation import Operation
from graphreel.spec.setup import SETUP_OPERATIONS
from graphreel.spec.streams import STREAM_OPERATIONS
from graphreel.spec.work import WORK_OPERATIONS

__all__ = [
    "CODES",
    "FAMILIES",
    "FIELDS",
    "GRAPH_API",
    "HANDLE_KINDS",
    "OPERATIONS",
    "UNKNOWN",
    "VENDORS",
    "Effect",
    "Operation",
    "Vendor",
]

FAMILIES = {
    "Graphs and captures": GRAPH_OPERATIONS,
    "Nodes": NODE_OPERATIONS,
    "Work on a stream": WORK_OPERATIONS,
    "Streams and events": STREAM_OPERATIONS,
    "Memory": MEMORY_OPERATIONS,
    "Contexts and modules": SETUP_OPERATIONS,
    "Recorded only by name": NAME_ONLY_OPERATIONS,
    "Other libraries": MARK_OPERATIONS,
}

# Stands for a call whose arm of a tagged union, or whose operation, this release does not know.
UNKNOWN = Operation("unknown", replay="skip", why_skipped="graphreel does not know this call")

GRAPH_API = frozenset((*GRAPH_OPERATIONS, *NODE_OPERATIONS))
"""The operations of the vendors' graph and capture API."""

OPERATIONS = (UNKNOWN, *(operation for family in FAMILIES.values() for operation in family))
"""Indexed by the `operation` column. The order can change, since files store names."""
CODES = {operation.name: code for code, operation in enumerate(OPERATIONS)}
