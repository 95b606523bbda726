"""Lines up the calls of two separate runs, whose handles, addresses and threads differ."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import numpy as np

from graphreel.analysis.diff.alignment_hints import AlignmentHints
from graphreel.analysis.diff.sequences import align
from graphreel.format.array_types import CallRows, Hashes, Indices, Mask
from graphreel.format.records import Frame
from graphreel.model.arrays import hash_rows, indices_by_key
from graphreel.model.guesses import is_library_kernel
from graphreel.model.run import Run
from graphreel.spec import OPERATIONS, Operation
from graphreel.spec.effects import Effect

_BUILDS_GRAPHS = (
    Effect.BEGINS_CAPTURE | Effect.ENDS_CAPTURE | Effect.COPIES_GRAPH | Effect.EDITS_EDGES
) | (Effect.LOADS_GRAPH | Effect.UPDATES_EXECUTABLE)
_NEARBY_THREADS = 64
_MIN_SHARE_OF_COMMON_LINES = 0.8
_IndexPairs = tuple[Indices, Indices]


@dataclass(frozen=True)
class CallMasks:
    """Masks of one run's calls."""

    aligned: Mask
    counted: Mask
    """The calls that are a divergence if the other run lacks them."""
    library: Mask
    """Launches and nodes of kernels that only this vendor's libraries have."""


def _is_own_work(operation: Operation) -> bool:
    """Whether it is a call that a program makes in the same way on both vendors."""
    moves_events = operation.has(Effect.STREAM_EVENTS)
    return operation.has(_BUILDS_GRAPHS) or (bool(operation.verb) and not moves_events)


def call_masks(run: Run, other: Run) -> CallMasks:
    calls, kernels = run.calls, run.trace.definitions.kernels
    timing = calls.mask(Effect.QUERIES)
    set_up = calls.where(lambda op: op.replay == "setup") | calls.mask("set_kernel_attribute")
    if run.vendor == other.vendor:
        aligned = ~timing & (~set_up | calls.where(lambda op: op.allocates == "block"))
        return CallMasks(aligned, aligned & ~set_up, np.zeros(len(calls), bool))
    shared = {kernel.name for kernel in other.trace.definitions.kernels}
    is_framework = bool(run.trace.header.python)
    foreign = [
        each.name not in shared and (is_framework or is_library_kernel(each)) for each in kernels
    ]
    library = np.array(foreign)[calls["kernel"]] & calls.where(lambda op: op.kind == "kernel")
    own = calls.where(_is_own_work) & ~library
    # Libraries also make copies and fills of their own.
    incidental = calls.where(lambda op: op.verb == "run" and op.kind not in ("kernel", "child"))
    counted = own & ~(incidental & (calls["node"] == 0))
    return CallMasks(counted | calls.where(lambda op: op.allocates), counted, library)


def _key_ids(keys: Iterable[Hashable], ids: dict[Hashable, int]) -> Indices:
    return np.array([ids.setdefault(key, len(ids)) for key in keys], np.int64)


def own_frames(run: Run) -> list[Frame | None]:
    """For each stack, the user's innermost frame."""
    frames = run.trace.definitions.frames
    return [
        next((frames[each] for each in stack if frames[each].is_own_line), None)
        for stack in run.trace.definitions.stacks
    ]


def _tokens(runs: tuple[Run, Run], rows: list[CallRows]) -> list[Hashes]:
    ids: dict[Hashable, int] = {}
    locations = [
        _key_ids((frame and frame.place for frame in own_frames(run)), ids)[
            run.calls.at("stack", own)
        ]
        for run, own in zip(runs, rows, strict=True)
    ]
    counts = [np.bincount(each, minlength=len(ids)) for each in locations]
    # Source lines help only if both runs have the same ones: an edit moves them, and a build
    # without -g has none.
    shares = [
        own[other > 0].sum() / own.sum() for own, other in (counts, counts[::-1]) if own.any()
    ]
    use_lines = min(shares, default=0) >= _MIN_SHARE_OF_COMMON_LINES
    tokens = []
    for run, own, lines in zip(runs, rows, locations, strict=True):
        names = _key_ids((each.name for each in run.trace.definitions.kernels), ids)
        calls = run.calls
        captured = (calls.at("node", own) != 0) * len(OPERATIONS)
        tokens.append(
            hash_rows(
                calls["operation"][own] + captured,
                names[calls.at("kernel", own)],
                lines if use_lines else 0,
            )
        )
    return tokens


