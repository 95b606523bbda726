"""Graphs, executables, pools and graph allocations that pile up from one line."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import memory_text
from graphreel.analysis.faults.alloc_node_lifetimes import AllocNodeLifetimes
from graphreel.analysis.faults.data_flow import are_downloads
from graphreel.analysis.faults.piles import (
    FEWEST,
    abandoned_piles,
    largest_class,
    last_rows,
    shape_hashes,
    work_hashes,
)
from graphreel.analysis.findings import Evidence, Finding, cite, finding
from graphreel.format.array_types import CallRows, GraphIds, Indices
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, NONE, distinct, next_in, take_or
from graphreel.model.nodes import first_rows, successful_rows
from graphreel.model.pointers import FREED
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec.effects import Effect
from graphreel.text import counted, size_text

_FEWEST_GRAPHS = 32
"""A graph that is not instantiated takes only a little host memory."""
_FEWEST_WITH_OTHER_ARGUMENTS = 100
"""More than a model has layers, since a server captures each layer's piece in one shape."""


def _finding(
    run: Run, rows: CallRows, message: str, first: str, advice: str, *more: Evidence
) -> Finding:
    evidence = [
        cite(run.trace, "first", rows[0], first),
        cite(run.trace, "last", rows[-1]),
        *more,
    ]
    return finding("graph-leak", message, evidence, advice, "warning")


def _pool_bytes(run: Run, graphs: GraphIds, row: int) -> int:
    """The memory that the captures of these graphs took from the driver, and still had at a row."""
    allocations = run.derived(Allocations)
    is_own = np.isin(take_or(run.captures.graph, allocations.capture, 0), graphs)
    is_own &= allocations.is_graph_pool & (allocations.freed > row)
    return int(allocations.size[is_own].sum())


def _repeated(run: Run, graphs: GraphIds, rows: CallRows) -> Indices:
    """Those that a fixed set does not explain, whether for batch sizes or for layers."""
    shapes = shape_hashes(run, graphs)
    if len(alike := largest_class(shapes)) < FEWEST:
        return alike[:0]
    work = run.derived(eager_work)
    # A warm-up reads no results.
    is_read = next_in(work[are_downloads(run, work)], rows) < np.append(rows[1:], NEVER)
    if np.count_nonzero(is_read[alike]) >= _FEWEST_WITH_OTHER_ARGUMENTS:
        return alike
    classes = np.unique(shapes, return_inverse=True)[1]
    common = np.flatnonzero(np.bincount(classes)[classes] >= FEWEST)
    copies = common[largest_class(work_hashes(run, graphs[common]))]
    return copies if len(copies) >= FEWEST else copies[:0]


def _executables(run: Run) -> Iterator[Finding]:
    executables, launches = run.executables, run.launches
    used = last_rows(launches.executable, launches.row, len(executables))
    for pile in abandoned_piles(run, executables.instantiated, executables.destroyed, used):
        pile = pile[_repeated(run, executables.graph[pile], executables.instantiated[pile])]
        if not len(pile):
            continue
        rows, graphs = executables.instantiated[pile], executables.graph[pile]
        most = int(np.bincount(launches.executable, minlength=len(executables))[pile].max())
        times = {0: "never launched", 1: "each launched once"}.get(
            most, "each unused after the next"
        )
        held = f", with {size_text(size)}" if (size := _pool_bytes(run, graphs, rows[-1])) else ""
        yield _finding(
            run,
            rows,
            f"{len(pile):,} executables of one shape pile up from this line{held}: "
            f"{times}, and none destroyed",
            f"{counted(run.nodes.of_graph.lengths[graphs[0]], 'node')} in each",
            "launch or update one executable again, or destroy the old ones; "
            "if they are in a cache, its key changes when the graph does not",
            *([cite(run.trace, "launched", used[pile[0]])] if used[pile[0]] >= 0 else []),
        )


def _graphs(run: Run) -> Iterator[Finding]:
    """Graphs that served one update or one short-lived executable, and were not destroyed."""
    graphs, executables = run.graphs, run.executables
    rows = run.calls.rows(Effect.LOADS_GRAPH)
    used = last_rows(run.calls.at("graph", rows), rows, len(graphs))
    np.maximum.at(used, executables.graph, executables.destroyed)
    created = np.where((used >= 0) & (graphs.parent_node == 0), graphs.created, NONE)
    # An executable often lives until the next one replaces it.
    for pile in abandoned_piles(run, created, graphs.destroyed, used, grace=2):
        is_many = len(pile) >= _FEWEST_WITH_OTHER_ARGUMENTS
        if is_many or len(largest_class(shape_hashes(run, pile))) >= _FEWEST_GRAPHS:
            yield _finding(
                run,
                created[pile],
                f"{len(pile):,} graphs pile up from this line: each was used once, "
                "and none destroyed",
                f"{counted(run.nodes.of_graph.lengths[pile].sum(), 'node')} in all of them",
                "destroy a graph once it is instantiated, or has served its update",
                cite(run.trace, "last used", used[pile[0]], "the first of them"),
            )


