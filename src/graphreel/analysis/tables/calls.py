"""The tables of calls and of marked ranges."""

import numpy as np
import pandas as pd

from graphreel.analysis.tables import columns as make
from graphreel.format.totals import has_failed
from graphreel.model.arrays import NEVER, NONE, take_or
from graphreel.model.facts import Facts
from graphreel.model.nvtx_ranges import NvtxRanges
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS


def calls_table(run: Run) -> pd.DataFrame:
    calls, rows = run.calls, np.arange(len(run.calls))
    handles = "stream", "event", "graph", "node", "executable"
    return make.table(
        {
            "call": calls["number"].copy(),
            "operation": make.categories([each.name for each in OPERATIONS], calls["operation"]),
            "symbol": make.categories(run.trace.definitions.symbols, calls["symbol"]),
            "result": make.results(run, rows),
            "failed": has_failed(calls["result"]),
            "thread": calls["thread"].astype(np.int32),
            "start": make.nanoseconds(calls["start"]),
            "duration": make.nanoseconds(calls["duration"]),
            **{kind: make.handles(calls[kind]) for kind in handles},
            "kernel": make.kernel_names(run, rows),
            **{
                name: make.optional(calls[name], calls[name] != 0, "uint64")
                for name in ("address", "size")
            },
            **make.location_columns(run, rows),
            **make.facts(run.derived(Facts).of_calls(rows)),
        }
    )


def ranges_table(run: Run) -> pd.DataFrame:
    calls, ranges = run.calls, run.derived(NvtxRanges)
    ends = np.where(ranges.end == NEVER, NONE, ranges.end)
    starts = calls["start"][ranges.begin]
    durations = make.nanoseconds(take_or(calls["start"], ends) - starts)
    durations[ends < 0] = np.timedelta64("NaT", "ns")
    return make.table(
        {
            "call": calls["number"][ranges.begin],
            "name": make.categories(ranges.names, ranges.name_index),
            "end_call": make.call_numbers(run, ends),
            "parent_call": make.call_numbers(run, take_or(ranges.begin, ranges.parent)),
            "thread": make.optional(ranges.thread, ranges.is_pushed, "int32"),
            "start": make.nanoseconds(starts),
            "duration": durations,
        }
    )
