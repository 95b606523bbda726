"""What each runtime refuses, or mishandles, in the parameters and attributes of paired nodes.

A rule tests whole arrays of pairs, so one update and a million go through the same code.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from graphreel.analysis.updates.node_pairs import NodePairs, NodeParams
from graphreel.analysis.updates.verdict import UpdateResult
from graphreel.format.array_types import Array
from graphreel.spec import Vendor
from graphreel.spec.enums import INSTANTIATE_FLAGS, NODE_KIND

HIP_NODE_ATTRIBUTES = ("ACCESS_POLICY_WINDOW", "COOPERATIVE")
"""The only attributes that HIP lets a kernel node have."""


@dataclass(frozen=True)
class UpdateRule:
    name: str
    kind: str
    result: UpdateResult
    """SUCCESS for a hazard: the runtime goes on, and does the wrong thing."""
    text: str
    test: Callable[[NodePairs], Array]
    shown: str = ""
    """The fields whose old and new values help the reader."""


_FILL_SHAPE = "width height element_size pitch"
_COPY_SHAPE = """width height depth source_pitch destination_pitch source_x source_y source_z
    destination_x destination_y destination_z"""
_TYPES = "source_type destination_type"
_KEEP_DIRECTION = "a copy must keep the direction that it was given"
_PARAMETERS, _ATTRIBUTES = UpdateResult.PARAMETERS_CHANGED, UpdateResult.ATTRIBUTES_CHANGED
_INVALID = UpdateResult.INVALID_VALUE


def _has_rows(pairs: NodePairs) -> Array:
    return np.asarray(pairs.old.has_rows | pairs.new.has_rows)


def _lacking_attribute_changed(pairs: NodePairs) -> Array:
    names = {*pairs.old.attributes, *pairs.new.attributes}.difference(HIP_NODE_ATTRIBUTES)
    changed = [np.zeros(len(pairs.kinds), bool), *map(pairs.attribute_changed, names)]
    return np.asarray(np.logical_or.reduce(changed))


def _is_driver_style(side: NodeParams) -> Array:
    return side.made_by(lambda name: name.startswith("hipDrvGraph"))


_CUDA_RULES_OF_MEMORY = (
    UpdateRule(
        "fill-shape",
        "memset",
        _PARAMETERS,
        "a 2D memset can change only its address and value",
        lambda p: _has_rows(p) & p.changed(_FILL_SHAPE),
        _FILL_SHAPE,
    ),
    UpdateRule(
        "copy-direction",
        "memcpy",
        _PARAMETERS,
        _KEEP_DIRECTION,
        lambda p: p.changed(_TYPES),
        _TYPES,
    ),
    UpdateRule(
        "copy-shape",
        "memcpy",
        _PARAMETERS,
        "a 2D or 3D copy cannot change at all, not even its addresses",
        lambda p: _has_rows(p) & p.changed(f"source destination {_COPY_SHAPE}"),
        _COPY_SHAPE,
    ),
)
_HIP_DIRECTION = UpdateRule(
    "copy-direction",
    "memcpy",
    _PARAMETERS,
    _KEEP_DIRECTION,
    lambda p: p.changed(_TYPES) & ~p.inner,
    _TYPES,
)

GRAPH_RULES: dict[Vendor, tuple[UpdateRule, ...]] = {
    "cuda": (
        *_CUDA_RULES_OF_MEMORY,
        UpdateRule(
            "cooperative",
            "kernel",
            _ATTRIBUTES,
            "a kernel cannot become cooperative, or stop being so",
            lambda p: p.attribute_changed("COOPERATIVE"),
        ),
        UpdateRule(
            "priority",
            "kernel",
            _ATTRIBUTES,
            "its priority changed, and the executable was instantiated with USE_NODE_PRIORITY",
            lambda p: (
                p.attribute_changed("PRIORITY")
                & (p.flags & INSTANTIATE_FLAGS["USE_NODE_PRIORITY"] != 0)
            ),
        ),
        UpdateRule(
            "device-updatable",
            "kernel",
            UpdateResult.NOT_SUPPORTED,
            "a graph with a device-updatable kernel node cannot be updated as a whole",
            lambda p: (
                (
                    p.old.attribute("DEVICE_UPDATABLE_KERNEL_NODE")
                    | p.new.attribute("DEVICE_UPDATABLE_KERNEL_NODE")
                )
                != 0
            ),
        ),
        UpdateRule(
            "condition",
            "conditional",
            UpdateResult.NOT_SUPPORTED,
            "a conditional node cannot change its type or its number of bodies",
            lambda p: p.changed("condition_type count"),
            "condition_type count",
        ),
        UpdateRule(
            "condition-handle",
            "conditional",
            UpdateResult.NOT_SUPPORTED,
            "both graphs must create their condition handles in the same order",
            lambda p: p.old.condition_numbers != p.new.condition_numbers,
        ),
    ),
    "hip": (
        UpdateRule(
            "lacking-attribute",
            "kernel",
            UpdateResult.UNSUPPORTED,
            "an attribute changed that HIP's kernel nodes do not have",
            _lacking_attribute_changed,
        ),
        UpdateRule(
            "driver-copy",
            "memcpy",
            UpdateResult.CRASH,
            "HIP crashes on updating a node from hipDrvGraphAddMemcpyNode",
            lambda p: (_is_driver_style(p.old) | _is_driver_style(p.new)) & ~p.inner,
        ),
        _HIP_DIRECTION,
        UpdateRule(
            "copy-class",
            "memcpy",
            _PARAMETERS,
            "a 2D or 3D copy cannot become a 1D one",
            lambda p: p.old.is_hip_volume & ~p.new.is_hip_volume,
            "height depth",
        ),
        UpdateRule(
            "fill-rows",
            "memset",
            _PARAMETERS,
            "HIP refuses a 2D memset outside pitched memory, even an unchanged one",
            lambda p: p.new.has_rows & ~p.new.is_pitched,
        ),
        UpdateRule(
            "misread-copy",
            "memcpy",
            UpdateResult.SUCCESS,
            "HIP misreads a 2D or 3D copy in place of a 1D one: it can refuse, or crash later",
            lambda p: ~p.old.is_hip_volume & p.new.is_hip_volume,
        ),
        UpdateRule(
            "child-kept",
            "kernel",
            UpdateResult.SUCCESS,
            "HIP goes on launching a child graph's kernel with its old parameters",
            lambda p: p.frozen & p.differ,
        ),
        UpdateRule(
            "allocation-kept",
            "alloc",
            UpdateResult.SUCCESS,
            "HIP keeps the old allocation node, with its old address and size",
            lambda p: p.changed("address size"),
            "size",
        ),
    ),
}

NODE_RULES: dict[Vendor, tuple[UpdateRule, ...]] = {
    "cuda": tuple(replace(rule, result=_INVALID) for rule in _CUDA_RULES_OF_MEMORY),
    "hip": (
        replace(_HIP_DIRECTION, result=_INVALID),
        UpdateRule(
            "fill-shape",
            "memset",
            _INVALID,
            "a 2D memset cannot change its width or height",
            lambda p: (
                p.new.has_rows
                & (
                    p.changed("height")
                    | (
                        p.old["width"] * p.old["element_size"]
                        != p.new["width"] * p.new["element_size"]
                    )
                )
            ),
            "width height element_size",
        ),
    ),
}


def violated_rules(
    rules: tuple[UpdateRule, ...], pairs: NodePairs
) -> Iterator[tuple[UpdateRule, Array]]:
    """Each rule that some pair breaks, with those pairs."""
    of_kind: dict[str, tuple[Array, NodePairs | None]] = {}
    for rule in rules:
        if rule.kind not in of_kind:
            places = np.flatnonzero(pairs.kinds == NODE_KIND[rule.kind])
            of_kind[rule.kind] = places, pairs.take(places) if len(places) else None
        places, own = of_kind[rule.kind]
        if own is not None and (mask := rule.test(own)).any():
            yield rule, places[mask]
