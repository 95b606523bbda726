"""The values that two traces hold, compared without a GPU."""

from graphreel.analysis.values.elements import EXACT, Tolerance
from graphreel.analysis.values.launch_pairing import pair_launches
from graphreel.analysis.values.node_diff import ValueDiff, compare_steps
from graphreel.analysis.values.stepped import stepped_launches
from graphreel.model.run import Run


def diff_values(run: Run, other: Run, tolerance: Tolerance = EXACT) -> list[ValueDiff]:
    """One for each launch that both were replayed through node by node."""
    own, others = run.derived(stepped_launches), other.derived(stepped_launches)
    rows, other_rows = ([each.launch_row for each in side] for side in (own, others))
    pairs = pair_launches(run, rows, other, other_rows)
    return [compare_steps(own[left], others[right], tolerance) for left, right in pairs]
