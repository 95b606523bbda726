"""What each accepted update changed in the nodes of its executable graph."""

from dataclasses import dataclass

import numpy as np

from graphreel.analysis.updates.param_diff import aspect_name, aspect_values, param_differences
from graphreel.analysis.updates.wording import module_pattern, scopes_text
from graphreel.format.array_types import CallRows, Hashes, Indices
from graphreel.model.arrays import factorize, hash_rows, indices_by_key, pack_pair
from graphreel.model.labels import work_label
from graphreel.model.run import Run
from graphreel.model.scopes import CallScopes
from graphreel.spec.enums import LAUNCH_ATTRIBUTE
from graphreel.text import counted

# Aspects beside those of `param_diff`. Below these lie the attributes, by their codes.
_DISABLED, _ENABLED, _ATTRIBUTES = -1, -2, -3


def call_sites(run: Run) -> Indices:
    """For each call, a number that calls with the same source line share."""
    trace, stacks = run.trace, run.calls["stack"]
    rows = np.full(len(trace.definitions.stacks), -1)
    rows[stacks] = np.arange(len(stacks))
    numbers: dict[object, int] = {}
    sites = np.zeros(len(rows), np.int32)
    for stack in np.flatnonzero(rows >= 0).tolist():
        frame = trace.source(int(rows[stack]))
        sites[stack] = numbers.setdefault(frame and (frame.file, frame.place), len(numbers))
    return np.take(sites, stacks)


def _kernel_names(run: Run) -> Indices:
    """For each kernel, a number that kernels with the same name share."""
    numbers: dict[str, int] = {}
    kernels = run.trace.definitions.kernels
    return np.array([numbers.setdefault(each.name, len(numbers)) for each in kernels], np.int32)


def _scope_patterns(run: Run) -> Indices:
    """For each scope, a number that the same op in every layer of a model shares."""
    numbers: dict[object, int] = {}
    keys = ((each.op, module_pattern(each)) for each in run.trace.definitions.scopes)
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


@dataclass(frozen=True)
class ParamChange:
    """One parameter of the nodes that one line describes."""

    subject: str
    """A kernel's short name, or a kind."""
    location: str
    scope: str
    """The framework's op and module, or nothing."""
    aspect: str
    nodes: int
    """How many nodes one update changed, at most."""
    updates: int
    old: str
    new: str
    """The values in the first such node and update."""
    row: int
    """The call that described that node."""

    @property
    def message(self) -> str:
        nodes = counted(self.nodes, f"{self.subject} node")
        parts = [f"{self.aspect} changed in {nodes}", self.location and f"at {self.location}"]
        if not self.old:
            parts = [f"{nodes} {'was' if self.nodes == 1 else 'were'} {self.aspect}"]
        return ", ".join(filter(None, [*parts, self.scope]))


