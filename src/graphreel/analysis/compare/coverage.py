"""Whether two runs can be compared at all, and how much of each was."""

from collections.abc import Iterator
from itertools import pairwise
from pathlib import PurePath

import numpy as np

from graphreel.analysis.compare.outputs import PairedOutputs
from graphreel.analysis.compare.results import Coverage
from graphreel.analysis.compare.run_pair import REFERENCE, TRACE, RunPair
from graphreel.analysis.compare.search import SearchResult
from graphreel.analysis.compare.wording import Wording, time_text, work_name
from graphreel.analysis.compare.work import DOWNLOAD, KERNEL, WorkLog
from graphreel.errors import GraphreelError
from graphreel.format.array_types import Indices
from graphreel.format.endings import ending_text
from graphreel.format.fingerprints import BufferFlag, has_fingerprints
from graphreel.format.trace import Trace
from graphreel.model.arrays import NONE, distinct, hash_rows
from graphreel.text import counted, ellipsized, size_text

_SHARED_KERNELS, _SHARED_VALUES = 0.75, 16
_LITTLE_WORK = 0.2
_COMMAND_SHOWN = 80


def _value_notes(trace: Trace) -> list[str]:
    return [note for note in trace.header.notes if note.startswith("--values ")]


def is_in_reverse(reference: Trace, trace: Trace) -> bool:
    """Whether the graph run was named before the eager run."""
    return bool(reference.header.totals.launches and not trace.header.totals.launches)


def check_has_values(log: WorkLog) -> None:
    trace = log.run.trace
    name, ending = trace.path or "the trace", trace.header.ending
    if not has_fingerprints(trace):
        raise GraphreelError(
            f"{name} has no fingerprints of values",
            "Record it with `graphreel record --values`; `trim` and --share remove them.\n"
            "`graphreel diff` compares the calls of traces without them.",
        )
    if not len(log.records):
        reasons = [*_value_notes(trace), f"{ending_text(ending)}, and no GPU work had finished"]
        advice = f"To see what it did, run: graphreel check {name}"
        raise GraphreelError(f"{name} has no fingerprints: {reasons[0]}", advice)


def _program_of(trace: Trace) -> str:
    """Its script or module, or else its executable."""
    words = trace.header.command or [""]
    modules = [word for flag, word in pairwise(words) if flag == "-m" and "python" in words[0]]
    scripts = [word for word in words if word.endswith(".py")]
    return PurePath([*scripts, *modules, *words][0]).name


def check_comparable(runs: RunPair, outputs: PairedOutputs) -> None:
    """Two programs can be versions of one, if they have most kernels or many values in common."""
    traces = [log.run.trace for log in runs.logs]
    one, other = (set(distinct(log.token[log.kind == KERNEL]).tolist()) for log in runs.logs)
    equal = outputs.trace_records[~outputs.differs & (outputs.kind == KERNEL)]
    is_one_program = _program_of(traces[0]) == _program_of(traces[1])
    has_same_kernels = len(one & other) >= _SHARED_KERNELS * len(one | other)
    has_same_values = len(distinct(runs.trace.records["hash"][equal])) >= _SHARED_VALUES
    if len(outputs) and (is_one_program or has_same_kernels or has_same_values):
        return
    commands = [ellipsized(" ".join(trace.header.command), _COMMAND_SHOWN) for trace in traces]
    raise GraphreelError(
        f"the two runs have almost no work in common: `{commands[0]}` and `{commands[1]}`",
        "Compare two runs of one program, on the same inputs.",
    )


def _coverage(name: str, log: WorkLog, compared: Indices) -> Coverage:
    launches = int(np.count_nonzero(distinct(log.launch[compared])))
    return Coverage(name, len(log), len(compared), len(log.run.launches), launches)


def _equal_unpaired(runs: RunPair) -> tuple[Indices, Indices]:
    """Other kernels that wrote the same values between the same pairs, as cuBLAS's often do."""
    pairs, keys, records = runs.pairs, [], []
    sides = (
        (pairs.reference_works, pairs.trace_works),
        (pairs.partner_in_trace, pairs.partner_in_reference),
    )
    for log, paired, partners in zip(runs.logs, *sides, strict=True):
        records.append(np.flatnonzero(partners[log.work_of_record] == NONE))
        gaps = np.searchsorted(paired, log.work_of_record[records[-1]])
        keys.append(hash_rows(gaps, *log.records["head"][records[-1]].view("<u8").T))
    _, here, there = np.intersect1d(keys[0], keys[1], return_indices=True)
    ones, others = records[REFERENCE][here], records[TRACE][there]
    agree = ~runs.ruler.differ(ones, others)
    return runs.reference.work_of_record[ones[agree]], runs.trace.work_of_record[others[agree]]


