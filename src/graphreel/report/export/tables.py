"""The tables as Parquet or CSV."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, BinaryIO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from graphreel.analysis.jobs.folder import (
    Job,
    JobProblem,
    JobProcess,
    Progress,
    each_process,
    early_stop_problem,
)
from graphreel.analysis.tables import TABLES
from graphreel.errors import GraphreelError
from graphreel.files import output_file
from graphreel.format.reader import read_trace
from graphreel.model.run import Run
from graphreel.report.export.table_folder import output_folder
from graphreel.text import plain

TableFormat = Literal["parquet", "csv"]

_TEXT = pa.dictionary(pa.int32(), pa.string())
# How Hive, Spark, DuckDB and Arrow name the partition of a missing value.
_NO_RANK = "__HIVE_DEFAULT_PARTITION__"
_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")


def table_names(wanted: Sequence[str]) -> list[str]:
    names = [name.strip().lower() for text in wanted for name in text.split(",")]
    for name in names:
        if name not in TABLES:
            raise GraphreelError(f"there is no table '{name}'", f"The tables: {', '.join(TABLES)}.")
    return [*dict.fromkeys(names or TABLES)]


def _is_text(column: Any) -> bool:
    return bool(
        pa.types.is_dictionary(column.type) or column.type in (pa.string(), pa.large_string())
    )


def _arrow_table(run: Run, name: str) -> Any:
    """pandas sizes a category's codes to fit, and a reader needs one schema for all the ranks."""
    table = pa.Table.from_pandas(TABLES[name](run), preserve_index=False)
    columns = [
        pc.dictionary_encode(each).cast(_TEXT) if _is_text(each) else each for each in table.columns
    ]
    return pa.table(columns, table.column_names, metadata=table.schema.metadata)


def _inert(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, even a quoted one."""
    return ("'" if _FORMULA.match(plain(text)) else "") + plain(text)


def _for_csv(column: Any) -> Any:
    if not _is_text(column):
        return column
    column = column.combine_chunks()
    return pa.array(map(_inert, column.dictionary.to_pylist()), pa.string()).take(column.indices)


def write_table(table: Any, file: BinaryIO, kind: TableFormat) -> None:
    if kind == "parquet":
        pyarrow.parquet.write_table(table, file, compression="zstd")
    else:
        pyarrow.csv.write_csv(pa.table([*map(_for_csv, table.columns)], table.column_names), file)


def write_one_table(run: Run, name: str, file: BinaryIO, kind: TableFormat) -> None:
    write_table(_arrow_table(run, name), file, kind)


def write_tables(
    run: Run, names: list[str], path: Path, kind: TableFormat, force: bool = False
) -> None:
    """`path/calls.parquet`, and so on."""
    with output_folder(path, names, kind, force) as folder:
        for name in names:
            with output_file(folder / f"{name}.{kind}") as file:
                write_one_table(run, name, file, kind)


def write_job_tables(
    job: Job,
    names: list[str],
    path: Path,
    kind: TableFormat,
    force: bool = False,
    progress: Progress | None = None,
) -> list[JobProblem]:
    """`path/calls/rank=3/part-3.parquet`, and so on. Returns what is missing or damaged."""
    problems = list(job.problems)

    def build(member: JobProcess) -> dict[str, Any]:
        run = Run(read_trace(member.path))
        if run.trace.header.stopped and not member.header.stopped:
            problems.append(
                early_stop_problem(
                    JobProcess(member.path, run.trace.header, member.rank, member.label)
                )
            )
        return {name: _arrow_table(run, name) for name in names}

    with output_folder(path, names, kind, force) as folder:
        for index, (member, tables) in enumerate(
            each_process(job.members, build, problems, progress)
        ):
            for name, table in tables.items():
                partition = (
                    folder / name / f"rank={_NO_RANK if member.rank is None else member.rank}"
                )
                partition.mkdir(parents=True, exist_ok=True)
                # Several processes can have one rank, or none.
                traces = pa.DictionaryArray.from_arrays(
                    np.zeros(len(table), np.int32), [plain(member.path.name)]
                )
                with output_file(partition / f"part-{index}.{kind}") as file:
                    write_table(table.append_column("trace", traces), file, kind)
    return problems
