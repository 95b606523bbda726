"""A trace as pandas DataFrames. A table's columns and their types never depend on the trace."""

from collections.abc import Callable

import pandas as pd

from graphreel.analysis.tables.calls import calls_table, ranges_table
from graphreel.analysis.tables.executables import launches_table, updates_table
from graphreel.analysis.tables.graphs import edges_table, nodes_table
from graphreel.analysis.tables.memory import allocations_table
from graphreel.model.run import Run

TABLES: dict[str, Callable[[Run], pd.DataFrame]] = {
    "calls": calls_table,
    "nodes": nodes_table,
    "edges": edges_table,
    "allocations": allocations_table,
    "launches": launches_table,
    "updates": updates_table,
    "ranges": ranges_table,
}