def coverages(
    words: Wording, outputs: PairedOutputs, result: SearchResult
) -> tuple[Coverage, Coverage]:
    """A pair of which neither side changed memory agrees, and so counts as compared."""
    (reference, trace), pairs = words.runs.logs, words.runs.pairs
    ones, others = pairs.reference_works, pairs.trace_works
    has_output = np.zeros(len(trace), bool)
    has_output[outputs.trace_works] = True
    is_idle = (np.diff(reference.record_offsets)[ones] + np.diff(trace.record_offsets)[others]) == 0
    is_idle &= reference.is_observed[ones] & trace.is_observed[others]
    # The last fingerprints of a process that was killed are lost.
    is_idle &= (ones <= reference.work_of_record[-1]) & (others <= trace.work_of_record[-1])
    is_compared = has_output[others] | is_idle
    equal = _equal_unpaired(words.runs)
    ones, others = np.append(ones[is_compared], equal[0]), np.append(others[is_compared], equal[1])
    has_end = result.end is not None and not result.fault
    is_before_end = others < (outputs.trace_works[result.end] if has_end else len(trace))
    return (
        _coverage(words.names[REFERENCE], reference, distinct(ones[is_before_end])),
        _coverage(words.names[TRACE], trace, distinct(others[is_before_end])),
    )


def problems(
    words: Wording, outputs: PairedOutputs, result: SearchResult, covered: Coverage
) -> Iterator[str]:
    """Reasons why finding no difference does not show that there is none."""
    traces = [log.run.trace for log in words.runs.logs]
    for name, trace, other in zip(words.names, traces, reversed(traces), strict=True):
        ending, path = trace.header.ending, trace.path or "TRACE"
        has_crashed = ending.how in ("signal", "unknown") and not ending.requested
        # A program that finds its own result wrong may exit with 1 both ways.
        has_failed = ending.how == "exit" and ending.code not in (0, other.header.ending.code)
        if has_crashed or (has_failed and not ending.requested):
            yield f"in {name}, {ending_text(ending)}; to see why, run: graphreel check {path}"
        stops = (note for note in _value_notes(trace) if note.startswith("--values stopped"))
        for reason in filter(None, [trace.header.stopped, *stops]):
            yield f"the recording of {name} is incomplete: {reason}"
    if covered.launches and not covered.compared_launches:
        yield f"no launch of {words.names[TRACE]} could be compared"
    # A run that fuses all its kernels is still judged by its results.
    downloads = min(np.count_nonzero(log.kind == DOWNLOAD) for log in words.runs.logs)
    has_results = 2 * np.count_nonzero(outputs.kind == DOWNLOAD) > downloads
    if len(words.runs.pairs) < _LITTLE_WORK * min(map(len, words.runs.logs)) and not has_results:
        yield "little of their work pairs up; check that both run the same steps"
    elif not has_results and not (outputs.kind == KERNEL).any():
        yield "none of their kernels and results pair up; check that both run the same steps"
    if result.end is not None and not result.agrees_after_end:
        yield (
            "rounding then leads them apart, and could hide a later fault; run fewer steps, "
            "feed both the same tokens, or use deterministic kernels"
        )


def _of_run(words: Wording, side: int) -> Iterator[str]:
    log, name = words.runs.logs[side], words.names[side]
    header = log.run.trace.header
    paired = (words.runs.pairs.reference_works, words.runs.pairs.trace_works)[side]
    if header.stopped:
        yield f"the recording of {name} stopped early: {header.stopped}"
    elif header.ending.how != "exit" or header.ending.code:
        yield f"{name} is compared up to its end: {ending_text(header.ending)}"
    yield from (f"in {name}, {note}" for note in _value_notes(log.run.trace))
    if unobserved := len(log.unobserved_launches):
        yield f"{counted(unobserved, 'launch')} of {name} had no fingerprints taken"
    if later := int(np.count_nonzero(log.kind[paired[-1] + 1 :] == KERNEL)):
        yield f"{name} goes on for {counted(later, 'kernel')} after the other run ends"
    is_cut = log.has_flag(BufferFlag.IS_CUT)
    if cut := len(distinct(log.addresses[is_cut])):
        most = size_text(int(log.sizes[is_cut].max()))
        yield f"of {counted(cut, 'large buffer')} in {name}, at most the first {most} were read"


def unchecked_lines(words: Wording, outputs: PairedOutputs, result: SearchResult) -> Iterator[str]:
    reference, trace = words.runs.logs
    if result.end is not None and not result.fault:
        since = time_text(trace, int(outputs.trace_works[result.end]))
        yield f"from a point {since} on, rounding has led the runs too far apart to compare"
    if result.fault and not result.reached_host:
        yield "the difference shows in nothing that both runs download, so their output may agree"
    yield from _of_run(words, REFERENCE)
    yield from _of_run(words, TRACE)
    if len(reference.run.launches) and len(trace.run.launches):
        launches = counted(len(reference.run.launches), "graph launch")
        yield f"{words.names[REFERENCE]} has {launches} too, so a fault that they share is not seen"
    elif not len(trace.run.launches):
        yield f"{words.names[TRACE]} launches no graph"
    if result.skipped:
        yield f"{counted(result.skipped, 'more place')} that differ were not followed back"
    differing = outputs.trace_works[outputs.differs & (outputs.kind == KERNEL)]
    if len(differing) and not result.fault and not result.notes:
        first = f"{work_name(trace, differing[0])} {time_text(trace, differing[0])}"
        yield (
            f"{counted(len(differing), 'buffer')} held other values that reached no result, as "
            f"workspaces and padding do; the first is that of {first}"
        )
