"""Lines up the calls of two separate runs, whose handles, addresses and threads differ."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass

import numpy as np

from graphreel.analysis.diff.alignment_hints import AlignmentHints
from graphreel.analysis.diff.sequences import align
from graphreel.format.array_types import Array
from graphreel.format.records import Frame
from graphreel.model.arrays import hash_rows, indices_by_key
from graphreel.model.kernels import is_library_kernel
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS, Operation

_STRUCTURAL = ("begin_capture", "begin_capture_to_graph", "end_capture", "instantiate")
_CHANGING = ("update_graph", "enable_node", "clone_graph", "add_edges", "remove_edges")
_MOST_THREADS = 64
_SHARED_LINES = 0.8
_Paired = tuple[Array, Array]


@dataclass(frozen=True)
class CallMasks:
    """Masks of one run's calls."""

    aligned: Array
    counted: Array
    """Those whose absence from the other run is a divergence."""
    library: Array
    """Launches and nodes of kernels that only this vendor's libraries have."""


def _is_own_work(operation: Operation) -> bool:
    """What a program does itself, in the same way on both vendors."""
    moves_events = operation.kind in ("record_event", "wait_event") and operation.verb == "run"
    return operation.name in _STRUCTURAL + _CHANGING or (bool(operation.verb) and not moves_events)


def call_masks(run: Run, other: Run) -> CallMasks:
    calls, kernels = run.calls, run.trace.definitions.kernels
    timing = calls.mask("query_stream", "query_event")
    set_up = calls.where(lambda op: op.replay == "setup") | calls.mask("set_kernel_attribute")
    if run.vendor == other.vendor:
        aligned = ~timing & (~set_up | calls.mask("allocate_block"))
        return CallMasks(aligned, aligned & ~set_up, np.zeros(len(calls), bool))
    shared = {kernel.name for kernel in other.trace.definitions.kernels}
    is_framework = bool(run.trace.header.python)
    foreign = [
        each.name not in shared and (is_framework or is_library_kernel(each)) for each in kernels
    ]
    library = np.array(foreign)[calls["kernel"]] & calls.where(lambda op: op.kind == "kernel")
    own = calls.where(_is_own_work) & ~library
    # Libraries also copy, fill and allocate on their own account.
    incidental = calls.where(lambda op: op.verb == "run" and op.kind not in ("kernel", "child"))
    counted = own & ~(incidental & (calls["node"] == 0))
    return CallMasks(counted | calls.where(lambda op: op.allocates), counted, library)


def _numbered(keys: Iterable[Hashable], numbers: dict[Hashable, int]) -> Array:
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys], np.int64)


def own_frames(run: Run) -> list[Frame | None]:
    """For each stack, the user's innermost frame."""
    frames = run.trace.definitions.frames
    return [
        next((frames[each] for each in stack if frames[each].is_own_line), None)
        for stack in run.trace.definitions.stacks
    ]


def _tokens(runs: tuple[Run, Run], rows: list[Array]) -> list[Array]:
    numbers: dict[Hashable, int] = {}
    places = [
        _numbered((frame and frame.place for frame in own_frames(run)), numbers)[
            run.calls.at("stack", own)
        ]
        for run, own in zip(runs, rows, strict=True)
    ]
    counts = [np.bincount(each, minlength=len(numbers)) for each in places]
    # An edit moves lines, and a build without -g has none.
    shares = [
        own[other > 0].sum() / own.sum() for own, other in (counts, counts[::-1]) if own.any()
    ]
    use_lines = min(shares, default=0) >= _SHARED_LINES
    tokens = []
    for run, own, lines in zip(runs, rows, places, strict=True):
        names = _numbered((each.name for each in run.trace.definitions.kernels), numbers)
        calls = run.calls
        captured = (calls.at("node", own) != 0) * len(OPERATIONS)
        tokens.append(
            hash_rows(
                calls["operation"][own] + captured,
                names[calls.at("kernel", own)],
                lines * use_lines,
            )
        )
    return tokens


def _by_thread(
    tokens: list[Array], threads: list[Array], align_places: Callable[[Array, Array], _Paired]
) -> _Paired:
    """Pairs threads by how many kinds of call they share, then aligns each pair."""
    groups = [indices_by_key(each, 1) for each in threads]
    places = [[group[n] for n in np.flatnonzero(group.lengths).tolist()] for group in groups]
    scored = []
    if max(map(len, places)) <= _MOST_THREADS:
        counts = [
            [np.unique(own[n], return_counts=True) for n in some]
            for own, some in zip(tokens, places, strict=True)
        ]
        for one, (kinds, numbers) in enumerate(counts[0]):
            for other, (other_kinds, other_numbers) in enumerate(counts[1]):
                _, here, there = np.intersect1d(kinds, other_kinds, True, True)
                common = np.minimum(numbers[here], other_numbers[there]).sum()
                share = common / max(numbers.sum(), other_numbers.sum())
                scored.append((-share, abs(one - other), one, other))
    else:
        scored = [(-1, 0, each, each) for each in range(min(map(len, places)))]
    left, right = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    free = [set(range(len(each))) for each in places]
    for share, _, one, other in sorted(scored):
        if share and one in free[0] and other in free[1]:
            free[0].remove(one)
            free[1].remove(other)
            here, there = align_places(places[0][one], places[1][other])
            left.append(here)
            right.append(there)
    order = np.argsort(np.concatenate(left))
    return np.concatenate(left)[order], np.concatenate(right)[order]


def align_runs(runs: tuple[Run, Run], sides: tuple[CallMasks, CallMasks]) -> _Paired:
    """The rows that are paired. Those of the first run rise."""
    rows = [np.flatnonzero(side.aligned) for side in sides]
    tokens = _tokens(runs, rows)
    threads = [run.calls.at("thread", own) for run, own in zip(runs, rows, strict=True)]

    def align_places(ours: Array, theirs: Array) -> _Paired:
        hints = (
            AlignmentHints(*runs, rows[0][ours]),
            AlignmentHints(runs[1], runs[0], rows[1][theirs]),
        )
        here, there = align(tokens[0][ours], tokens[1][theirs], hints=hints)
        return ours[here], theirs[there]

    everything = map(np.arange, map(len, tokens))
    if not any(each.any() for each in threads):
        here, there = align_places(*everything)
    else:
        here, there = _by_thread(tokens, threads, align_places)
        # A pool hands the same work to other threads in each run.
        if len(here) < min(map(len, tokens)):
            here, there = max(
                (here, there), align_places(*everything), key=lambda each: len(each[0])
            )
    return rows[0][here], rows[1][there]
