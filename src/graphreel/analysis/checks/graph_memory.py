"""Misuse of the memory that allocation nodes make and free nodes take away."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis import citing
from graphreel.analysis.checks.registry import check
from graphreel.analysis.failure import consequences
from graphreel.analysis.findings import Evidence, Finding, cite, finding
from graphreel.format.ragged import Array, spans
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NONE, Timeline, distinct, find, mixed, pick
from graphreel.model.graph import Graph
from graphreel.model.labels import node_label, work_label
from graphreel.model.ordering import eager_work
from graphreel.model.pointers import FREED, Pointers, are_doubtful, pointers
from graphreel.model.ranges import Overlaps, capped
from graphreel.model.run import Run
from graphreel.model.uses import uses
from graphreel.spec.enums import INSTANTIATE_FLAGS, NODE_KIND

_MOST_GRAPHS = 256
_MOST_PAIRS = 5_000_000


def _cite_maker(run: Run, allocation: int, remark: str = "") -> Evidence:
    row = run.derived(Allocations).made[allocation]
    node = run.calls["node"][row]
    detail = f"{node_label(run, node)}, {citing.memory_text(run, allocation)}{remark}"
    return cite(run.trace, "allocated", row, detail, node)


def _spread(marks: dict[int, int], order: list[int], sources: list[list[int]]) -> list[int]:
    """For each node, the bits of the marked nodes from which it can be reached."""
    reached = [0] * len(sources)
    for position in order:
        for source in sources[position]:
            reached[position] |= reached[source] | marks.get(source, 0)
    return reached


def _misplaced_users(run: Run, graph: Graph, executable: int) -> Iterator[Finding]:
    """Nodes that use an allocation of their own graph, and are not between its two nodes."""
    allocations, makers = (
        run.derived(Allocations),
        np.flatnonzero(graph.kinds == NODE_KIND["alloc"]),
    )
    owned = find(allocations.made, graph.holders[makers])
    makers, owned = makers[owned >= 0], owned[owned >= 0]
    inner = [
        (np.full(len(each), position), each.holders)
        for position, bodies in graph.bodies.items()
        for body in bodies
        for each in body.walk()
    ]
    positions, holders = map(
        np.concatenate, zip((np.arange(len(graph)), graph.holders), *inner, strict=True)
    )
    found = pointers(run, holders, allocations.coverage(distinct(owned)))
    found = found[~are_doubtful(run, found)]
    frees = found[found.place == FREED]
    freers = dict(zip(frees.allocation.tolist(), positions[frees.owner].tolist(), strict=True))
    found = found[found.place != FREED]

    bits = [1 << place for place in range(len(owned))]
    after = _spread(
        dict(zip(makers.tolist(), bits, strict=True)), graph.order, graph.dependency_lists
    )
    dependents = [graph.dependents[position].tolist() for position in range(len(graph))]
    marks = {
        freers[each]: bit for each, bit in zip(owned.tolist(), bits, strict=True) if each in freers
    }
    before, never_freed = _spread(marks, graph.order[::-1], dependents), ~sum(marks.values())
    # One address can serve several allocations of a graph in turn.
    candidates = [0] * len(found)
    spots = 0 * owned, allocations.address[owned], allocations.end[owned]
    pairs = Overlaps((0 * found.row, found.address, found.address + 1), spots).pairs(_MOST_PAIRS)
    for index, place in zip(*(each.tolist() for each in pairs), strict=True):
        candidates[index] |= bits[place]
    for index, position in enumerate(positions[found.owner].tolist()):
        made = candidates[index] & after[position]
        if candidates[index] and not made & (before[position] | never_freed):
            allocation = int(owned[(made or candidates[index]).bit_length() - 1])
            freer = freers.get(allocation) if made else None
            yield _misplaced(run, graph, executable, found[np.array([index])], allocation, freer)


def _misplaced(
    run: Run, graph: Graph, executable: int, use: Pointers, allocation: int, freer: int | None
) -> Finding:
    row, name = int(use.row[0]), run.label("graph", graph.name)
    node = int(run.calls["node"][row])
    user = f"{node_label(run, node, row)}, {citing.place_text(run, use, 0)}"
    evidence = [cite(run.trace, "used", row, user, node), _cite_maker(run, allocation)]
    message = f"a node of {name} uses memory without depending on the node that allocates it"
    advice = "add an edge from the allocation node to this one"
    if freer is not None:
        free_node = int(graph.nodes[freer])
        detail = (
            f"{node_label(run, free_node)}, which does not depend on node {run.nodes.index[node]}"
        )
        evidence.insert(0, cite(run.trace, "freed", graph.holders[freer], detail, free_node))
        message = f"{name} can free memory before a node that uses it has run"
        advice = "make the free depend on every user: in a capture, join their streams first"
    explains = consequences(run, np.array([executable]), np.array([0]), np.array([len(run.calls)]))
    return finding("graph-memory", message, evidence, advice, explains=explains)


def _within_graphs(run: Run) -> Iterator[Finding]:
    contents, loads = run.contents, run.loads
    names = distinct(contents.executable[run.nodes.kind[contents.node] == NODE_KIND["alloc"]])
    made = run.executables.made[names]
    shapes = loads.versions.shape[loads.version[loads.first[names]]]
    seen = set()
    for group, _ in zip(
        citing.repeats(made, citing.sites(run, made), shapes), range(_MOST_GRAPHS), strict=False
    ):
        name = int(names[group[0]])
        for found in _misplaced_users(run, run.executable(name, int(made[group[0]])), name):
            if (place := (found.message, found.source)) not in seen:
                seen.add(place)
                yield found


class _Lives:
    """When launches and calls made and freed each allocation node's memory."""

    def __init__(self, run: Run) -> None:
        self._run, calls = run, run.calls
        allocations, contents = run.derived(Allocations), run.contents
        memory = allocations.coverage(allocations.is_graph)
        entries = np.flatnonzero(run.nodes.kind[contents.node] == NODE_KIND["alloc"])
        made = find(allocations.made, contents.holder[entries])
        entries, made = entries[made >= 0], made[made >= 0]
        used = uses(run, memory)
        used = used[allocations.is_graph[used.pointers.allocation]]
        # What a graph does with its own memory is a matter of its edges.
        makers = distinct(mixed(contents.executable[entries], made))
        is_own = find(makers, mixed(used.executable, used.pointers.allocation)) >= 0
        own_frees = used[is_own & (used.pointers.place == FREED)]
        freed = distinct(mixed(own_frees.executable, own_frees.pointers.allocation))
        stays = find(freed, mixed(contents.executable[entries], made)) < 0

        self.launch, places = self._launches(entries)
        self.made, self.stays = made[places], stays[places]
        rows, places = self._launches(used.entry[~is_own])
        eager = pointers(run, run.derived(eager_work), memory)
        eager = eager[allocations.is_graph[eager.allocation]]
        self.touch = used.pointers[np.flatnonzero(~is_own)[places]] + eager
        self.touched = np.append(rows, eager.row)
        """The launch or the call of each touch."""
        frees = np.flatnonzero(self.touch.place == FREED)
        plain = calls.rows("free")
        plain = plain[calls["result"][plain] == 0]
        plain_owners = allocations.segment_at(calls["address"][plain].astype(np.int64), plain)
        worked = calls["result"][self.launch] <= 0
        self._rows = np.concatenate([self.launch[worked], self.touched[frees], plain])
        owners = np.concatenate([self.made[worked], self.touch.allocation[frees], plain_owners])
        self._is_live = np.append(self.stays[worked], np.zeros(len(frees) + len(plain), bool))
        self._events = Timeline(owners, self._rows)

    def _launches(self, entries: Array) -> tuple[Array, Array]:
        contents, timeline = self._run.contents, self._run.launches.timeline
        first, counts = timeline.ranges(
            contents.executable[entries], contents.start[entries], contents.stop[entries]
        )
        counts = capped(counts, _MOST_PAIRS)
        rows = self._run.launches.row[timeline.order[spans(first, counts)]]
        return rows, np.repeat(np.arange(len(entries)), counts)

    def before(self, allocations: Array, rows: Array) -> tuple[Array, Array]:
        """Whether each allocation was live just before each row, and the call that made it so."""
        events = self._events.latest(allocations, rows - 1)
        return pick(self._is_live, events, False), pick(self._rows, events)


