"""What each release of a runtime lacks, and how it treats an update of an executable graph.

Every value was measured by running that release. No other module compares release numbers.
"""

import re
from dataclasses import dataclass, replace
from enum import Flag, StrEnum, auto

from graphreel.errors import GraphreelError
from graphreel.spec.enumeration import Vendor

ReleaseNumber = tuple[int, int]
"""Major and minor, as in (7, 2)."""


class Feature(StrEnum):
    """Something that not every runtime has. The value names it in a message."""

    CONDITIONAL_NODES = "conditional nodes"
    EDGE_DATA = "edge data, such as programmatic edges"
    RECAPTURE = "capture into a graph's existing nodes"
    MEMORY_OP_NODES = "batches of memory operations"
    DEVICE_LAUNCH = "graph launch from the device"
    COMBINED_INSTANTIATE_FLAGS = "instantiation with two flags at once"
    LAUNCH_ATTRIBUTES = "launch attributes other than COOPERATIVE"
    WAIT_FOR_UNCAPTURED_EVENT = "a wait in a capture for an event from outside that capture"


class Update(Flag):
    """Something that a release does in an update. analysis/updates/ has the code for each."""

    PAIRS_FROM_SINKS = auto()
    """It walks backwards and compares edges. Otherwise it walks forwards and only counts them."""
    KEEPS_PART_OF_REFUSAL = auto()
    """It applies each node as it visits it, and undoes nothing when it refuses a later one."""
    KEEPS_ALLOCATIONS = auto()
    """It accepts a changed allocation node, and keeps the old one."""

    COMPARES_CHILDREN = auto()
    """Child graphs follow the same rules as the outer graph. Without this they are not checked."""
    IGNORES_CHILDREN = auto()
    """It accepts any change inside a child graph, and applies none."""
    PREBUILDS_ONLY_WITHOUT_BRANCHES = auto()
    """Any branch turns `prebuilt_kinds` off. Otherwise only one in or around the child does."""

    FIXES_2D_PARAMETERS = auto()
    """A 2D memset keeps its shape, and a 2D or 3D copy all its parameters."""
    CHECKS_KERNEL_ATTRIBUTES = auto()
    NEEDS_PITCHED_MEMSET = auto()
    """It refuses a 2D memset outside memory that was allocated with a pitch."""
    MISREADS_3D_COPY = auto()
    """It reads a node from a 2D or 3D copy as if it were from a 1D one, if the old node was."""
    REFUSES_3D_TO_1D_COPY = auto()
    CRASHES_ON_DRIVER_COPY = auto()
    """It crashes on a node from hipDrvGraphAddMemcpyNode."""

    DROPS_3D_PARAMS_OF_1D_COPY = auto()
    """It accepts a per-node update of a 1D copy with 2D or 3D parameters, and applies nothing."""
    CHECKS_NODE_KIND = auto()
    """It refuses a per-node update that is for another kind of node."""


@dataclass(frozen=True)
class ReleaseRules:
    vendor: Vendor
    number: ReleaseNumber
    lacks: frozenset[Feature]
    node_attributes: frozenset[str] | None
    """The launch attributes that a kernel node can have, or None if it can have all."""
    lacking_constants: frozenset[str]
    """Names in spec/enums.py that only a later release of this vendor has."""
    update: Update
    prebuilt_kinds: frozenset[str] = frozenset()
    """Kinds of node in a child graph whose queue packets are built once, at instantiation.

    An update of the whole graph does not build them again, so they keep their old parameters.
    """

    @property
    def name(self) -> str:
        return release_name(self.vendor, self.number)

    def has_node_attribute(self, name: str) -> bool:
        return self.node_attributes is None or name in self.node_attributes


