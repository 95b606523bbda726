"""The values that two traces hold, compared without a GPU."""

from graphreel.analysis.values.elements import EXACT, Tolerance
from graphreel.analysis.values.launch_pairing import LaunchPairs, pair_launches
from graphreel.analysis.values.node_diff import ValueDiff, compare_steps
from graphreel.analysis.values.stepped import stepped_by_row
from graphreel.model.run import Run


def pair_stored_launches(run: Run, other: Run) -> LaunchPairs:
    own, others = (
        {row: stepped.values.regions for row, stepped in each.derived(stepped_by_row).items()}
        for each in (run, other)
    )
    return pair_launches(run, own, other, others)


def diff_values(run: Run, other: Run, tolerance: Tolerance = EXACT) -> list[ValueDiff]:
    """One for each launch whose values both traces hold."""
    own, others = run.derived(stepped_by_row), other.derived(stepped_by_row)
    pairs = pair_stored_launches(run, other).pairs
    return [compare_steps(own[row], others[other_row], tolerance) for row, other_row in pairs]
