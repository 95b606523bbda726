"""What it shows when a node faults or hangs on memory that was altered, or is gone."""

from msgspec.structs import replace

from graphreel.analysis.values.stepped import StepCursor, SteppedLaunch
from graphreel.analysis.values.unwritten_memory import UnwrittenBuffer
from graphreel.format.values import StalePointer, UnwrittenRead
from graphreel.replay.stepping.step_plan import StepPlan


def _unwritten_read(stepped: SteppedLaunch, plan: StepPlan, step: int) -> UnwrittenRead | None:
    """The buffer of the failed step, or else of an earlier one, that was written the least."""
    is_changed, layout = StepCursor(stepped).move_to(step).is_changed, stepped.layout

    def written_share(buffer: UnwrittenBuffer) -> float:
        return float(is_changed[layout.chunks_of(buffer.extent)].mean())

    for reader in range(step, -1, -1):
        addresses = [each.address for each in stepped.values.steps[reader].pointers]
        used = [
            each
            for each in plan.unwritten
            if each.step <= reader and any(each.whole[0] <= at < each.whole[1] for at in addresses)
        ]
        # What a step changed itself may be its output.
        written = layout.addresses(stepped.changes(reader)[0]).tolist()
        inputs = [e for e in used if not any(e.whole[0] <= at < e.whole[1] for at in written)]
        if (unwritten := [e for e in inputs or used if written_share(e) < 1]) or used:
            buffer = min(unwritten or used, key=written_share)
            start, stop = buffer.whole
            return UnwrittenRead(step, buffer.call, start, stop - start, start, stop, 0)
    return None


def explain_failure(stepped: SteppedLaunch, plan: StepPlan, tried: StalePointer | None) -> None:
    """Adds to the launch's values. `tried` is the stored pointer that was being redirected."""
    values = stepped.values
    if not (stop := values.stop):
        return
    if stop.stage == "pointers" and tried:
        values.stale_pointers.append(replace(tried, steps=[stop.step]))
    elif stop.stage == "poison" and (read := _unwritten_read(stepped, plan, stop.step)):
        values.unwritten_reads.append(read)
    elif stop.stage == "values":
        own = (each for each in plan.stale_pointers if stop.step in each.steps)
        gone = [each for each in own if stepped.layout.region_at(each.target) is None]
        values.stale_pointers += [replace(each, steps=[stop.step]) for each in gone[:1]]