_ADDED_IN_ROCM_10 = """
    IGNORE CLUSTER_DIMENSION CLUSTER_SCHEDULING_POLICY_PREFERENCE EXT_DYN_DATA_PREFETCH
    CLUSTER_SIZE_MUST_BE_SET REQUIRED_CLUSTER_WIDTH REQUIRED_CLUSTER_HEIGHT REQUIRED_CLUSTER_DEPTH
    NON_PORTABLE_CLUSTER_SIZE_ALLOWED
"""
_CUDA_13_0 = ReleaseRules(
    "cuda",
    (13, 0),
    lacks=frozenset({Feature.WAIT_FOR_UNCAPTURED_EVENT}),
    node_attributes=None,
    lacking_constants=frozenset(),
    update=Update.PAIRS_FROM_SINKS
    | Update.COMPARES_CHILDREN
    | Update.FIXES_2D_PARAMETERS
    | Update.CHECKS_KERNEL_ATTRIBUTES
    | Update.CHECKS_NODE_KIND,
)
_HIP_6_3 = ReleaseRules(
    "hip",
    (6, 3),
    lacks=frozenset(Feature) - {Feature.WAIT_FOR_UNCAPTURED_EVENT},
    node_attributes=frozenset({"ACCESS_POLICY_WINDOW", "COOPERATIVE"}),
    lacking_constants=frozenset(_ADDED_IN_ROCM_10.split()),
    update=Update.KEEPS_PART_OF_REFUSAL
    | Update.KEEPS_ALLOCATIONS
    | Update.NEEDS_PITCHED_MEMSET
    | Update.MISREADS_3D_COPY
    | Update.REFUSES_3D_TO_1D_COPY
    | Update.CRASHES_ON_DRIVER_COPY
    | Update.DROPS_3D_PARAMS_OF_1D_COPY,
    prebuilt_kinds=frozenset({"kernel"}),
)
_HIP_6_4 = replace(
    _HIP_6_3,
    number=(6, 4),
    lacks=_HIP_6_3.lacks - {Feature.MEMORY_OP_NODES},
    update=_HIP_6_3.update | Update.CHECKS_NODE_KIND | Update.PREBUILDS_ONLY_WITHOUT_BRANCHES,
    prebuilt_kinds=frozenset({"kernel", "memset", "memcpy"}),
)
_HIP_7_2 = replace(
    _HIP_6_4,
    number=(7, 2),
    update=_HIP_6_4.update & ~Update.REFUSES_3D_TO_1D_COPY | Update.IGNORES_CHILDREN,
    prebuilt_kinds=frozenset(),
)

MEASURED: dict[Vendor, tuple[ReleaseRules, ...]] = {
    "cuda": (_CUDA_13_0,),
    "hip": (_HIP_6_3, _HIP_6_4, _HIP_7_2),
}
"""Oldest first."""
OLDEST_USABLE_HIP: ReleaseNumber = (6, 0)
"""Earlier releases have other struct layouts, so a replay cannot call them."""


def release_number(vendor: Vendor, version: int) -> ReleaseNumber:
    """From a version as the vendor numbers it: 13000 for CUDA 13.0, 60342134 for HIP 6.3."""
    if vendor == "cuda":
        return version // 1000, version % 1000 // 10
    return version // 10_000_000, version // 100_000 % 100


def release_name(vendor: Vendor, number: ReleaseNumber) -> str:
    return f"{vendor.upper()} {number[0]}.{number[1]}"


def parse_release(text: str | float) -> ReleaseNumber:
    """Reads `7.2`, `7.2.4`, `HIP 7.2` or `rocm-7.2.0`."""
    pattern = r"(?:(?:hip|rocm|cuda)[ _-]?)?v?(\d{1,3})\.(\d{1,3})(?:\.\d+)*"
    if not (match := re.fullmatch(pattern, str(text).strip().lower())):
        raise GraphreelError(f"'{text}' is not a release", "Give two numbers, such as 7.2.")
    return int(match[1]), int(match[2])


def newest_rules(vendor: Vendor) -> ReleaseRules:
    return MEASURED[vendor][-1]


def nearest_rules(vendor: Vendor, version: int) -> ReleaseRules:
    """The rules that judge a runtime of this version, which is 0 if it is unknown.

    A release that was not measured gets those of the nearest one.
    """
    if not version:
        return newest_rules(vendor)
    major, minor = release_number(vendor, version)
    return min(
        MEASURED[vendor],
        key=lambda rules: abs((rules.number[0] - major) * 1000 + rules.number[1] - minor),
    )


def named_rules(vendor: Vendor, release: str | float) -> ReleaseRules:
    """The rules of a release that a user names. It must be a measured one."""
    number = parse_release(release)
    for rules in MEASURED[vendor]:
        if rules.number == number:
            return rules
    raise GraphreelError(
        f"the rules of {release_name(vendor, number)} have not been measured",
        f"Known: {', '.join(rules.name for rules in MEASURED[vendor])}",
    )
