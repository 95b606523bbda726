"""The cases of tests/tables/compare_cases.tsv: how to record them, and what `compare` must say."""

import json
import os
from dataclasses import replace
from pathlib import Path

import numpy as np

import graphreel as library
from graphreel.analysis.compare.element_types import ElementTypes
from graphreel.analysis.compare.work import UPLOAD, WorkLog
from graphreel.format.fingerprints import fingerprint_blobs
from graphreel.format.header import read_header
from graphreel.model.dtypes import DTYPES
from graphreel.model.run import Run
from graphreel.report.compare import result_lines
from support.running import TESTS, WORKLOADS, graphreel, table
from support.workloads import command_of

CASES = table("compare_cases.tsv")
COMMITTED = [row for row in CASES if row["committed"]]
RECORDED = TESTS / "recorded" / "compare"
MODES = "eager", "graph"


def name_of(row):
    return f"{Path(row['program']).stem}-{row['case']}"


def paths_of(row, folder):
    return [folder / f"{name_of(row)}-{mode}.reel" for mode in MODES]


def record_cases(rows, folder, built, parallel=None, timeout=600):
    """Both ways, into `paths_of` each row. It needs a GPU."""
    runs = [
        {
            "name": path.stem,
            "eager": mode == "eager",
            "command": [*map(str, command_of(row["program"], built)), row["case"]],
        }
        for row in rows
        for mode, path in zip(MODES, paths_of(row, folder), strict=True)
    ]
    plan = folder / "plan.json"
    plan.write_text(json.dumps({"parallel": parallel or os.cpu_count(), "runs": runs}))
    command = "python3", WORKLOADS / "forked.py", plan
    graphreel("record", "--values", "-o", f"{folder}/traces/", "--", *command, timeout=timeout)
    for path in (folder / "traces").glob("*.reel"):
        if (named := folder / f"{read_header(path).pid}.pid").exists():
            path.rename(folder / f"{named.read_text()}.reel")


def check_case(row, folder):
    result = library.compare(*paths_of(row, folder))
    report = "\n".join(result_lines(result))
    if row["outcome"] == "agrees":
        # Whether rounding tips a token is chance, in the cases that the table says round.
        has_drifted = row["cause"] and result.problem.startswith("rounding then leads them apart")
        assert result.outcome in ("same", "rounding") or has_drifted, report
        assert all(each.severity == "note" for each in result.findings), report
        assert result.trace.compared_launches, report
    else:
        assert result.outcome == row["outcome"], report
    assert not row["cause"] or result.cause == row["cause"], report
    for name in "launch", "module":
        assert not row[name] or str(getattr(result.findings[0], name)) == row[name], report
    assert row["says"] in report, report


def _scaled(bits, dtype, factor):
    """Floats of 4 bytes, or bfloats, as their bits."""
    shift = 32 - 8 * dtype.size
    with np.errstate(all="ignore"):
        values = (bits.astype("<u4") << shift).view("<f4") * np.float32(factor)
    return (values.view("<u4") >> shift).astype(bits.dtype)


def scaled_from(trace, first_work, factor):
    """As if a kernel had gone wrong for good: every float from there on is off by the factor."""
    log = WorkLog(Run(trace))
    types, records = ElementTypes(log), log.records
    for record in range(log.record_offsets[first_work], len(records)):
        dtype, entry = types.of(record).dtype, records[record]
        if dtype.name in ("f32", "bf16") and log.kind[log.work_of_record[record]] != UPLOAD:
            head = entry["head"].view(f"<u{dtype.size}")
            head[:] = _scaled(head, dtype, factor)
            for name in "projections", "norms":
                entry[name] = _scaled(entry[name], DTYPES["bf16"], factor)
            entry["hash"] ^= 1
            entry["segment_hashes"] ^= 1
    return replace(trace, blobs=fingerprint_blobs(log.fingerprints))
