"""Whether a program retried or fell back after a graph call failed, judged by its later calls."""

import numpy as np

from graphreel.format.array_types import CallRows, GraphIds, Hashes, Mask
from graphreel.model.arrays import (
    NEVER,
    distinct,
    find_sorted,
    hash_rows,
    index_within,
    list_sums,
    next_rows,
    take_or,
)
from graphreel.model.nodes import successful_rows
from graphreel.model.run import Run
from graphreel.model.stream_order import eager_work
from graphreel.spec import Operation
from graphreel.spec.effects import Effect
from graphreel.spec.enums import RESULT


def _builds(operation: Operation) -> bool:
    return operation.verb in ("add", "set") or operation.has(Effect.EDITS_EDGES)


def _needs_executable(operation: Operation) -> bool:
    return "executable" in operation.inputs.split()


def _graphs(run: Run, rows: CallRows) -> GraphIds:
    """The outermost graph that each call works on."""
    named, of_node = run.calls.at("graph", rows), run.nodes.graph[run.calls.at("node", rows)]
    graphs: GraphIds = run.graphs.root[np.where(named, named, of_node)]
    return graphs


def _purposes(run: Run, rows: CallRows) -> Hashes:
    """A hash of what each call is for, which a second try leaves as it was."""
    calls = run.calls
    is_set = calls.where(lambda op: op.verb == "set")[rows]
    parts = [
        calls.at("kernel", rows),
        calls.at("destination", rows),
        np.where(is_set, calls.at("node", rows), 0),
    ]
    for name in ("arguments", "dependents"):
        lists = calls.lists_at(name, rows)
        parts.append(list_sums(hash_rows(lists.items, index_within(lists.lengths)), lists.offsets))
    return hash_rows(*parts)


def were_retried(run: Run, rows: CallRows) -> Mask:
    """Whether the next such call to succeed, on that graph or stream, had the same purpose."""
    calls = run.calls
    is_alike = np.isin(calls["operation"], distinct(calls["operation"][rows]))
    later = np.flatnonzero(is_alike & (calls["result"] == 0))

    def keys(rows: CallRows) -> Hashes:
        graphs = np.where(calls.where(_builds)[rows], _graphs(run, rows), 0)
        return hash_rows(calls["operation"][rows], calls.at("stream", rows), graphs)

    known = distinct(their_keys := keys(later))
    tries = next_rows(find_sorted(known, their_keys), later, find_sorted(known, keys(rows)), rows)
    same = _purposes(run, np.where(tries < NEVER, tries, rows)) == _purposes(run, rows)
    mask: Mask = (tries < NEVER) & same
    return mask


def null_exec_uses(run: Run) -> CallRows:
    """The calls that need an executable, and were given none that exists."""
    rows = np.flatnonzero(run.calls.where(lambda op: _needs_executable(op) and not op.destroys))
    return np.compress(run.executables.instantiated[run.calls.at("executable", rows)] < 0, rows)


def _cannot_be_handled(run: Run, rows: CallRows) -> Mask:
    """Calls on what does not exist, and instantiations whose result was used all the same."""
    calls = run.calls
    needs_executable = calls.where(_needs_executable)[rows]
    is_gone = needs_executable & ~run.executables.exist(calls.at("executable", rows), rows)
    attempts, nulls = (
        np.append(each, NEVER) for each in (calls.rows("instantiate"), null_exec_uses(run))
    )
    next_attempts = attempts[np.searchsorted(attempts, rows, "right")]
    is_used = calls.mask("instantiate")[rows] & (
        nulls[np.searchsorted(nulls, rows)] < next_attempts
    )
    mask: Mask = is_gone | is_used | (run.graphs.destroyed[_graphs(run, rows)] < rows)
    return mask


def _leave_graph_incomplete(run: Run, rows: CallRows) -> Mask:
    """Whether the call was to build a part of a graph, which was then used without that part."""
    calls, graphs = run.calls, _graphs(run, rows)
    uses = successful_rows(calls, Effect.LOADS_GRAPH | Effect.COPIES_GRAPH)
    sources = calls.at("source_graph", uses)
    used_graphs = np.where(sources, sources, calls.at("graph", uses))
    is_used = (graphs != 0) & (next_rows(used_graphs, uses, graphs, rows) < NEVER)
    mask: Mask = calls.where(_builds)[rows] & is_used
    return mask


def were_handled(run: Run, rows: CallRows) -> Mask:
    calls, exec_ids = run.calls, run.calls.at("executable", rows)
    work = run.derived(eager_work)
    work = work[(calls.at("kernel", work) != 0) | (calls.at("executable", work) != 0)]
    went_on, retried = rows < work.max(initial=-1), were_retried(run, rows)
    # A library that asks for a feature and hears no has its answer.
    is_probe = (calls["result"][rows] == RESULT["NOT_SUPPORTED"]) | calls.mask(Effect.OPTIONAL)[
        rows
    ]
    did_without = went_on & (is_probe | ~_leave_graph_incomplete(run, rows))
    handled = retried | (
        did_without & ~calls.mask(Effect.BEGINS_CAPTURE | Effect.ENDS_CAPTURE)[rows]
    )

    # A failed launch is handled by launching it again at once, or by instantiating again.
    following = calls.at(
        "executable", take_or(work, np.where(went_on, np.searchsorted(work, rows), -1), 0)
    )
    relaunched = went_on & (
        (following == exec_ids) | (run.executables.instantiated[following] > rows)
    )
    handled = np.where(calls.mask("launch_graph")[rows], relaunched, handled)

    # Destroying what was never made is how many programs tidy up.
    is_null = (exec_ids == 0) & (calls.at("graph", rows) == 0)
    is_tidying = calls.where(lambda op: op.destroys in ("executable", "graph"))[rows] & is_null
    mask: Mask = is_tidying | (handled & ~_cannot_be_handled(run, rows))
    return mask
