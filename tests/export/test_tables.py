import csv
import stat

import duckdb
import pandas as pd
import pytest

from graphreel.analysis.jobs.folder import read_job
from graphreel.analysis.tables import TABLES
from graphreel.errors import GraphreelError
from graphreel.format.writer import write_trace
from graphreel.model.run import Run
from graphreel.report.export import tables
from support.jobs import rank_program, write_job
from support.replaying import sample
from support.running import TRACES, graphreel


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_duckdb_reads_and_joins_the_tables(export, kind):
    run = Run(sample("update-cases"))
    folder = export(TRACES / "update-cases.reel", "out", "--to", kind)
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    for name, build in TABLES.items():
        read = duckdb.sql(f"from '{folder / name}.{kind}'")
        assert (read.columns, len(read)) == ([*build(run).columns], len(build(run)))
    joined = f"""select count(*) from '{folder}/updates.{kind}'
        join '{folder}/calls.{kind}' using (call) where failed"""
    assert duckdb.sql(joined).fetchall() == [(run.trace.header.totals.refused_updates,)]


def test_one_table_is_one_file_that_keeps_its_types(export):
    read = pd.read_parquet(export(TRACES / "gpt2-decode.reel", "launches.parquet"))
    expected = TABLES["launches"](Run(sample("gpt2-decode")))
    pd.testing.assert_frame_equal(read, expected, check_categorical=False)


def test_no_cell_is_a_formula_or_more_than_a_line(export, hostile):
    for path in export(hostile, "out", "--to", "csv").iterdir():
        text = path.read_text()
        rows = list(csv.DictReader(text.splitlines()))
        assert len(rows) == text.count("\n") - 1
        assert not [cell for row in rows for cell in row.values() if cell[:1] in [*"=+-@\t"]]
        if path.stem == "nodes":
            assert {"'=1+1", "'@SUM", "line\\nbreak\\r"} <= {row["file"] for row in rows}


def test_a_job_is_partitioned_by_rank_and_a_bad_rank_is_reported(tmp_path):
    many = tuple(f"kernel{number}" for number in range(200))
    job = write_job(tmp_path / "job", 5, {1: {"steps": many}})
    next(job.glob("*rank2.reel")).write_bytes(b"damaged")
    next(job.glob("*rank3.reel")).unlink()
    helper = rank_program(0)
    helper.header.environment = {}
    write_trace(helper.build(), job / "helper.reel")
    done = graphreel("export", "job", "--to", "parquet", cwd=tmp_path)
    assert done.returncode == 2 and "rank2" in done.stderr and "3" in done.stderr
    nodes = tmp_path / "job-parquet" / "nodes"
    counts = f"select rank, count(*) from '{nodes}/*/*.parquet' group by all order by all"
    assert duckdb.sql(counts).fetchall() == [(0, 3), (1, 200), (4, 3), (None, 3)]
    assert len(pd.read_parquet(nodes, partitioning=None)) == 209


def test_force_replaces_only_the_tables_that_are_written(export):
    folder = export(TRACES / "stale-pointer.reel", "out", "--to", "csv", "--table", "nodes,edges")
    (folder / "notes.txt").write_text("mine")
    before = {each.name: each.read_text() for each in folder.iterdir()}
    again = "export", TRACES / "gpt2-decode.reel", "-o", folder, "--to", "csv", "--table", "nodes"
    assert "nodes.csv exists" in graphreel(*again).stderr
    assert graphreel(*again, "--force").returncode == 0
    after = {each.name: each.read_text() for each in folder.iterdir()}
    assert after.pop("nodes.csv") != before.pop("nodes.csv")
    assert after == before


def test_a_smaller_job_leaves_no_rank_of_the_earlier_one(tmp_path):
    for ranks, names in (3, ["nodes", "edges"]), (2, ["nodes"]):
        job = read_job(write_job(tmp_path / f"job{ranks}", ranks))
        tables.write_job_tables(job, names, tmp_path / "out", "csv", force=True)
    ranks = {name: len(list((tmp_path / "out" / name).iterdir())) for name in ("nodes", "edges")}
    assert ranks == {"nodes": 2, "edges": 3}


def test_a_failed_export_leaves_nothing(tmp_path, monkeypatch):
    def fail(run):
        raise OSError(28, "No space left on device")

    monkeypatch.setitem(TABLES, "edges", fail)
    with pytest.raises(GraphreelError, match="No space"):
        tables.write_tables(Run(sample("stale-pointer")), [*TABLES], tmp_path / "out", "csv")
    assert not list(tmp_path.iterdir())
