"""Writes events of the Trace Event format, many at a time."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphreel.format.array_types import Array, Indices, Nanoseconds
from graphreel.model.arrays import batch_slices
from graphreel.text import plain


def _digits(numbers: Array) -> Any:
    return pc.cast(pa.array(numbers), pa.large_string())


def _joined(*parts: Any) -> Any:
    texts = (
        pa.scalar(each, pa.large_string()) if isinstance(each, str) else each for each in parts
    )
    return pc.binary_join_element_wise(*texts, pa.scalar("", pa.large_string()))


def _microseconds(nanoseconds: Nanoseconds) -> Any:
    return _joined(
        _digits(nanoseconds // 1000), ".", pc.utf8_lpad(_digits(nanoseconds % 1000), 3, "0")
    )


def _json_member(name: str, values: Array) -> Any:
    """It is left out where it is zero."""
    text = _joined(f',"{name}":', _digits(values)) if values.any() else ""
    return text if values.all() or not values.any() else pc.if_else(values != 0, text, _joined(""))


def event(**members: object) -> bytes:
    return f",\n{json.dumps(members)}".encode()


def track_names(pid: int, name: str, tracks: dict[int, str]) -> Iterator[bytes]:
    yield event(ph="M", pid=pid, name="process_name", args={"name": plain(name)})
    for tid, track in tracks.items():
        yield event(ph="M", pid=pid, tid=tid, name="thread_name", args={"name": track})


def slice_head(pid: int, name: str, facts: dict[str, object]) -> str:
    """A slice's text up to the number of its call. Facts that are empty are left out."""
    args = {key: plain(str(text)) for key, text in facts.items() if text}
    whole = {"ph": "X", "pid": pid, "name": plain(name), "args": {**args, "call": 0}}
    return ",\n" + json.dumps(whole, separators=(",", ":")).removesuffix("0}}")


def slices(
    heads: list[str],
    which: Indices,
    members: dict[str, Array],
    tids: Indices,
    starts: Nanoseconds,
    ends: Nanoseconds,
) -> Iterator[bytes]:
    """A slice for each index into `heads`. `members` has `call` and any other numbers."""
    texts, others = pa.array(heads, pa.large_string()), [name for name in members if name != "call"]
    for part in batch_slices(len(which)) if len(which) else ():
        events = _joined(
            texts.take(which[part]),
            _digits(members["call"][part]),
            *(_json_member(name, members[name][part]) for name in others),
            *('},"tid":', _digits(tids[part]), ',"ts":', _microseconds(starts[part])),
            *(',"dur":', _microseconds(np.maximum(ends[part] - starts[part], 0)), "}"),
        )
        _, offsets, content = events.buffers()
        yield content[: np.frombuffer(offsets, np.int64)[len(events)]]