class AppliedChanges:
    """Updates that changed the same parameters of the same lines' nodes share a `signature`."""

    def __init__(self, run: Run, only: CallRows | None = None) -> None:
        """With `only`, it knows of the updates at those rows alone."""
        self._run, history = run, run.exec_nodes
        wanted = np.zeros(len(run.calls), bool)
        wanted[run.executables.accepted if only is None else only] = True
        entries = np.flatnonzero(wanted[history.start])
        found = param_differences(
            run.trace, history.param_row[entries - 1], history.param_row[entries]
        )
        parts = [(entries[found.pair], found.aspect)]
        switched = entries[history.enabled[entries] != history.enabled[entries - 1]]
        parts.append((switched, np.where(history.enabled[switched], _ENABLED, _DISABLED)))
        if run.attributes.names:
            takes_graph = run.calls.mask("update_graph", "update_child_node")
            from_graphs = entries[takes_graph[history.start[entries]]]
            for name in run.attributes.names:
                before, after = (self._attribute(name, from_graphs, back) for back in (1, 0))
                changed = from_graphs[before != after]
                parts.append((changed, np.full(len(changed), _ATTRIBUTES - LAUNCH_ATTRIBUTE[name])))
        self._entry, self._aspect = (np.concatenate(each) for each in zip(*parts, strict=True))
        update_of_row = np.zeros(len(run.calls), np.int32)
        update_of_row[run.executables.updates] = np.arange(len(run.executables.updates))
        self._update = update_of_row[history.start[self._entry]]
        rows = history.param_row[self._entry]
        columns = [
            pack_pair(
                run.derived(_kernel_names)[run.calls.at("kernel", rows)],
                run.calls["operation"][rows],
            ),
            pack_pair(run.derived(call_sites)[rows], self._aspect),
        ]
        if len(run.trace.definitions.scopes) > 1:
            columns.append(run.derived(_scope_patterns)[self._scopes(self._entry)])
        self._kind = hash_rows(*columns)
        self.signature = np.zeros(len(run.executables.updates), np.uint64)
        """Beside `run.executables.updates`. It is 0 for an update that changed nothing."""
        np.add.at(self.signature, self._update, self._kind)

    def _scopes(self, entries: Indices) -> Indices:
        return self._run.derived(CallScopes).indices(self._run.exec_nodes.param_row[entries])

    def _attribute(self, name: str, entries: Indices, back: int) -> Hashes:
        """In the entries that an update began, or with `back` in those that they replaced."""
        history = self._run.exec_nodes
        nodes, rows = history.node[entries - back], history.start[entries] - back
        if back:
            rows = self._run.exec_versions.attribute_rows(history.executable[entries], nodes, rows)
        return self._run.attributes.at(name, nodes, rows)

    def changes(self, groups: Indices, count: int) -> list[list[ParamChange]]:
        """What each of `count` groups of updates changed, in the order of the nodes.

        `groups` stands beside `run.executables.updates`, with NONE for those in no group.
        """
        members = np.flatnonzero((groups >= 0) & (self.signature != 0))
        first, alike = factorize(self.signature[members] + groups[members].astype(np.uint64))
        weights = np.zeros(len(groups), np.int64)
        weights[members[first]] = np.bincount(alike, minlength=len(first))
        found = np.flatnonzero(weights[self._update])
        slots = self._run.exec_nodes.slot[self._entry[found]]
        found = found[np.lexsort((self._aspect[found], slots, self._update[found]))]
        first, alike = factorize(hash_rows(self._update[found], self._kind[found]))
        in_one_update, examples = indices_by_key(alike, len(first)), found[first]
        first, alike = factorize(hash_rows(groups[self._update[examples]], self._kind[examples]))
        most, updates = np.zeros((2, len(first)), np.int64)
        np.maximum.at(most, alike, in_one_update.lengths)
        np.add.at(updates, alike, weights[self._update[examples]])
        shown = (found[in_one_update[index]] for index in first.tolist())
        changes = list(map(self._change, shown, most.tolist(), updates.tolist()))
        lists = indices_by_key(groups[self._update[examples[first]]], count)
        return [[changes[index] for index in lists[group].tolist()] for group in range(count)]

    def _change(self, found: Indices, nodes: int, updates: int) -> ParamChange:
        """`found` has the same change in each node of one update."""
        run, entry, aspect = self._run, self._entry[found[:1]], int(self._aspect[found[0]])
        before, row = run.exec_nodes.param_row[entry[0] - 1 : entry[0] + 1].tolist()
        if aspect >= 0:
            name = aspect_name(run.trace, aspect, row)
            old, new = aspect_values(run, aspect, before, row)
        elif aspect > _ATTRIBUTES:
            name, old, new = "enabled" if aspect == _ENABLED else "disabled", "", ""
        else:
            name, table = LAUNCH_ATTRIBUTE.name_of(_ATTRIBUTES - aspect), run.attributes
            old, new = (table.text(int(self._attribute(name, entry, back)[0])) for back in (1, 0))
            name = f"attribute {name}"
        scopes = dict.fromkeys(self._scopes(self._entry[found]).tolist())
        scope = scopes_text(run.trace.definitions.scopes[index] for index in scopes)
        location = frame.place if (frame := run.trace.source(row)) else ""
        subject = work_label(run.trace, row)
        return ParamChange(subject, location, scope, name, nodes, updates, old, new, row)