def _relaunches(run: Run, lives: _Lives) -> Iterator[Finding]:
    flags = run.executables.flags[run.calls["executable"][lives.launch]]
    is_live, earlier = lives.before(lives.made, lives.launch)
    again = np.flatnonzero(is_live & (flags & INSTANTIATE_FLAGS["AUTO_FREE_ON_LAUNCH"] == 0))
    rows = lives.launch[again]
    for group in citing.repeats(rows, citing.sites(run, rows)):
        index, row = again[group[0]], int(rows[group[0]])
        evidence = [
            cite(run.trace, "launched", row, citing.outcome(run, row)),
            _cite_maker(run, int(lives.made[index]), ", which nothing frees"),
            cite(run.trace, "live since", earlier[index], "the launch before"),
        ]
        yield finding(
            "graph-memory",
            f"{citing.launched_text(run, row)} was launched again with its memory still allocated",
            evidence,
            "free it in the graph or between launches, or instantiate with AutoFreeOnLaunch",
            count=len(distinct(rows[group])),
            explains=[run.calls["number"][row]],
        )


def _dead_touches(run: Run, lives: _Lives) -> Iterator[Finding]:
    is_live, earlier = lives.before(lives.touch.allocation, lives.touched)
    dead = np.flatnonzero(~is_live)
    dead = dead[~are_doubtful(run, lives.touch[dead])]
    rows = lives.touched[dead]
    for group in citing.repeats(rows, citing.sites(run, rows)):
        index, row = dead[group[:1]], int(rows[group[0]])
        touch, freed = lives.touch[index], int(earlier[index[0]])
        how = f"{work_label(run.trace, int(touch.row[0]))}, {citing.place_text(run, touch, 0)}"
        names = run.calls["executable"][[row]]
        evidence = [
            cite(
                run.trace,
                "used",
                row,
                f"{citing.launched_text(run, row)}: {how}" if names[0] else how,
            ),
            *(
                [cite(run.trace, "freed", freed, citing.function_name(run, freed))]
                if freed != NONE
                else []
            ),
            _cite_maker(run, int(touch.allocation[0])),
        ]
        verb = "freed" if touch.place[0] == FREED else "used"
        when = "before its graph was launched" if freed == NONE else "after it was freed"
        yield finding(
            "graph-memory",
            f"an allocation node's memory is {verb} {when}",
            evidence,
            "the memory exists only from a launch of the allocating graph until its free",
            count=len(distinct(rows[group])),
            explains=[
                run.calls["number"][row],
                *consequences(run, names, np.array([row]), np.array([row + 1])),
            ],
        )


@check("graph-memory")
def graph_memory(run: Run) -> Iterator[Finding]:
    if run.derived(Allocations).is_graph.any():
        lives = _Lives(run)
        yield from _relaunches(run, lives)
        yield from _dead_touches(run, lives)
        yield from _within_graphs(run)
