"""Turns raw handles into ids.

A runtime reuses the address of a destroyed object, so a raw handle means whichever object was
last created with that value. Creating takes effect when a call returns, and using when it enters.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphreel.format.array_types import HandleIds, Mask, Nanoseconds, Words


@dataclass(frozen=True)
class HandleUses:
    """The handles in one field. None of them is 0."""

    raw: Words
    time: Nanoseconds
    creates: Mask


def assign_handle_ids(fields: Sequence[HandleUses]) -> tuple[list[HandleIds], Words]:
    """The ids for each field, and the raw value of each id.

    Ids count up in order of creation. Those of objects that no call created come after.
    """
    created = np.concatenate([each.raw[each.creates] for each in fields])
    times = np.concatenate([each.time[each.creates] for each in fields])
    by_time = np.argsort(times, kind="stable")
    created, times = created[by_time], times[by_time]
    values, value_index = np.unique(created, return_inverse=True)
    stride = len(created) + 1
    # Sorted, these put the objects that shared a raw value side by side, oldest first.
    keys = np.sort(np.concatenate([[-1], value_index * stride + np.arange(1, stride)]))
    values = np.append(values, np.uint64(0))

    ids = []
    for each in fields:
        index = np.searchsorted(values[:-1], each.raw)
        created_by_then = np.searchsorted(times, each.time, "right")
        key = keys[np.searchsorted(keys, index * stride + created_by_then, "right") - 1]
        is_created = (values[index] == each.raw) & (key >= index * stride)
        ids.append(np.where(is_created, key - index * stride, 0))

    without_id = [each.raw[found == 0] for each, found in zip(fields, ids, strict=True)]
    foreign = np.unique(np.concatenate(without_id))
    for found, raw in zip(ids, without_id, strict=True):
        found[found == 0] = stride + np.searchsorted(foreign, raw)
    return ids, np.concatenate([np.zeros(1, "<u8"), created, foreign])
