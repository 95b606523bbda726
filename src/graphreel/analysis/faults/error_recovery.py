"""Whether a program made up for a graph call that failed, as far as its later calls show."""

import numpy as np

from graphreel.format.array_types import Array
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
from graphreel.spec.enums import RESULT

# A graph does the same without these.
_OPTIONAL = "set_node_attribute", "upload_graph", "trim_graph_memory"


def _builds(operation: Operation) -> bool:
    return operation.verb in ("add", "set") or "edges" in operation.name


def _graphs(run: Run, rows: Array) -> Array:
    """The outermost graph that each call works on."""
    named, of_node = run.calls.at("graph", rows), run.nodes.graph[run.calls.at("node", rows)]
    graphs: Array = run.graphs.root[np.where(named, named, of_node)]
    return graphs


def _purposes(run: Run, rows: Array) -> Array:
    """A hash of what each call is for, which a second try leaves as it was."""
    calls = run.calls
    is_set = calls.where(lambda op: op.verb == "set")[rows]
    parts = [
        calls.at("kernel", rows),
        calls.at("destination", rows),
        calls.at("node", rows) * is_set,
    ]
    for name in ("arguments", "dependents"):
        lists = calls.lists_at(name, rows)
        parts.append(list_sums(hash_rows(lists.items, index_within(lists.lengths)), lists.offsets))
    return hash_rows(*parts)


def were_retried(run: Run, rows: Array) -> Array:
    """Whether the next such call to succeed, on that graph or stream, had the same purpose."""
    calls = run.calls
    is_alike = np.isin(calls["operation"], distinct(calls["operation"][rows]))
    later = np.flatnonzero(is_alike & (calls["result"] == 0))

    def keys(rows: Array) -> Array:
        graphs = _graphs(run, rows) * calls.where(_builds)[rows]
        return hash_rows(calls["operation"][rows], calls.at("stream", rows), graphs)

    names = distinct(their_keys := keys(later))
    tries = next_rows(find_sorted(names, their_keys), later, find_sorted(names, keys(rows)), rows)
    same = _purposes(run, np.where(tries < NEVER, tries, rows)) == _purposes(run, rows)
    mask: Array = (tries < NEVER) & same
    return mask


def null_exec_uses(run: Run) -> Array:
    """The calls that need an executable, and were given none that exists."""
    rows = run.calls.rows("launch_graph", "upload_graph", "update_graph")
    return np.compress(run.executables.instantiated[run.calls.at("executable", rows)] < 0, rows)


def _cannot_be_handled(run: Run, rows: Array) -> Array:
    """Calls on what does not exist, and instantiations whose result was used all the same."""
    calls = run.calls
    needs_executable = calls.where(lambda op: "executable" in op.inputs.split())[rows]
    is_gone = needs_executable & ~run.executables.exist(calls.at("executable", rows), rows)
    attempts, nulls = (
        np.append(each, NEVER) for each in (calls.rows("instantiate"), null_exec_uses(run))
    )
    next_attempts = attempts[np.searchsorted(attempts, rows, "right")]
    is_used = calls.mask("instantiate")[rows] & (
        nulls[np.searchsorted(nulls, rows)] < next_attempts
    )
    mask: Array = is_gone | is_used | (run.graphs.destroyed[_graphs(run, rows)] < rows)
    return mask


def _leave_a_hole(run: Run, rows: Array) -> Array:
    """Whether the call was to build a part of a graph, which was then used without that part."""
    calls, graphs = run.calls, _graphs(run, rows)
    offers = successful_rows(calls, "instantiate", "update_graph", "clone_graph", "add_child_node")
    sources = calls.at("source_graph", offers)
    offered = np.where(sources, sources, calls.at("graph", offers))
    is_used = (graphs != 0) & (next_rows(offered, offers, graphs, rows) < NEVER)
    mask: Array = calls.where(_builds)[rows] & is_used
    return mask


def were_handled(run: Run, rows: Array) -> Array:
    calls, names = run.calls, run.calls.at("executable", rows)
    work = run.derived(eager_work)
    work = work[(calls.at("kernel", work) != 0) | (calls.at("executable", work) != 0)]
    went_on, retried = rows < work.max(initial=-1), were_retried(run, rows)
    # A library that asks for a feature and hears no has learnt what it wanted to.
    is_probe = (calls["result"][rows] == RESULT["NOT_SUPPORTED"]) | calls.mask(*_OPTIONAL)[rows]
    did_without = went_on & (is_probe | ~_leave_a_hole(run, rows))
    handled = retried | (did_without & ~calls.mask("begin_capture", "end_capture")[rows])

    # A failed launch is made up for by launching it again at once, or by making it anew.
    following = calls.at(
        "executable", take_or(work, np.where(went_on, np.searchsorted(work, rows), -1), 0)
    )
    relaunched = went_on & ((following == names) | (run.executables.instantiated[following] > rows))
    handled = np.where(calls.mask("launch_graph")[rows], relaunched, handled)

    # Destroying what was never made is how many programs tidy up.
    is_null = (names == 0) & (calls.at("graph", rows) == 0)
    is_tidying = calls.mask("destroy_executable", "destroy_graph")[rows] & is_null
    mask: Array = is_tidying | (handled & ~_cannot_be_handled(run, rows))
    return mask
