"""Typed columns from the model's arrays. What is absent becomes a missing value."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from pandas.arrays import IntegerArray

from graphreel.format.array_types import Array, CallRows, HandleIds, Indices, Mask, Nanoseconds
from graphreel.format.calls import IN_FLIGHT, NOT_REPLAYED
from graphreel.format.records import Frame
from graphreel.model.arrays import NEVER, NONE, distinct, take_or
from graphreel.model.fact_column import FactColumn
from graphreel.model.kernels import short_name
from graphreel.model.nvtx_ranges import NvtxRanges
from graphreel.model.run import Run
from graphreel.spec.enumeration import Enumeration
from graphreel.spec.enums import RESULT

Columns = dict[str, Any]

_NO_ANSWER = {IN_FLIGHT: "IN_FLIGHT", NOT_REPLAYED: "NOT_REPLAYED"}


def table(columns: Mapping[str, Any]) -> pd.DataFrame:
    """Takes the arrays as they are, so none of them may be the model's own."""
    return pd.DataFrame(dict(columns), copy=False)


def optional(values: Array, present: Mask, dtype: str = "int64") -> IntegerArray:
    return IntegerArray(values.astype(dtype), ~present)


def handles(ids: HandleIds) -> IntegerArray:
    return optional(ids, ids != 0, "int32")


def call_numbers(run: Run, rows: CallRows) -> IntegerArray:
    rows = np.where(rows == NEVER, NONE, rows)
    return optional(take_or(run.calls["number"], rows), rows >= 0)


def categories(labels: Sequence[str], indices: Indices) -> pd.Categorical:
    """`labels[indices]`, missing where the index is NONE or the label is empty."""
    used = np.flatnonzero(np.bincount(indices.astype(np.int64, copy=False) + 1)[1:]).tolist()
    names = sorted({labels[index] for index in used} - {""})
    code_of = {name: code for code, name in enumerate(names)}
    codes = np.full(len(labels) + 1, NONE, np.int32)
    codes[used] = [code_of.get(labels[index], NONE) for index in used]
    return pd.Categorical.from_codes(codes[indices], pd.Index(names, dtype=pd.StringDtype()))


def constants(
    enum: Enumeration, codes: Array, special: Mapping[int, str] | None = None
) -> pd.Categorical:
    known = distinct(np.append(codes[codes != 0], codes.dtype.type(0)))
    labels = [(special or {}).get(code, enum.name_of(code)) for code in known.tolist()]
    return categories(labels, np.searchsorted(known, codes))


def results(run: Run, rows: CallRows) -> pd.Categorical:
    return constants(RESULT, run.calls["result"][rows], _NO_ANSWER)


def nanoseconds(values: Nanoseconds) -> Array:
    return values.astype("timedelta64[ns]")


def facts(columns: Mapping[str, FactColumn]) -> Columns:
    return {
        name: categories(column.labels, column.indices)
        if column.numbers is None
        else optional(take_or(column.numbers, column.indices), column.indices != NONE)
        for name, column in columns.items()
    }


def kernel_names(run: Run, rows: CallRows) -> pd.Categorical:
    labels = ["", *map(short_name, run.trace.definitions.kernels[1:])]
    return categories(labels, run.calls["kernel"][rows])


def _sources(run: Run) -> list[Frame]:
    """The frame to show for each stack."""
    calls = run.calls
    examples = np.full(len(run.trace.definitions.stacks), NONE)
    examples[calls["stack"]] = np.arange(len(calls))
    return [(row >= 0 and run.trace.source(row)) or Frame() for row in examples.tolist()]


def location_columns(run: Run, rows: CallRows) -> Columns:
    """Where in the program each call was made."""
    frames, stacks = run.derived(_sources), run.calls["stack"][rows]
    lines = np.array([frame.line for frame in frames], np.int64)[stacks]
    ranges = run.derived(NvtxRanges)
    inside = ranges.at(rows)
    return {
        "file": categories([frame.file or frame.module for frame in frames], stacks),
        "line": optional(lines, lines > 0),
        "function": categories([frame.function for frame in frames], stacks),
        "range": categories(ranges.names, take_or(ranges.name_index, inside)),
        "range_call": call_numbers(run, take_or(ranges.begin, inside)),
    }
