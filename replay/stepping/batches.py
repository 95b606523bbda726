"""Which launches one worker can step through. It maps their memory and loads their code once."""

from collections.abc import Sequence

from graphreel.model.run import Run
from graphreel.replay.stepping.flat_graph import members_of
from graphreel.replay.stepping.launch_selection import LaunchStart
from graphreel.replay.stepping.step_plan import StepOptions, StepPlan, plan_launch

# The first launch fitted on the program's GPU, and the others need not fit beside it.
_MOST_ADDED_BYTES = 512 << 20
# The changes of all launches wait in temporary files until the worker ends.
_MOST_TOTAL_BYTES = 16 << 30
_MOST_STEPS = 50_000


def _conditionals(run: Run, plan: StepPlan) -> dict[int, list[int]]:
    """For each conditional handle, the param rows of its step. A handle belongs to one graph."""
    return {
        int(run.calls.at("condition", node.param_row)): [each.param_row for each in members]
        for members in map(members_of, plan.groups)
        for node in members
        if node.kind == "conditional"
    }


def plan_batch(run: Run, starts: Sequence[LaunchStart], options: StepOptions) -> list[StepPlan]:
    """Plans the first launch, and those after it that can share its worker."""
    plans: list[StepPlan] = []
    regions, conditionals = set[tuple[int, int]](), dict[int, list[int]]()
    added_bytes = total_bytes = step_count = 0
    for start in starts:
        total_bytes += sum(each.size for each in start.regions)
        is_full = total_bytes > _MOST_TOTAL_BYTES or step_count > _MOST_STEPS
        if plans and (is_full or options.kernels or not start.is_recorded):
            break
        plan = plan_launch(run, start, options)
        new = {(each.address, each.size) for each in plan.values.regions} - regions
        added_bytes += sum(size for _, size in new) if plans else 0
        own = _conditionals(run, plan).items()
        conflicts = any(conditionals.setdefault(handle, rows) != rows for handle, rows in own)
        if conflicts or added_bytes > _MOST_ADDED_BYTES:
            break
        plans.append(plan)
        regions, step_count = regions | new, step_count + len(plan.groups)
    return plans
