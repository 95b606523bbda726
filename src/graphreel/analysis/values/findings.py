"""What the values of a launch show, as findings."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphreel.analysis.evidence_text import cite_allocation, launched_text
from graphreel.analysis.findings import Evidence, Finding, Severity, cite, finding
from graphreel.analysis.values.final_state import FinalStateDiff
from graphreel.analysis.values.node_diff import DifferingElements, NodeDifference, ValueDiff
from graphreel.analysis.values.non_finite import NonFinite, NonFiniteOrigin
from graphreel.analysis.values.race_elements import race_elements
from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.analysis.values.views import BufferView
from graphreel.format.values import NodeRace, StepFailure
from graphreel.model.allocations import Allocations
from graphreel.model.pointers import find_pointers, may_be_padding, pointer_label
from graphreel.text import counted, size_text

_MOST_BUFFERS = 3
_STAGES = {
    "repeat": " when the launch is replayed a second time",
    "races": " in another order that the graph allows",
}


def _buffer_line(
    stepped: SteppedLaunch, step: int, role: str, view: BufferView, detail: str
) -> Evidence:
    """At the line that allocated the buffer, if the trace has it."""
    buffer = view.buffer
    what = f"the global {buffer.symbol}" if buffer.symbol else ""
    what = what or f"{size_text(buffer.size)} at {buffer.address:#x}"
    row = None if buffer.call is None else stepped.run.calls.row_of(buffer.call)
    text = f"{view.role}, {what}: {detail}" if view.role else f"{what}: {detail}"
    return cite(stepped.run.trace, role, stepped.row(step) if row is None else row, text)


def _count_text(outputs: list[DifferingElements]) -> str:
    count, index = sum(each.count for each in outputs), outputs[0].first[0][0]
    if count == 1:
        return f"1 value differs, at element {index:,}"
    return f"{count:,} values differ, the first at element {index:,}"


def difference_text(diff: ValueDiff, sides: tuple[str, str]) -> str:
    assert diff.first
    stepped, step, output = diff.sides[0], diff.first.steps[0], diff.first.outputs[0]
    return (
        f"{stepped.label(step)}, from {stepped.location(step)}, is the first whose output differs: "
        f"in {output.views[0].text(stepped)}, {output.text(sides)}"
    )


def _difference_lines(
    diff: ValueDiff, first: NodeDifference, sides: tuple[str, str]
) -> list[Evidence]:
    (one, other), (step, other_step) = diff.sides, first.steps
    label = other.label(other_step)
    twin = f"; {sides[1]} has {label} here" if label != one.label(step) else ""
    lines = [one.cite(step, "", twin)]
    for role, buffers in ("output", first.outputs), ("input", first.inputs):
        lines += [
            _buffer_line(one, step, role, each.views[0], each.text(sides))
            for each in buffers[:_MOST_BUFFERS]
        ]
    later = f"; {counted(len(diff.differing) - 1, 'later node')} differ too".replace(
        "node differ", "node differs"
    )
    launch = one.cite_launch()
    return [*lines, replace(launch, detail=launch.detail + later * (len(diff.differing) > 1))]


def difference_finding(diff: ValueDiff, sides: tuple[str, str]) -> Iterator[Finding]:
    if not (first := diff.first):
        return
    if first.inputs:
        advice = "an input differs already, so look at what wrote that before the launch"
    elif all(each.is_rounding for each in first.outputs) and not diff.tolerance.rtol:
        advice = "that is as little as rounding does; --rtol looks for the first larger difference"
    else:
        advice = "all that it waits for agrees, so look at its kernel and its arguments"
    label = diff.sides[0].label(first.steps[0])
    message = f"{label} is the first whose output differs: {_count_text(first.outputs)}"
    yield finding("values", message, _difference_lines(diff, first, sides), advice)


def repeat_finding(diff: ValueDiff) -> Iterator[Finding]:
    if not (first := diff.first):
        return
    label, rounds = diff.sides[0].label(first.steps[0]), all(e.is_rounding for e in first.outputs)
    yield finding(
        "nondeterministic",
        f"{label} gives other values from the same inputs: {_count_text(first.outputs)}",
        _difference_lines(diff, first, ("one replay", "the next")),
        "atomic adds round differently in each order; compare with --rtol to look past it"
        if rounds
        else "this is more than rounding: look for atomics or a race between the kernel's threads",
        "note" if rounds else "warning",
    )


def final_state_finding(
    stepped: SteppedLaunch, ending: FinalStateDiff, severity: Severity
) -> Iterator[Finding]:
    if not ending.first:
        return
    step, elements = ending.first
    text = elements.text(("the recording", "the replay"))
    yield finding(
        "values",
        f"{stepped.label(step)} is the first whose lasting output is not as recorded: "
        f"{_count_text([elements])}",
        [
            stepped.cite(step, ""),
            _buffer_line(stepped, step, "output", elements.views[0], text),
            stepped.cite_launch(),
        ],
        "a recording has only the launch's end, so the cause can be any node upstream of this one",
        severity,
    )


def _race_finding(stepped: SteppedLaunch, race: NodeRace) -> Finding:
    steps, elements = (race.first, race.second), race_elements(stepped, race)
    labels = [stepped.label(step) for step in steps]
    numbers = [stepped.run.nodes.number[stepped.values.steps[step].node] for step in steps]
    text = elements.text(("this order", "the other"))
    bytes_line = _buffer_line(stepped, race.second, "memory", elements.views[0], text)
    roles = ["writes" if each else "reads" for each in race.writers]
    lines = [stepped.cite(step, role) for step, role in zip(steps, roles, strict=True)]
    both = f"{labels[0]} and {labels[1]}"
    if race.is_rounding:
        message = f"{both} add to the same values in either order, and the sums round differently"
        advice = "that is harmless if the adds are atomic; an edge between the two fixes the order"
        evidence = [*lines, bytes_line, stepped.cite_launch()]
        return finding("nondeterministic", message, evidence, advice, "note")
    count = counted(race.count, "byte")
    if all(race.writers):
        message = f"{both} write the same {count}, and no edge orders them"
    else:
        # The one whose output differs is the one that reads what the other writes.
        reader = race.writers.index(True) if any(race.writers) else 1
        message = (
            f"{labels[reader]} reads what {labels[1 - reader]} writes, and no edge orders them: "
            f"{count} of its output depend on which runs first"
        )
        lines = [stepped.cite(steps[reader], "reads"), stepped.cite(steps[1 - reader], "writes")]
    advice = (
        f"add an edge from node {numbers[0]} to node {numbers[1]}: in a capture, make the second "
        "one's stream wait for the first" + "; or give each its own memory" * all(race.writers)
    )
    return finding("race", message, [*lines, bytes_line, stepped.cite_launch()], advice)


def race_findings(stepped: SteppedLaunch) -> Iterator[Finding]:
    """Pairs from the same two lines are one finding."""
    folded: dict[object, Finding] = {}
    for race in stepped.values.races:
        new = _race_finding(stepped, race)
        key = new.code, tuple(line.source or line.call for line in new.evidence[:2])
        folded[key] = replace(folded[key], count=folded[key].count + 1) if key in folded else new
    return iter(folded.values())


def _kinds_text(found: NonFinite) -> str:
    kinds = " and ".join(f"{count:,} {name}" for name, count in found.counts.items())
    return f"{kinds} as {found.typed}, the first at element {found.first:,}"


def _non_finite_line(stepped: SteppedLaunch, role: str, found: NonFinite) -> Evidence:
    return _buffer_line(stepped, found.step, role, found.view, _kinds_text(found))


def non_finite_findings(stepped: SteppedLaunch, origin: NonFiniteOrigin) -> Iterator[Finding]:
    launch = stepped.cite_launch()
    if origin.carrier:
        output, source = origin.carrier
        yield finding(
            "non-finite",
            f"{stepped.label(output.step)} is the first to write {' and '.join(output.counts)}, "
            f"and its input already held {' and '.join(source.counts)}",
            [
                stepped.cite(output.step, ""),
                _non_finite_line(stepped, "input", source),
                _non_finite_line(stepped, "output", output),
                launch,
            ],
            "look at what wrote that input: earlier work, or an earlier launch",
        )
    if found := origin.maker:
        later = f"; {counted(origin.later, 'later node')} with some too" * bool(origin.later)
        yield finding(
            "non-finite",
            f"{stepped.label(found.step)} is the first to write {' and '.join(found.counts)} "
            "that was not in its inputs",
            [
                stepped.cite(found.step, ""),
                _non_finite_line(stepped, "output", found),
                replace(launch, detail=launch.detail + later),
            ],
            "look for an overflow, a division by zero or a value outside a function's domain"
            + "; if the type is guessed wrong, pass --dtype" * found.typed.is_guess,
        )


def _freed_lines(stepped: SteppedLaunch, step: int) -> Iterator[Evidence]:
    run, row = stepped.run, stepped.row(step)
    allocations, found = run.derived(Allocations), find_pointers(run, np.array([row]))
    freed = allocations.freed[allocations.segment[found.allocation]]
    for index in np.flatnonzero((freed < stepped.launch_row) & ~may_be_padding(run, found))[:1]:
        what = pointer_label(run.trace, row, int(found.arg_offset[index]))
        yield cite(run.trace, "freed", freed[index], f"its {what} points into this memory")
        yield cite_allocation(run, int(found.allocation[index]))


def stop_finding(stepped: SteppedLaunch, stop: StepFailure, is_other_code: bool = False) -> Finding:
    """`is_other_code` says that the kernels are not those that were recorded."""
    label, when = stepped.label(stop.step), _STAGES.get(stop.stage, "")
    graph = launched_text(stepped.run, stepped.launch_row)
    causes = list(_freed_lines(stepped, stop.step))
    evidence = [stepped.cite(stop.step, ""), *causes, stepped.cite_launch()]
    if stop.kind == "hang":
        advice = (
            "it may wait for the host or for a node beside it; if it is just slow, raise --timeout"
        )
        return finding("hang", f"{label} of {graph} hangs{when}: {stop.detail}", evidence, advice)
    if stop.kind == "crash":
        return finding("crash", f"the runtime crashed in {label}{when} ({stop.detail})", evidence)
    severity: Severity = "error"
    if causes:
        advice = (
            "keep the buffer alive for as long as the graph, or update the node before launching"
        )
    elif stop.stage == "races":
        advice = "it needs the work of a node that it has no edge from"
    elif is_other_code or not any(each.after for each in stepped.values.regions):
        advice = "run compute-sanitizer on this kernel to find the instruction"
    else:
        severity = "warning"
        advice = (
            "the launch ended well in the recording, so the node reads out of bounds, or uses "
            "what is not recorded, such as memory from `malloc` in an earlier kernel"
        )
    message = f"{label} of {graph} faults{when}: {stop.detail}"
    return finding("device-fault", message, evidence, advice, severity)


def freed_findings(stepped: SteppedLaunch) -> Iterator[Finding]:
    """For a recorded fault that the replay did not meet. A copy into freed memory is never made."""
    for step in range(len(stepped)):
        if stepped.values.steps[step].outcome != "ran" and (
            lines := [*_freed_lines(stepped, step)]
        ):
            message = f"{stepped.label(step)} uses memory that was freed, so it was not replayed"
            yield finding("device-fault", message, [stepped.cite(step, ""), *lines])
            return
    yield finding(
        "device-fault",
        "the launch faulted in the recording, and no node does in the replay",
        [stepped.cite_launch()],
        "the fault may need other inputs, or be in other work, which `graphreel check` lists",
    )


def coverage_text(*launches: SteppedLaunch) -> str:
    """`3 of 4 nodes ran on NVIDIA H100`."""
    steps = [each for own in launches for each in own.values.steps if each.outcome != "idle"]
    ran = sum(1 + len(each.others) for each in steps if each.outcome == "ran")
    total = counted(sum(1 + len(each.others) for each in steps), "node")
    return f"{ran:,} of {total} ran on {launches[0].values.device.name}"


def unchecked_lines(stepped: SteppedLaunch) -> Iterator[str]:
    """Where the values stop, and all else that was not looked into."""
    values, told = stepped.values, set()
    for index, step in enumerate(values.steps):
        if step.why and (step.outcome, step.why) not in told:
            told.add((step.outcome, step.why))
            where = f"{stepped.label(index)} at {stepped.location(index)}"
            more = sum((e.outcome, e.why) == (step.outcome, step.why) for e in values.steps) - 1
            where += f" and {more:,} like it" * bool(more)
            if step.outcome == "recorded":
                yield f"{where}, stepped over with its recorded output: {step.why}"
            else:
                behind = counted(len(stepped.downstream(index)), "node")
                yield f"comparison stops at {where}, with {behind} after it: {step.why}"
        if step.others:
            yield f"{counted(len(step.others), 'node')} that ran as one with {stepped.label(index)}"
    if (stop := values.stop) and stop.stage == "rewrites":
        yield f"outputs that kept their old bytes, from {stepped.label(stop.step)} on"
    elif stop and stop.stage == "values" and stop.step + 1 < len(stepped):
        yield f"{counted(len(stepped) - stop.step - 1, 'node')} after {stepped.label(stop.step)}"
    yield from values.notes
