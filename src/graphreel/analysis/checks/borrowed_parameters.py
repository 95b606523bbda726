"""Kernel nodes that changed with no call, through the storage that a getter lent."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.evidence_text import (
    argument_text,
    call_site_keys,
    cite_node,
    function_name,
)
from graphreel.analysis.findings import Finding, cite, finding
from graphreel.model.arrays import Timeline, group_by, take_or
from graphreel.model.kernels import split_arguments, value_text
from graphreel.model.labels import node_label
from graphreel.model.nodes import successful_rows
from graphreel.model.run import Run
from graphreel.spec.hooks import BORROWED_WRITE
from graphreel.text import counted


def _changes(run: Run, before: int, after: int) -> Iterator[tuple[str, str, str]]:
    """Each argument that differs, or its first word that does, with both values."""
    kernel = run.trace.definitions.kernels[run.calls.at("kernel", after)]
    lists = (split_arguments(kernel, run.calls.value("arguments", row)) for row in (before, after))
    for old, new in zip(*lists, strict=False):
        if old.content == new.content:
            continue
        if len(new.content) <= 8:
            yield argument_text(run, after, new.offset), old.text, new.text
            continue
        words = [slice(start, start + 8) for start in range(0, len(new.content), 8)]
        word = next((each for each in words if old.content[each] != new.content[each]), words[0])
        texts = value_text(old.content[word]), value_text(new.content[word])
        yield argument_text(run, after, new.offset + word.start), *texts


def _finding(run: Run, row: int, getter: int, count: int) -> Finding:
    calls, node = run.calls, int(run.calls.at("node", row))
    before = int(run.parameters.param_rows([node], [row - 1])[0])
    changes = list(_changes(run, before, row))
    argument, old, new = changes[0] if changes else ("an argument", "one value", "another")
    more = f", and {counted(len(changes) - 1, 'more argument')} changed" if changes[1:] else ""
    lent = f"{function_name(run, getter)} returned pointers to the node's own arguments"
    evidence = [
        cite(run.trace, "lent", getter, lent, node),
        cite_node(run, before, node, f"{argument} was {old}"),
        cite(run.trace, "used", row, f"when its graph was used here, it was {new}{more}"),
    ]
    return finding(
        "borrowed-parameters",
        f"{argument} of {node_label(run, node, before, with_graph=True)} changed from {old} "
        f"to {new} without a call",
        evidence,
        "do not write through kernelParams: point it at arguments of your own, and set the node",
        count=count,
        explains=[calls.at("number", row)],
    )


@check("borrowed-parameters")
def borrowed_writes(run: Run) -> Iterator[Finding]:
    """The recorder adds a call that sets the node, just before its graph is used."""
    calls, symbols = run.calls, run.trace.definitions.symbols
    if BORROWED_WRITE not in symbols:
        return
    rows = run.parameters.set_rows
    rows = rows[calls.at("symbol", rows) == symbols.index(BORROWED_WRITE)]
    getters = successful_rows(calls, "get_kernel_node")
    timeline, nodes = Timeline(calls.at("node", getters), getters), calls.at("node", rows)
    # The first getter since the node was last set is the one that lent what was written to.
    first = take_or(getters, timeline.next(nodes, run.parameters.param_rows(nodes, rows - 1)))
    getters = np.where(
        (first >= 0) & (first < rows), first, take_or(getters, timeline.latest(nodes, rows))
    )
    getters = np.where(getters >= 0, getters, rows)
    for group in group_by(rows, call_site_keys(run, getters)):
        yield _finding(run, int(rows[group[0]]), int(getters[group[0]]), len(group))
