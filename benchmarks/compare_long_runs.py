"""`compare` of long runs, made by repeating the steps of committed recordings. Needs no GPU.

usage: python benchmarks/compare_long_runs.py [KERNELS [FOLDER]]

The default is as many kernels as 1,000 steps of a 7B model have. FOLDER keeps the traces.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from check_speed import command_cost
from targets import Row, show

from graphreel.analysis.compare.work import DOWNLOAD, UPLOAD, WorkLog
from graphreel.format.fingerprints import BLOB_PREFIX, WHOLE_BYTES, Fingerprints, fingerprint_blobs
from graphreel.format.reader import read_trace
from graphreel.format.writer import write_trace
from graphreel.model.arrays import hash_rows, indices_by_key
from graphreel.model.run import Run
from support.compared_cases import MODES, RECORDED
from support.running import TRACES

KERNELS, MOST_SECONDS = 1_661_000, 10
ATOMICS, FUSED = (RECORDED / f"noisy_cases-healthy_{name}" for name in ("atomics", "fused"))
PAIRS = {
    "a fault in the last steps": (TRACES / "decoder", DOWNLOAD, -7, -5, 1),
    "atomics throughout": (ATOMICS, UPLOAD, -4, -2, 0),
    "padding and fusion throughout": (FUSED, DOWNLOAD, -25, -13, 2),
}
"""The recordings, the copies between which their steps are repeated, and the exit code."""
ROWS = {name: Row(f"`compare` of long runs, {name}", f"{MOST_SECONDS} s") for name in PAIRS}


def _follow(items, calls, rows):
    """The items of each of these rows, with that row's new number. Also which they were."""
    by_row = indices_by_key(np.searchsorted(calls["number"], items["call"]), len(calls)).take(rows)
    followed = items[by_row.items]
    followed["call"] = np.repeat(np.arange(len(rows)), by_row.lengths) + 1
    return followed, by_row.items


def _vary(records, repeats):
    """Each repeat gets values of its own, which change in the same way in both runs."""
    noise = np.where(repeats > 0, hash_rows(repeats), 0)
    records["hash"] ^= noise.astype("<u4")
    is_large = records["size"] > WHOLE_BYTES
    heads = np.ascontiguousarray(records["head"]).view("<u8")
    heads[is_large, 0] ^= noise[is_large] & 0x0007_0007_0007_0007
    heads[is_large, 1] ^= noise[is_large] >> 3 & 0x0007_0007_0007_0007
    records["head"] = heads.view("u1")


def stretched(log, start, stop, times):
    """The trace with the rows from `start` up to `stop` that many times."""
    trace, calls, prints = log.run.trace, log.run.calls, log.fingerprints
    body = np.tile(np.arange(start, stop), times)
    rows = np.concatenate([np.arange(start), body, np.arange(stop, len(calls))])
    repeats = np.pad(np.arange(len(body)) // (stop - start), (start, len(calls) - stop))
    records, kept = _follow(prints.records, calls, rows)
    _vary(records, repeats[records["call"] - 1])
    launches, _ = _follow(prints.launches, calls, rows)
    rests = prints.select(kept).rests
    blobs = {name: trace.blobs[name] for name in trace.blobs if not name.startswith(BLOB_PREFIX)}
    blobs |= fingerprint_blobs(Fingerprints(records, rests, launches, prints.node_calls))
    numbers = np.arange(len(rows)) + 1
    calls = calls.take(rows).replace(number=numbers, start=5000 * numbers)
    return replace(trace, calls=calls, blobs=blobs)


def write_pair(name, kernels, folder):
    stem, kind, first, last, _ = PAIRS[name]
    logs = [WorkLog(Run(read_trace(Path(f"{stem}-{mode}.reel")))) for mode in MODES]
    ends = [np.flatnonzero(log.kind == kind)[[first, last]] for log in logs]
    times = kernels // (ends[0][1] - ends[0][0])
    paths = [Path(folder, f"{stem.name}-{mode}.reel") for mode in MODES]
    for log, works, path in zip(logs, ends, paths, strict=True):
        write_trace(stretched(log, *log.row[works] + 1, times), path, force=True)
    return paths


def rows(kernels=KERNELS, folder=None):
    with tempfile.TemporaryDirectory() as scratch:
        for name, row in ROWS.items():
            paths = write_pair(name, int(kernels), folder or scratch)
            *_, exit_code = PAIRS[name]
            seconds, peak = command_cost("compare", *paths, exit_codes=[exit_code])
            checking = sum(command_cost("check", path)[0] for path in paths)
            ours, peer = f"{seconds:.1f} s, {peak:,} MiB", f"`check` of both: {checking:.1f} s"
            yield row.measured(ours, peer, seconds <= MOST_SECONDS)


if __name__ == "__main__":
    show(rows(*sys.argv[1:]))
