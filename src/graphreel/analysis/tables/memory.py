"""The table of allocations."""

import numpy as np
import pandas as pd

from graphreel.analysis.tables import columns as make
from graphreel.model.allocations import MEMORY_KINDS, Allocations
from graphreel.model.arrays import NONE
from graphreel.model.facts import Facts
from graphreel.model.run import Run


def allocations_table(run: Run) -> pd.DataFrame:
    calls, memory = run.calls, run.derived(Allocations)
    segments = np.where(
        memory.segment != np.arange(len(memory)), memory.allocated[memory.segment], NONE
    )
    return make.table(
        {
            "call": calls["number"][memory.allocated],
            "kind": make.categories(MEMORY_KINDS, memory.kind),
            "address": memory.address.astype(np.uint64),
            "size": memory.size.copy(),
            "on_host": memory.on_host.copy(),
            "device": make.optional(calls["device"][memory.allocated], ~memory.on_host, "int32"),
            "freed_call": make.call_numbers(run, memory.freed),
            "segment_call": make.call_numbers(run, segments),
            **make.location_columns(run, memory.allocated),
            **make.facts(run.derived(Facts).of_allocations(np.arange(len(memory)))),
        }
    )
