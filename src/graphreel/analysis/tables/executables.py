"""The tables of launches and updates."""

import numpy as np
import pandas as pd

from graphreel.analysis.tables import columns as make
from graphreel.analysis.updates.predict_batch import predict_batch
from graphreel.analysis.updates.verdict import RESULTS
from graphreel.model.arrays import NONE, take_or
from graphreel.model.gpu_times import GpuTimes
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS, VENDORS
from graphreel.spec.enums import UPDATE_RESULT


def launches_table(run: Run) -> pd.DataFrame:
    calls, launches, rows = run.calls, run.launches, run.launches.row
    graphs = take_or(
        run.exec_versions.graph, run.exec_versions.current(launches.executable, rows), 0
    )
    times, gpu_times = run.derived(GpuTimes), np.full(len(rows), NONE)
    gpu_times[times.launch[times.first_entries]] = times.launch_times
    return make.table(
        {
            "call": calls["number"][rows],
            "executable": make.handles(launches.executable),
            "graph": make.handles(graphs),
            "changed_call": make.call_numbers(run, launches.last_change),
            "stream": make.handles(launches.stream),
            "result": make.results(run, rows),
            "thread": calls["thread"][rows].astype(np.int32),
            "start": make.nanoseconds(calls["start"][rows]),
            "duration": make.nanoseconds(calls["duration"][rows]),
            "gpu_time_ns": make.optional(gpu_times, gpu_times != NONE),
            **make.location_columns(run, rows),
        }
    )


def updates_table(run: Run) -> pd.DataFrame:
    calls, rows = run.calls, run.executables.updates
    results, answers = calls["result"][rows], calls["update_result"][rows].astype(np.int64)
    # A call that failed before it judged the graph leaves the verdict at zero.
    judged = calls.mask("update_graph")[rows] & ((results == 0) | (answers != 0))
    return make.table(
        {
            "call": calls["number"][rows],
            "operation": make.categories([op.name for op in OPERATIONS], calls["operation"][rows]),
            **{kind: make.handles(calls[kind][rows]) for kind in ("executable", "graph", "node")},
            "refused": results > 0,
            "result": make.results(run, rows),
            "verdict": make.constants(UPDATE_RESULT, np.where(judged, answers, -1), {-1: ""}),
            **{name: make.handles(calls[name][rows]) for name in ("error_node", "error_from_node")},
            **{
                f"predicted_{vendor}": make.categories(
                    [each.value for each in RESULTS], predict_batch(run, vendor).result
                )
                for vendor in VENDORS
            },
            **make.location_columns(run, rows),
        }
    )
