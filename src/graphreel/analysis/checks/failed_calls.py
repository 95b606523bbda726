"""Graph calls that failed, where the program neither tried again nor did without."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis import citing
from graphreel.analysis.checks.registry import check
from graphreel.analysis.diagnosis import diagnose
from graphreel.analysis.failure import DEVICE_FAULTS
from graphreel.analysis.findings import Finding, Unchecked, cite, finding
from graphreel.format.ragged import Array
from graphreel.format.totals import has_failed, is_update
from graphreel.model.arrays import NEVER, Timeline, distinct, find, mixed, pick
from graphreel.model.nodes import succeeded
from graphreel.model.ordering import eager_work
from graphreel.model.run import Run
from graphreel.spec import FAMILIES
from graphreel.spec.enums import RESULT
from graphreel.text import counted

_GRAPH_CALLS = {*FAMILIES["Graphs and captures"], *FAMILIES["Nodes"]}
# Other checks explain these, or they only mean that the process is on its way out.
_ECHOES = """
    DEINITIALIZED CONTEXT_IS_DESTROYED STREAM_CAPTURE_INVALIDATED STREAM_CAPTURE_UNJOINED
    STREAM_CAPTURE_WRONG_THREAD
"""
_NOT_OURS = [*DEVICE_FAULTS, *(RESULT[name] for name in _ECHOES.split())]


def _next_alike(rows: Array, keys: Array, among: Array, their_keys: Array) -> Array:
    """For each row, the next of `among` that has its key, or NEVER."""
    names = distinct(their_keys)
    return pick(
        among, Timeline(find(names, their_keys), among).next(find(names, keys), rows), NEVER
    )


def _graphs(run: Run, rows: Array) -> Array:
    """The outermost graph that each call builds on."""
    named = run.calls["graph"][rows]
    graphs: Array = run.graphs.root[
        np.where(named, named, run.nodes.graph[run.calls["node"][rows]])
    ]
    return graphs


def _is_retried(run: Run, rows: Array) -> Array:
    """Whether the same thing succeeded afterwards: that operation, with that kernel or buffer."""
    calls = run.calls
    operations = distinct(calls["operation"][rows])
    later = np.flatnonzero(np.isin(calls["operation"], operations) & (calls["result"] == 0))

    def keys(rows: Array) -> Array:
        builds = calls.where(lambda op: op.verb in ("add", "set") or "edges" in op.name)[rows]
        named = (calls[name][rows] for name in ("operation", "kernel", "destination", "stream"))
        return mixed(*named, np.where(builds, _graphs(run, rows), 0))

    return _next_alike(rows, keys(rows), later, keys(later)) < NEVER


def _is_handled(run: Run, rows: Array) -> Array:
    calls, executables = run.calls, run.executables
    work = run.derived(eager_work)
    work = work[(calls["kernel"][work] != 0) | (calls["executable"][work] != 0)]
    went_on, retried = rows < work.max(initial=-1), _is_retried(run, rows)

    offers = succeeded(calls, "instantiate", "update_graph", "clone_graph", "add_child_node")
    sources = calls["source_graph"][offers]
    offered = np.where(sources, sources, calls["graph"][offers])
    graphs = _graphs(run, rows)
    used_anyway = (graphs != 0) & (_next_alike(rows, graphs, offers, offered) < NEVER)
    is_building = calls.where(lambda op: op.verb in ("add", "set") or "edges" in op.name)[rows]
    # A library that asks for a feature and hears no has learnt what it wanted to.
    is_probe = (calls["result"][rows] == RESULT["NOT_SUPPORTED"]) & went_on
    is_probe |= (
        calls.mask("set_node_attribute", "upload_graph", "trim_graph_memory")[rows] & went_on
    )
    handled = retried | is_probe | (went_on & ~(is_building & used_anyway))

    # A failed launch is made up for by launching it again at once, or by making it anew.
    launches, names = calls.mask("launch_graph")[rows], calls["executable"][rows]
    following = pick(work, np.where(went_on, np.searchsorted(work, rows), -1), 0)
    next_names = calls["executable"][following]
    relaunched = went_on & ((next_names == names) | (executables.made[next_names] > rows))
    handled = np.where(launches, relaunched, handled)

    names_executable = calls.where(lambda op: "executable" in op.inputs.split())[rows]
    is_gone = names_executable & ~executables.exist(names, rows)
    is_gone |= run.graphs.destroyed[graphs] < rows
    is_misuse = calls.mask("begin_capture", "end_capture")[rows] & ~retried
    # Destroying what was never made is how many programs tidy up.
    is_tidying = (
        calls.mask("destroy_executable", "destroy_graph")[rows] & (names == 0) & (graphs == 0)
    )
    mask: Array = is_tidying | (handled & ~is_gone & ~is_misuse & ~_leaves_null(run, rows))
    return mask


def _null_uses(run: Run) -> Array:
    rows = run.calls.rows("launch_graph", "upload_graph", "update_graph")
    return np.compress(run.executables.made[run.calls["executable"][rows]] < 0, rows)


def _leaves_null(run: Run, rows: Array) -> Array:
    """Which are instantiations whose missing executable the program went on to use."""
    attempts = np.append(run.calls.rows("instantiate"), NEVER)
    nulls = np.append(_null_uses(run), NEVER)
    is_used = (
        nulls[np.searchsorted(nulls, rows)] < attempts[np.searchsorted(attempts, rows, "right")]
    )
    mask: Array = run.calls.mask("instantiate")[rows] & is_used
    return mask


def _finding(run: Run, row: int, count: int) -> Finding:
    calls, diagnosis = run.calls, diagnose(run, row)
    message = f"{citing.function_name(run, row)} failed"
    message += f": {diagnosis.reason}" if diagnosis else ", and the program did not make up for it"
    evidence = [cite(run.trace, "failed", row, citing.outcome(run, row))]
    evidence += diagnosis.evidence if diagnosis else []
    nulls = _null_uses(run) if calls.operation(row).name == "instantiate" else np.zeros(0, np.int64)
    return finding(
        diagnosis.code if diagnosis else "call-failed",
        message,
        evidence,
        "mend the call, and check its result: what follows runs without it",
        count=count,
        explains=calls["number"][nulls[nulls > row][:100]],
    )


@check("call-failed", "graph-memory")
def failed_calls(run: Run) -> Iterator[Finding | Unchecked]:
    calls = run.calls
    rows = np.flatnonzero(has_failed(calls["result"]))
    rows = rows[~np.isin(calls["result"][rows], _NOT_OURS)]
    is_captured = calls.where(lambda op: op.verb == "run")[rows] & (calls["capture"][rows] != 0)
    # A failure inside a capture that it broke is that capture's finding.
    is_captured &= pick(run.captures.result, run.captures.of_rows(rows)) == 0
    is_refusal = calls.where(is_update)[rows] & run.executables.exist(
        calls["executable"][rows], rows
    )
    rows = rows[(calls.where(_GRAPH_CALLS.__contains__)[rows] | is_captured) & ~is_refusal]
    if not len(rows):
        return
    handled = _is_handled(run, rows)
    if count := int(handled.sum()):
        what = counted(count, "failed graph call")
        yield Unchecked(
            f"{what} that the program seems to have handled (`graphreel calls --failed`)"
        )
    rows = rows[~handled]
    for group in citing.repeats(rows, citing.sites(run, rows), calls["result"][rows]):
        yield _finding(run, int(rows[group[0]]), len(group))
