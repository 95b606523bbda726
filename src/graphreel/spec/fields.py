"""What a call can carry. A name has one meaning and one type in every operation."""

from dataclasses import dataclass

from graphreel.spec import enums, list_items
from graphreel.spec.enumeration import Enumeration

HANDLE_KINDS = (
    "context",
    "stream",
    "event",
    "graph",
    "node",
    "executable",
    "condition",
    "user_object",
    "module",
    "pool",
    "physical",
)

LAUNCH_SHAPE = ("grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z")
SIZE_FIELDS = (*LAUNCH_SHAPE, "shared_bytes", "width", "height", "depth", "element_size")

# Raw stream values that both vendors reserve. The recorder writes a null stream as one of them.
DEFAULT_STREAM = 1
PER_THREAD_STREAM = 2


@dataclass(frozen=True)
class Field:
    name: str
    width: int = 8
    """Bytes of one value, or of one item of a list, in the vendor's call."""
    signed: bool = False
    handle: str | None = None
    enum: Enumeration | None = None
    is_address: bool = False
    is_list: bool = False

    @property
    def dtype(self) -> str:
        """The NumPy type in a trace. Handles are ids, and lists of structs are their bytes."""
        if self.handle:
            return "<i4"
        if self.is_list and self.width != 8:
            return "u1"
        return f"<{'i' if self.signed else 'u'}{self.width}"


def _each(names: str, width: int = 8, signed: bool = False, address: bool = False) -> list[Field]:
    return [Field(name, width, signed, is_address=address) for name in names.split()]


def _enum(name: str, enum: Enumeration, width: int = 4) -> Field:
    return Field(name, width, enum=enum)


_ALL = [
    *(Field(kind, handle=kind) for kind in HANDLE_KINDS),
    Field("source_graph", handle="graph"),
    Field("library", handle="module"),
    *(Field(name, handle="node") for name in ("source_node", "error_node", "error_from_node")),
    *(
        Field(name, handle="node", is_list=True)
        for name in ("dependencies", "dependents", "original_nodes", "copied_nodes")
    ),
    *(
        Field(name, handle="graph", is_list=True)
        for name in ("bodies", "original_graphs", "copied_graphs")
    ),
    # An index into the trace's kernels.
    Field("kernel", 4),
    # An index into the trace's scopes: the module and the op that made the call.
    Field("scope", 4),
    # For each tensor of that op: its address, then its index into the tensor types << 8 | access.
    Field("tensors", is_list=True),
    *_each("grid_x grid_y grid_z block_x block_y block_z shared_bytes cooperative", 4),
    # Laid out as the kernel receives them, with zeros between the arguments.
    Field("arguments", 1, is_list=True),
    # `list_items` describes the items of these four.
    Field("attributes", list_items.ATTRIBUTE.size, is_list=True),
    # One word for each dependency, or none if all are 0.
    Field("edge_data", is_list=True),
    Field("access", list_items.ACCESS.size, is_list=True),
    Field("operations", list_items.MEMORY_OP_PARAMS.size, is_list=True),
    # For each small pinned source that the call submits: its address, size and keyed hash.
    Field("source_hashes", is_list=True),
    # With --keep and --memory: bytes that went to or from the device. See format/small_copies.py.
    Field("small_copies", is_list=True),
    # The addresses in a launch's nodes that are local variables of functions which have returned.
    Field("dead_locals", is_list=True),
    *(Field(name, is_list=True) for name in ("destinations", "sources", "sizes")),
    Field("text", 1, is_list=True),
    *_each("address source destination wanted_address", address=True),
    *_each("callback user_data", address=True),
    *_each("size offset alignment width height depth pitch value flags"),
    *_each("source_x source_y source_z source_pitch source_height"),
    *_each("destination_x destination_y destination_z destination_pitch destination_height"),
    *_each("element_size blocking external enabled count ownership", 4),
    # 1 if the call failed, and had a null pointer or a flag that the trace does not show.
    Field("bad_argument", 1),
    *_each("allocation_type handle_types setting", 4),
    *_each("device priority", 4, signed=True),
    _enum("source_type", enums.MEMORY_TYPE),
    _enum("destination_type", enums.MEMORY_TYPE),
    _enum("location", enums.LOCATION),
    _enum("capture", enums.CAPTURE_STATUS),
    _enum("capture_mode", enums.CAPTURE_MODE),
    _enum("condition_type", enums.CONDITION),
    _enum("kernel_attribute", enums.KERNEL_ATTRIBUTE),
    _enum("update_result", enums.UPDATE_RESULT),
    _enum("instantiate_result", enums.INSTANTIATE_RESULT),
    _enum("instantiate_flags", enums.INSTANTIATE_FLAGS, 8),
    _enum("stream_flags", enums.STREAM_FLAGS),
    _enum("event_flags", enums.EVENT_FLAGS),
    _enum("pinned_flags", enums.PINNED_FLAGS),
]
FIELDS = {field.name: field for field in _ALL}

# Outputs that a call sets when it fails, too.
DIAGNOSTICS = frozenset({"error_node", "error_from_node", "update_result", "instantiate_result"})
