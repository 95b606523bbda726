"""What a replay node by node found, by the ids of the nodes that it is about."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.analysis.values.differing_elements import DifferingElements
from graphreel.analysis.values.elements import Tolerance
from graphreel.analysis.values.node_diff import ValueDiff, node_difference
from graphreel.analysis.values.race_elements import race_elements
from graphreel.analysis.values.stepped import SteppedLaunch, stepped_launches
from graphreel.analysis.values.trace_diff import diff_values
from graphreel.format.values import NodeRace
from graphreel.model.run import Run

Table = tuple[str, DifferingElements, tuple[str, str]]
"""A title, the elements, and what to call their two values."""
_ORDERS = "this order", "the other"


@dataclass(frozen=True, eq=False)
class NodeValues:
    """Of one launch."""

    stepped: SteppedLaunch
    diff: ValueDiff | None = None
    sides: tuple[str, str] = ("", "")

    @cached_property
    def steps(self) -> dict[int, int]:
        listed = enumerate(self.stepped.values.steps)
        return {node: index for index, step in listed for node in (*step.others, step.node)}

    def node(self, step: int) -> int:
        return self.stepped.values.steps[step].node

    @cached_property
    def races(self) -> list[NodeRace]:
        return [race for race in self.stepped.values.races if not race.is_rounding]

    def races_of(self, node: int) -> list[NodeRace]:
        step = self.steps.get(node)
        return [race for race in self.stepped.values.races if step in (race.first, race.second)]

    @property
    def first_wrong(self) -> int | None:
        """A step, as are the next two."""
        return self.diff.first.steps[0] if self.diff and self.diff.first else None

    @cached_property
    def differing(self) -> frozenset[int]:
        return frozenset(self.diff.differing if self.diff else ())

    @cached_property
    def downstream(self) -> frozenset[int]:
        return frozenset(
            () if self.first_wrong is None else self.stepped.downstream(self.first_wrong)
        )

    def has_tables(self, node: int) -> bool:
        return self.steps.get(node) in self.differing or bool(self.races_of(node))

    def tables(self, node: int, dtype: str = "", at_once: bool = False) -> list[Table]:
        """`at_once` leaves out what would take another walk through the launch."""
        stepped, diff, step, tables = self.stepped, self.diff, self.steps.get(node), list[Table]()
        found = diff.first if diff and step == self.first_wrong and not dtype else None
        if diff and step is not None and step in self.differing and not found and not at_once:
            found = node_difference(diff, step, Tolerance(dtype))
        for role, buffers in (("Output", found.outputs), ("Input", found.inputs)) if found else ():
            tables += (
                (f"{role}: {each.views[0].text(stepped)}", each, self.sides) for each in buffers
            )
        for race in self.races_of(node):
            elements = race_elements(stepped, race)
            other = stepped.label(race.first if step == race.second else race.second)
            tables.append(
                (f"Swapped with {other}: {elements.views[0].text(stepped)}", elements, _ORDERS)
            )
        return tables


@lru_cache(1)
def node_values(run: Run, pair: AlignedRuns | None) -> list[NodeValues]:
    """Launches with something to show come first."""
    diffs = {each.sides[0]: each for each in diff_values(run, pair.second)} if pair else {}
    sides = pair.diff.sides if pair else ("", "")
    every = [NodeValues(each, diffs.get(each), sides) for each in run.derived(stepped_launches)]
    return sorted(every, key=lambda each: not (each.differing or each.races))
