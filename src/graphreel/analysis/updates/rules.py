"""What each runtime refuses, or gets wrong, in the parameters and attributes of paired nodes.

A rule tests whole arrays of pairs, so one update and a million go through the same code.
spec/releases.py says which release follows which rule.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np

from graphreel.analysis.updates.node_pairs import NodePairs
from graphreel.analysis.updates.plans import Handling
from graphreel.analysis.updates.verdict import UpdateResult
from graphreel.format.array_types import Indices, Mask
from graphreel.spec.enums import INSTANTIATE_FLAGS, MEMORY_TYPE, NODE_KIND
from graphreel.spec.releases import Feature, ReleaseRules, Update


@dataclass(frozen=True)
class UpdateRule:
    name: str
    kind: str | None
    """The kind of node that it is about, or None for every kind."""
    result: UpdateResult
    """SUCCESS for a hazard: the runtime goes on, and does the wrong thing."""
    text: str
    test: Callable[[NodePairs], Mask]
    shown: str = ""
    """The fields whose old and new values help the reader."""
    varies: bool = False
    """The runtime misreads its own memory here, so it does not always give `result`."""


_MEMSET_SHAPE = "width height element_size pitch"
_COPY_SHAPE = """width height depth source_pitch destination_pitch source_x source_y source_z
    destination_x destination_y destination_z"""
_MEMORY_TYPES = "source_type destination_type"


def _has_rows(pairs: NodePairs) -> Mask:
    return np.asarray(pairs.old.has_rows | pairs.new.has_rows)


def _memset_size_changed(pairs: NodePairs) -> Mask:
    old, new = (side["width"] * side["element_size"] for side in (pairs.old, pairs.new))
    return np.asarray(pairs.new.has_rows & (pairs.changed("height") | (old != new)))


def _is_device_updatable(pairs: NodePairs) -> Mask:
    name = "DEVICE_UPDATABLE_KERNEL_NODE"
    return np.asarray(pairs.old.attribute(name) | pairs.new.attribute(name) != 0)


def _lacking_attribute_changed(rules: ReleaseRules, pairs: NodePairs) -> Mask:
    changed = np.zeros(len(pairs.kinds), bool)
    for name in {*pairs.old.attributes, *pairs.new.attributes}:
        if not rules.has_node_attribute(name):
            changed |= pairs.attribute_changed(name)
    return changed


def keeps_old_params(rules: ReleaseRules, pairs: NodePairs) -> Mask:
    """Whether the runtime goes on launching each node as it was before the update."""
    kinds = [NODE_KIND[kind] for kind in rules.prebuilt_kinds]
    prebuilt = (pairs.handling == Handling.PREBUILT) & np.isin(pairs.kinds, kinds)
    if len(copies := np.flatnonzero(prebuilt & (pairs.kinds == NODE_KIND["memcpy"]))):
        # Only a copy that one of HIP's own kernels does has a packet.
        old = pairs.old.take(copies)
        on_device = [old[side] == MEMORY_TYPE["DEVICE"] for side in _MEMORY_TYPES.split()]
        prebuilt[copies] = np.where(
            old.is_3d_copy, on_device[0] & on_device[1], ~old.copies_pageable_memory
        )
    return np.asarray(prebuilt | (pairs.handling >= Handling.IGNORED))


def _change_is_dropped(rules: ReleaseRules, pairs: NodePairs) -> Mask:
    dropped: Mask = keeps_old_params(rules, pairs) & (pairs.handling != Handling.RECHECKED)
    if len(kept := np.flatnonzero(dropped)):
        dropped[kept] = pairs.take(kept).differ
    return dropped


_COPY_DIRECTION = UpdateRule(
    "copy-direction",
    "memcpy",
    UpdateResult.PARAMETERS_CHANGED,
    "a copy must keep the direction that it was given",
    lambda p: p.changed(_MEMORY_TYPES),
    _MEMORY_TYPES,
)
_OUTER_COPY_DIRECTION = replace(_COPY_DIRECTION, test=lambda p: p.changed(_MEMORY_TYPES) & ~p.inner)
_FIXED_2D = (
    UpdateRule(
        "fill-shape",
        "memset",
        UpdateResult.PARAMETERS_CHANGED,
        "a 2D memset can change only its address and value",
        lambda p: _has_rows(p) & p.changed(_MEMSET_SHAPE),
        _MEMSET_SHAPE,
    ),
    _COPY_DIRECTION,
    UpdateRule(
        "copy-shape",
        "memcpy",
        UpdateResult.PARAMETERS_CHANGED,
        "a 2D or 3D copy cannot change at all, not even its addresses",
        lambda p: _has_rows(p) & p.changed(f"source destination {_COPY_SHAPE}"),
        _COPY_SHAPE,
    ),
)
_KERNEL_ATTRIBUTES = (
    UpdateRule(
        "cooperative",
        "kernel",
        UpdateResult.ATTRIBUTES_CHANGED,
        "a kernel cannot become cooperative, or stop being cooperative",
        lambda p: p.attribute_changed("COOPERATIVE"),
    ),
    UpdateRule(
        "priority",
        "kernel",
        UpdateResult.ATTRIBUTES_CHANGED,
        "its priority changed, and the graph was instantiated with USE_NODE_PRIORITY",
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
        _is_device_updatable,
    ),
)
_CONDITIONAL_NODES = (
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
)
_DRIVER_COPY = UpdateRule(
    "driver-copy",
    "memcpy",
    UpdateResult.CRASH,
    "HIP crashes when it updates a node from hipDrvGraphAddMemcpyNode",
    lambda p: (p.old.is_driver_copy | p.new.is_driver_copy) & ~p.inner,
)
_COPY_BECAME_1D = UpdateRule(
    "copy-class",
    "memcpy",
    UpdateResult.PARAMETERS_CHANGED,
    "a 2D or 3D copy cannot become a 1D one",
    lambda p: p.old.is_3d_copy & ~p.new.is_3d_copy,
    "height depth",
    varies=True,
)
_UNPITCHED_MEMSET = UpdateRule(
    "fill-rows",
    "memset",
    UpdateResult.PARAMETERS_CHANGED,
    "HIP refuses a 2D memset outside pitched memory, even an unchanged one",
    lambda p: p.new.has_rows & ~p.new.is_pitched,
)
_UNPITCHED_MEMSET_IN_CHILD = UpdateRule(
    "child-fill-rows",
    None,
    UpdateResult.PARAMETERS_CHANGED,
    "HIP refuses a child graph that already has a 2D memset outside pitched memory",
    lambda p: (p.handling == Handling.RECHECKED) & p.old.has_rows & ~p.old.is_pitched,
)
_COPY_BECAME_3D = UpdateRule(
    "misread-copy",
    "memcpy",
    UpdateResult.SUCCESS,
    "HIP misreads a 2D or 3D copy that replaces a 1D one: it can refuse, or crash later",
    lambda p: ~p.old.is_3d_copy & p.new.is_3d_copy,
    varies=True,
)
_ALLOCATION_KEPT = UpdateRule(
    "allocation-kept",
    "alloc",
    UpdateResult.SUCCESS,
    "HIP keeps the old allocation node, with its old address and size",
    lambda p: p.changed("address size"),
    "size",
)
_3D_PARAMS_DROPPED = UpdateRule(
    "copy-kept",
    "memcpy",
    UpdateResult.SUCCESS,
    "HIP keeps the old parameters when a 1D copy node is given 2D or 3D ones",
    lambda p: ~p.old.is_3d_copy & p.new.is_3d_copy & p.differ,
)
_MEMSET_RESIZED = UpdateRule(
    "fill-shape",
    "memset",
    UpdateResult.INVALID_VALUE,
    "a 2D memset cannot change its width or height",
    _memset_size_changed,
    "width height element_size",
)


@cache
def whole_graph_rules(rules: ReleaseRules) -> tuple[UpdateRule, ...]:
    """If a pair of nodes violates several, the first decides the result."""
    lacking_attribute = UpdateRule(
        "lacking-attribute",
        "kernel",
        UpdateResult.UNSUPPORTED,
        f"an attribute changed that the kernel nodes of {rules.name} do not have",
        partial(_lacking_attribute_changed, rules),
    )
    child_kept = UpdateRule(
        "child-kept",
        None,
        UpdateResult.SUCCESS,
        "HIP goes on launching this node of a child graph with its old parameters",
        partial(_change_is_dropped, rules),
    )
    does = rules.update
    choices: list[tuple[bool, tuple[UpdateRule, ...]]] = [
        (rules.node_attributes is not None, (lacking_attribute,)),
        (Update.CRASHES_ON_DRIVER_COPY in does, (_DRIVER_COPY,)),
        (Update.FIXES_2D_PARAMETERS in does, _FIXED_2D),
        (Update.FIXES_2D_PARAMETERS not in does, (_OUTER_COPY_DIRECTION,)),
        (Update.CHECKS_KERNEL_ATTRIBUTES in does, _KERNEL_ATTRIBUTES),
        (Feature.CONDITIONAL_NODES not in rules.lacks, _CONDITIONAL_NODES),
        (Update.REFUSES_3D_TO_1D_COPY in does, (_COPY_BECAME_1D,)),
        (Update.NEEDS_PITCHED_MEMSET in does, (_UNPITCHED_MEMSET, _UNPITCHED_MEMSET_IN_CHILD)),
        (Update.MISREADS_3D_COPY in does, (_COPY_BECAME_3D,)),
        (Update.COMPARES_CHILDREN not in does, (child_kept,)),
        (Update.KEEPS_ALLOCATIONS in does, (_ALLOCATION_KEPT,)),
    ]
    return tuple(rule for applies, some in choices if applies for rule in some)


def per_node_rules(rules: ReleaseRules) -> tuple[UpdateRule, ...]:
    fixed = Update.FIXES_2D_PARAMETERS in rules.update
    chosen = _FIXED_2D if fixed else (_COPY_DIRECTION, _MEMSET_RESIZED)
    refusals = tuple(replace(rule, result=UpdateResult.INVALID_VALUE) for rule in chosen)
    drops = Update.DROPS_3D_PARAMS_OF_1D_COPY in rules.update
    return (*refusals, _3D_PARAMS_DROPPED) if drops else refusals


def violated_rules(
    rules: tuple[UpdateRule, ...], pairs: NodePairs
) -> Iterator[tuple[UpdateRule, Indices]]:
    """Each rule that some pair violates, with those pairs."""
    is_read = pairs.handling < Handling.IGNORED

    @cache
    def of_kind(kind: str | None) -> tuple[Indices, NodePairs | None]:
        if kind is None:
            indices = np.flatnonzero(pairs.handling != Handling.APPLIED)
        else:
            indices = np.flatnonzero(is_read & (pairs.kinds == NODE_KIND[kind]))
        return indices, pairs.take(indices) if len(indices) else None

    for rule in rules:
        indices, some = of_kind(rule.kind)
        if some is not None and (mask := rule.test(some)).any():
            yield rule, indices[mask]
