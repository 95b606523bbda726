"""What a runtime answers to an update."""

from dataclasses import dataclass
from enum import StrEnum


class UpdateResult(StrEnum):
    SUCCESS = "SUCCESS"
    ERROR = "ERROR"
    TOPOLOGY_CHANGED = "TOPOLOGY_CHANGED"
    NODE_TYPE_CHANGED = "NODE_TYPE_CHANGED"
    FUNCTION_CHANGED = "FUNCTION_CHANGED"
    PARAMETERS_CHANGED = "PARAMETERS_CHANGED"
    NOT_SUPPORTED = "NOT_SUPPORTED"
    UNSUPPORTED_FUNCTION_CHANGE = "UNSUPPORTED_FUNCTION_CHANGE"
    ATTRIBUTES_CHANGED = "ATTRIBUTES_CHANGED"
    # A per-node update has only a return code.
    INVALID_VALUE = "INVALID_VALUE"
    GRAPH_EXEC_UPDATE_FAILURE = "GRAPH_EXEC_UPDATE_FAILURE"
    UNKNOWN = "UNKNOWN"
    # No runtime returns these two. It crashes in the call, or it cannot express the graphs.
    CRASH = "CRASH"
    UNSUPPORTED = "UNSUPPORTED"


RESULTS = tuple(UpdateResult)
"""Arrays hold a result as its index here."""


@dataclass(frozen=True)
class UpdateRemark:
    """One statement about an update."""

    kind: str
    """A fixed word for its sort, such as `nodes-added` or `lost-dependency`."""
    message: str
    nodes: tuple[int, ...] = ()
    """The ids of the nodes that it is about."""
    row: int | None = None
    """The call that described the first of them."""

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Verdict:
    """A prediction. Nodes are numbers in the new graph."""

    result: UpdateResult
    error_node: int | None = None
    error_from_node: int | None = None
    rules: str = ""
    """The release whose rules it follows."""
    inside: tuple[int, ...] = ()
    """If the error node is in an inner graph: the nodes around it, outermost first."""
    objections: tuple[UpdateRemark, ...] = ()
    """Every parameter and attribute that this runtime refuses, not only the first."""
    hazards: tuple[UpdateRemark, ...] = ()
    """What goes wrong though the result does not say so."""
    varies: bool = False
    """The runtime misreads its own memory in this update, so it can also give another result."""
