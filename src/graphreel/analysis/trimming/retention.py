"""Which of a finished test's calls a later finding can rest on.

Forgetting the rest keeps the cost of checking a test from growing with the tests before it.
"""

from collections.abc import Iterable

import numpy as np

from graphreel.analysis.findings import Finding
from graphreel.format.calls import IN_FLIGHT
from graphreel.format.ragged import Array
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, classify, find, mixed
from graphreel.model.marks import Ranges
from graphreel.model.ordering import Ordering
from graphreel.model.run import Run
from graphreel.spec import FAMILIES, Operation

_STATE_FIELDS = "operation", "thread", "context", "module", "kernel", "device", "pool", "stream"
_SETTINGS = {*FAMILIES["Contexts and modules"], *FAMILIES["Memory"]}


def _orders(operation: Operation) -> bool:
    return operation.name.startswith(("synchronize_", "query_", "record_", "wait_"))


def _live(run: Run, reported: Array) -> tuple[Array, Array]:
    """Masks of the executables that can still be launched, and of the graphs behind them."""
    calls, graphs, executables, captures = run.calls, run.graphs, run.executables, run.captures
    dead = np.zeros(len(graphs), bool)
    dead[captures.graph[(captures.end != NEVER) & (captures.result != 0)]] = True
    dead[graphs.root[calls["graph"][reported]]] = True
    usable = (executables.made >= 0) & (executables.destroyed == NEVER)
    usable[calls["executable"][reported]] = False
    usable &= ~dead[graphs.root[executables.graph]]
    needed = (graphs.made >= 0) & (graphs.destroyed == NEVER) & (graphs.parent == 0) & ~dead
    needed[run.loads.graph[usable[run.loads.executable]]] = True
    count = -1
    while count < (count := int(needed.sum())):
        needed[graphs.root[needed]] = True
        needed |= needed[graphs.root]
        needed[graphs.origin[needed]] = True
    needed[0] = False
    return usable, needed


def _launches(run: Run, usable: Array) -> Array:
    """A mask of each executable's last launch, and of the calls that tell when it was done."""
    calls, launches = run.calls, run.launches
    last = launches.timeline.latest(np.flatnonzero(usable), NEVER - 1)
    rows = launches.row[last[last >= 0]]
    kept = np.zeros(len(calls), bool)
    if len(rows):
        done = np.minimum(run.derived(Ordering).finished(rows), len(calls) - 1)
        edges = np.bincount(rows, minlength=len(calls)) - np.bincount(done, minlength=len(calls))
        kept = (np.cumsum(edges) > 0) & calls.where(_orders) & (calls["graph"] == 0)
        kept[rows] = kept[done[calls["graph"][done] == 0]] = True
        kept[launches.row[~usable[launches.executable]]] = False
    return kept


def _memory(run: Run, building: Array) -> Array:
    """The rows of the allocations that live, or that lived when a node was given its pointers."""
    memory, captures, calls = run.derived(Allocations), run.captures, run.calls
    seen = np.searchsorted(building, memory.made) < np.searchsorted(building, memory.freed)
    own = np.flatnonzero(((memory.freed == NEVER) | seen) & ~memory.is_graph)
    # A block is known to be a graph pool's by the capture that made it.
    pooled = memory.capture[own][memory.capture[own] >= 0]
    destroyed = run.graphs.destroyed[captures.graph[pooled]]
    frees = calls.rows("free", "free_async")
    frees = frees[np.isin(calls["address"][frees], memory.address[memory.is_graph])]
    ends = memory.freed[own], captures.begin[pooled], captures.end[pooled], destroyed, frees
    return np.concatenate([memory.made[own], *ends])


def _capture_modes(run: Run, kept: Array) -> Array:
    """The changes of mode that let the kept captures allocate, which a replay needs."""
    rows, captures = run.calls.rows("set_capture_mode"), run.captures
    own = kept[captures.begin]
    begun = np.searchsorted(captures.begin[own], rows)
    return np.compress(begun > np.searchsorted(np.sort(captures.end[own]), rows), rows)


def _handles(run: Run, kept: Array) -> Array:
    """The rows that make and destroy the streams and events that live or are in use."""
    calls, rows = run.calls, []
    for kind in "stream", "event":
        names, ends = calls[kind], calls.rows(f"destroy_{kind}")
        wanted = np.ones(len(run.trace.handles[kind]), bool)
        wanted[names[ends]] = False
        wanted[names[kept]] = True
        own = calls.rows(f"create_{kind}", f"destroy_{kind}")
        rows.append(own[wanted[names[own]]])
    return np.concatenate(rows)


def _settings(run: Run) -> Array:
    """Of the calls that set the process up, the first and the last of each sort."""
    calls = run.calls
    mask = calls.where(lambda op: op in _SETTINGS and not (op.allocates or op.frees or op.verb))
    rows = np.flatnonzero(mask & (calls["result"] == 0))
    fields = *_STATE_FIELDS, "address", "physical"
    keys = mixed(*(calls[name][rows] for name in fields))
    return np.append(rows[classify(keys)[0]], rows[::-1][classify(keys[::-1])[0]])


def rows_to_keep(run: Run, reported: Iterable[Finding]) -> Array:
    """The graphs of the `reported` findings go too: their faults would absorb later ones alike."""
    calls = run.calls
    numbers = np.array([number for finding in reported for number in finding.calls], np.int64)
    usable, needed = _live(run, find(calls["number"], numbers))
    executables = calls["executable"]
    on_graph = needed[calls["graph"]] | needed[run.nodes.graph[calls["node"]]]
    kept = np.where(executables != 0, usable[executables], on_graph)
    kept[run.launches.row] = False
    building = np.flatnonzero(kept & calls.where(lambda op: op.verb))
    kept |= _launches(run, usable) | (calls["result"] == IN_FLIGHT)
    ranges = run.derived(Ranges)
    rows = np.concatenate(
        [_memory(run, building), _settings(run), ranges.begin[ranges.end == NEVER]]
    )
    kept[rows[rows != NEVER]] = True
    kept[_capture_modes(run, kept)] = kept[_handles(run, kept)] = True
    return np.flatnonzero(kept)
