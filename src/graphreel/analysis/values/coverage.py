"""What a replay node by node did and did not look at."""

from collections import Counter
from collections.abc import Iterator

from graphreel.analysis.values.non_finite_origin import NonFiniteOrigin
from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.text import counted


def coverage_text(*launches: SteppedLaunch) -> str:
    """`3 of 4 nodes ran on NVIDIA H100`."""
    steps = [each for own in launches for each in own.values.steps if each.outcome != "idle"]
    ran = sum(1 + len(each.others) for each in steps if each.outcome == "ran")
    total = counted(sum(1 + len(each.others) for each in steps), "node")
    return f"{ran:,} of {total} ran on {launches[0].values.device.name}"


def _skipped_nodes(stepped: SteppedLaunch, outcome: str) -> Iterator[tuple[int, str]]:
    """The first step with each reason, and a text that names it and the others."""
    own = {n: step.why for n, step in enumerate(stepped.values.steps) if step.outcome == outcome}
    counts = Counter(filter(None, own.values()))
    for step, why in own.items():
        if count := counts.pop(why, 0):
            more = f" and {count - 1:,} like it" if count > 1 else ""
            yield step, f"{stepped.label(step)} at {stepped.location(step)}{more}"


def missed_lines(stepped: SteppedLaunch) -> Iterator[str]:
    """What should have been looked at, and was not. With any of these, nothing is proven."""
    values = stepped.values
    for step, nodes in _skipped_nodes(stepped, "not run"):
        behind = counted(len(stepped.downstream(step)), "node")
        yield f"comparison stops at {nodes}, with {behind} after it: {values.steps[step].why}"
    outcomes = {step.outcome for step in values.steps}
    if "recorded" in outcomes and "ran" not in outcomes:
        yield f"launch {stepped.number:,}, since none of its nodes ran"
    if (stop := values.stop) and stop.stage == "values":
        later, label = len(stepped) - stop.step - 1, stepped.label(stop.step)
        yield f"{counted(later, 'node')} after {label}" if later else f"the output of {label}"
    is_explained = values.stale_pointers or values.unwritten_reads
    if stop and stop.stage in ("repeat", "races", "pointers", "poison") and not is_explained:
        yield f"what the search would find after {stepped.label(stop.step)} failed in it"
    yield from values.missed


def rewrite_lines(stepped: SteppedLaunch) -> Iterator[str]:
    if (stop := stepped.values.stop) and stop.stage == "rewrites":
        yield f"outputs that kept their old bytes, from {stepped.label(stop.step)} on"


def unchecked_lines(stepped: SteppedLaunch) -> Iterator[str]:
    """All that was missed, and the ways in which the replay was not exactly as recorded."""
    values = stepped.values
    yield from missed_lines(stepped)
    for step, nodes in _skipped_nodes(stepped, "recorded"):
        yield f"{nodes}, stepped over with its recorded output: {values.steps[step].why}"
    for step, own in enumerate(values.steps):
        if own.others:
            yield f"{counted(len(own.others), 'node')} that ran as one with {stepped.label(step)}"
    if values.shared_updates:
        first, second = map(stepped.label, values.shared_updates[0])
        more = len(values.shared_updates) - 1
        others = f", as in {counted(more, 'more pair')}" if more else ""
        yield f"whether {first} and {second} use atomics: both update the same bytes{others}"
    yield from rewrite_lines(stepped)
    yield from values.notes


def non_finite_lines(stepped: SteppedLaunch, origin: NonFiniteOrigin) -> Iterator[str]:
    for steps, why in (
        (origin.masks, "which are constants or act as masks"),
        (origin.earlier, "which do not lead to the ones that are reported"),
    ):
        if steps:
            nodes = f"{counted(len(steps), 'node')}, from {stepped.label(steps[0])} on"
            yield f"the non-finite values of {nodes}, {why}"
