"""One table from those of a job's processes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from graphreel.analysis.jobs.folder import JobProcess
from graphreel.analysis.tables import columns as make


def job_table(parts: Sequence[tuple[JobProcess, pd.DataFrame]]) -> pd.DataFrame:
    members, tables = zip(*parts, strict=True)
    owners = np.repeat(np.arange(len(parts)), list(map(len, tables)))
    ranks = np.array([-1 if each.rank is None else each.rank for each in members])[owners]
    columns: make.Columns = {
        "rank": make.optional(ranks, ranks >= 0, "int32"),
        "trace": make.categories([each.path.name for each in members], owners),
    }
    for name, dtype in tables[0].dtypes.items():
        own = [table[name] for table in tables]
        # Concatenating would turn unequal categories into strings.
        if isinstance(dtype, pd.CategoricalDtype):
            columns[name] = union_categoricals(own, sort_categories=True)
        else:
            columns[name] = pd.concat(own, ignore_index=True)
    return make.table(columns)
