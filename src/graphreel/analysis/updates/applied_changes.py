"""What each accepted update changed in its executable's nodes."""

from dataclasses import dataclass

import numpy as np

from graphreel.analysis.updates.param_diff import aspect_name, aspect_value, param_differences
from graphreel.format.array_types import Array
from graphreel.model.arrays import factorize, hash_rows, indices_by_key, pack_pair
from graphreel.model.labels import work_label
from graphreel.model.run import Run
from graphreel.spec.enums import LAUNCH_ATTRIBUTE
from graphreel.text import counted

# Aspects beside those of `changes`. Below these lie the attributes, by their codes.
_DISABLED, _ENABLED, _ATTRIBUTES = -1, -2, -3


def call_sites(run: Run) -> Array:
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


@dataclass(frozen=True)
class ParamChange:
    """One parameter of the nodes that one line describes."""

    subject: str
    """A kernel's short name, or a kind."""
    location: str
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
        if not self.old:
            return f"{nodes} {'was' if self.nodes == 1 else 'were'} {self.aspect}"
        return f"{self.aspect} changed in {nodes}{f', at {self.location}' if self.location else ''}"


class AppliedChanges:
    """Updates that changed the same parameters of the same lines' nodes share a `signature`."""

    def __init__(self, run: Run, only: Array | None = None) -> None:
        """With `only`, it knows of the updates at those rows alone."""
        self._run, contents = run, run.exec_nodes
        wanted = np.zeros(len(run.calls), bool)
        wanted[run.executables.accepted if only is None else only] = True
        entries = np.flatnonzero(wanted[contents.start])
        found = param_differences(
            run.trace, contents.param_row[entries - 1], contents.param_row[entries]
        )
        parts = [(entries[found.pair], found.aspect)]
        switched = entries[contents.enabled[entries] != contents.enabled[entries - 1]]
        parts.append((switched, np.where(contents.enabled[switched], _ENABLED, _DISABLED)))
        if run.attributes.names:
            loaded = entries[
                run.calls.mask("update_graph", "update_child_node")[contents.start[entries]]
            ]
            for name in run.attributes.names:
                before, after = (self._attribute(name, loaded, back) for back in (1, 0))
                changed = loaded[before != after]
                parts.append((changed, np.full(len(changed), _ATTRIBUTES - LAUNCH_ATTRIBUTE[name])))
        self._entry, self._aspect = (np.concatenate(each) for each in zip(*parts, strict=True))
        update_of_row = np.zeros(len(run.calls), np.int32)
        update_of_row[run.executables.updates] = np.arange(len(run.executables.updates))
        self._update = update_of_row[contents.start[self._entry]]
        holders = contents.param_row[self._entry]
        subject = pack_pair(run.calls.at("kernel", holders), run.calls["operation"][holders])
        self._kind = hash_rows(subject, pack_pair(run.derived(call_sites)[holders], self._aspect))
        self.signature = np.zeros(len(run.executables.updates), np.uint64)
        """Beside `run.executables.updates`. It is 0 for an update that changed nothing."""
        np.add.at(self.signature, self._update, self._kind)

    def _attribute(self, name: str, entries: Array, back: int) -> Array:
        """In the entries that a load began, or with `back` in those that they replaced."""
        contents = self._run.exec_nodes
        nodes, rows = contents.node[entries - back], contents.start[entries] - back
        if back:
            rows = self._run.exec_versions.attribute_rows(contents.executable[entries], nodes, rows)
        return self._run.attributes.at(name, nodes, rows)

    def changes(self, groups: Array, count: int) -> list[list[ParamChange]]:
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
        found, nodes = found[first], np.bincount(alike, minlength=len(first))
        first, alike = factorize(hash_rows(groups[self._update[found]], self._kind[found]))
        most, updates = np.zeros((2, len(first)), np.int64)
        np.maximum.at(most, alike, nodes)
        np.add.at(updates, alike, weights[self._update[found]])
        changes = list(map(self._change, found[first].tolist(), most.tolist(), updates.tolist()))
        lists = indices_by_key(groups[self._update[found[first]]], count)
        return [[changes[place] for place in lists[group].tolist()] for group in range(count)]

    def _change(self, found: int, nodes: int, updates: int) -> ParamChange:
        trace, entry, aspect = (
            self._run.trace,
            self._entry[found : found + 1],
            int(self._aspect[found]),
        )
        before, after = self._run.exec_nodes.param_row[entry[0] - 1 : entry[0] + 1].tolist()
        if aspect >= 0:
            name = aspect_name(trace, aspect, after)
            old, new = (aspect_value(trace, aspect, row) for row in (before, after))
        elif aspect > _ATTRIBUTES:
            name, old, new = "enabled" if aspect == _ENABLED else "disabled", "", ""
        else:
            name, table = LAUNCH_ATTRIBUTE.name_of(_ATTRIBUTES - aspect), self._run.attributes
            old, new = (table.text(int(self._attribute(name, entry, back)[0])) for back in (1, 0))
            name = f"attribute {name}"
        frame = trace.source(after)
        return ParamChange(
            work_label(trace, after),
            frame.place if frame else "",
            name,
            nodes,
            updates,
            old,
            new,
            after,
        )