def _memory_pools(run: Run) -> Iterator[Finding]:
    calls, count = run.calls, len(run.trace.handles["pool"])
    created, destroyed = (
        first_rows(calls.at("pool", rows), rows, count, missing)
        for rows, missing in (
            (successful_rows(calls, "create_pool"), NONE),
            (successful_rows(calls, "destroy_pool"), NEVER),
        )
    )
    allocations = run.derived(Allocations)
    pools = calls.at("pool", allocations.allocated)
    used = last_rows(pools, allocations.allocated, count)
    np.maximum.at(used, pools, allocations.freed)
    for pile in abandoned_piles(run, np.where(used >= 0, created, NONE), destroyed, used):
        size = size_text(allocations.size[np.isin(pools, pile)].sum())
        yield _finding(
            run,
            created[pile],
            f"{len(pile):,} memory pools pile up from this line, and none was destroyed",
            f"{size} were allocated from all of them",
            "use one pool again, or destroy each pool after its last use",
        )


def _graph_pools(run: Run) -> Iterator[Finding]:
    """A framework's pool outlives its graphs for as long as one of its blocks does."""
    allocations, executables = run.derived(Allocations), run.executables
    outputs = np.flatnonzero(allocations.is_captured & allocations.in_graph_pool)
    outputs = outputs[~allocations.is_temporary[outputs]]
    gone = np.full(len(run.graphs), NONE)
    np.maximum.at(gone, executables.graph, executables.destroyed)
    gone = gone[run.captures.graph[allocations.capture[outputs]]]
    # A pool is in use until the last of its graphs goes.
    used = np.full(len(allocations), NONE)
    np.maximum.at(used, allocations.segment[outputs], gone)
    own = outputs[allocations.capture[allocations.segment[outputs]] == allocations.capture[outputs]]
    own = own[np.argsort(-allocations.freed[own], kind="stable")]
    own = np.sort(own[np.unique(allocations.segment[own], return_index=True)[1]])
    segments = allocations.segment[own]
    created, freed = allocations.allocated[own], allocations.freed[own]
    for pile in abandoned_piles(run, created, freed, used[segments], grace=2):
        size = size_text(allocations.size[segments[pile]].sum())
        yield _finding(
            run,
            created[pile],
            f"the pools of {len(pile):,} destroyed graphs pile up, with {size}: "
            "a tensor from this line keeps each alive",
            memory_text(run, int(own[pile[0]])),
            "keep a clone of the output and not the output itself, or capture into one shared pool",
        )


def _graph_allocations(run: Run) -> Iterator[Finding]:
    allocations = run.derived(Allocations)
    if not allocations.is_from_alloc_node.any():
        return
    lifetimes, count = run.derived(AllocNodeLifetimes), len(allocations)
    is_use = lifetimes.touch.arg_offset != FREED
    launched = last_rows(lifetimes.allocation, lifetimes.launch, count)
    touched = last_rows(lifetimes.touch.allocation[is_use], lifetimes.touched[is_use], count)
    is_live, last_event = lifetimes.before(np.arange(count), np.full(count, len(run.calls)))
    created = np.where(launched >= 0, allocations.allocated, NONE)
    freed = np.where(is_live, NEVER, last_event)
    # Memory that is freed in the end was kept on purpose.
    for pile in abandoned_piles(run, created, freed, np.maximum(launched, touched)):
        if len(pile := pile[is_live[pile]]) < FEWEST:
            continue
        sizes = allocations.size[pile]
        each = f" of {size_text(sizes[0])}" if len(distinct(sizes)) == 1 else ""
        yield _finding(
            run,
            created[pile],
            f"{len(pile):,} allocations{each} from this line were never freed, "
            f"{size_text(sizes.sum())} in all",
            "an allocation node, whose memory outlives its graph",
            "free the memory in the graph or after the launch; destroying the graph does not",
            cite(run.trace, "launched", launched[pile[0]], "which allocated the first"),
        )


@check("graph-leak")
def leaks(run: Run) -> Iterator[Finding]:
    if len(run.launches):
        for find in _executables, _graphs, _memory_pools, _graph_pools, _graph_allocations:
            yield from find(run)