def _pair_threads(ours: list[Hashes], theirs: list[Hashes]) -> Iterator[tuple[int, int]]:
    """Takes each thread's tokens. Threads that made the same calls pair up first, in order.

    Each other thread gets the one that has most calls in common with it, out of those that
    started at about the same point.
    """
    counts = [[np.unique(each, return_counts=True) for each in side] for side in (ours, theirs)]
    keys = [[(kinds.tobytes(), count.tobytes()) for kinds, count in side] for side in counts]
    waiting = defaultdict[Hashable, deque[int]](deque)
    for other, key in enumerate(keys[1]):
        waiting[key].append(other)
    left = []
    for one, key in enumerate(keys[0]):
        if waiting[key]:
            yield one, waiting[key].popleft()
        else:
            left.append(one)
    right, scored = sorted(chain.from_iterable(waiting.values())), []
    for index, one in enumerate(left):
        middle = index * len(right) // len(left)
        for other in right[max(middle - _NEARBY_THREADS, 0) : middle + _NEARBY_THREADS]:
            (kinds, count), (other_kinds, other_count) = counts[0][one], counts[1][other]
            _, here, there = np.intersect1d(kinds, other_kinds, True, True)
            if common := np.minimum(count[here], other_count[there]).sum():
                share = common / max(len(ours[one]), len(theirs[other]))
                scored.append((-share, abs(one - other), one, other))
    free = set(left), set(right)
    for _, _, one, other in sorted(scored):
        if one in free[0] and other in free[1]:
            free[0].remove(one)
            free[1].remove(other)
            yield one, other


def _by_thread(
    tokens: list[Hashes],
    threads: list[Indices],
    align_part: Callable[[Indices, Indices], _IndexPairs],
) -> _IndexPairs:
    groups = [indices_by_key(each, 1) for each in threads]
    ours, theirs = ([group[n] for n in np.flatnonzero(group.lengths).tolist()] for group in groups)
    pairs = _pair_threads([tokens[0][each] for each in ours], [tokens[1][each] for each in theirs])
    parts = [(np.zeros(0, np.int64), np.zeros(0, np.int64))]
    parts += [align_part(ours[one], theirs[other]) for one, other in pairs]
    left, right = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(left)
    return left[order], right[order]


def align_runs(runs: tuple[Run, Run], sides: tuple[CallMasks, CallMasks]) -> _IndexPairs:
    """The rows that are paired, in the order of the first run."""
    rows = [np.flatnonzero(side.aligned) for side in sides]
    tokens = _tokens(runs, rows)
    threads = [run.calls.at("thread", own) for run, own in zip(runs, rows, strict=True)]

    def align_part(ours: Indices, theirs: Indices) -> _IndexPairs:
        hints = (
            AlignmentHints(*runs, rows[0][ours]),
            AlignmentHints(runs[1], runs[0], rows[1][theirs]),
        )
        here, there = align(tokens[0][ours], tokens[1][theirs], hints=hints)
        return ours[here], theirs[there]

    everything = map(np.arange, map(len, tokens))
    if not any(each.any() for each in threads):
        here, there = align_part(*everything)
    else:
        here, there = _by_thread(tokens, threads, align_part)
        # A thread pool can give the same work to other threads in each run.
        if len(here) < min(map(len, tokens)):
            here, there = max((here, there), align_part(*everything), key=lambda each: len(each[0]))
    return rows[0][here], rows[1][there]
