"""The values that two traces hold, compared without a GPU."""

from graphreel.analysis.values.comparing import ValueDiff, compare_steps
from graphreel.analysis.values.elements import EXACT, Tolerance
from graphreel.analysis.values.launches import pair_launches
from graphreel.analysis.values.stepped import stepped_launches
from graphreel.model.run import Run


def diff_values(run: Run, other: Run, tolerance: Tolerance = EXACT) -> list[ValueDiff]:
    """One for each launch that both were replayed through node by node."""
    own, others = run.derived(stepped_launches), other.derived(stepped_launches)
    pairs = pair_launches([each.number for each in own], [each.number for each in others])
    return [compare_steps(own[left], others[right], tolerance) for left, right in pairs]
