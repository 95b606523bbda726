"""What the values of a launch show, as findings."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from graphreel.analysis.evidence_text import cite_allocation, launched_text
from graphreel.analysis.findings import Evidence, Finding, Severity, cite, finding
from graphreel.analysis.values.differing_elements import DifferingElements
from graphreel.analysis.values.final_state import FinalStateDiff
from graphreel.analysis.values.node_diff import ExtraOutput, NodeDifference, ValueDiff
from graphreel.analysis.values.non_finite import NonFinite, NonFiniteOrigin
from graphreel.analysis.values.race_elements import race_elements
from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.analysis.values.views import BufferView
from graphreel.format.values import NodeRace, StepFailure
from graphreel.model.allocations import Allocations
from graphreel.model.facts import Facts
from graphreel.model.pointers import find_pointers, may_be_padding, pointer_label
from graphreel.model.scopes import module_text
from graphreel.text import counted

_BUFFERS_SHOWN = 3
_STAGES = {
    "repeat": " when the launch is replayed a second time",
    "races": " in another order that the graph allows",
}


def node_finding(
    stepped: SteppedLaunch,
    step: int,
    code: str,
    message: str,
    evidence: Sequence[Evidence],
    advice: str = "",
    severity: Severity = "error",
    launch: int | None = None,
) -> Finding:
    scope = stepped.run.derived(Facts).scope(stepped.row(step))
    found = finding(code, message, evidence, advice, severity)
    module, op = module_text(scope) or None, scope.op or None
    return replace(found, launch=launch or stepped.number, module=module, op=op)


def buffer_line(
    stepped: SteppedLaunch, step: int, role: str, view: BufferView, detail: str
) -> Evidence:
    """At the line that allocated the buffer, if the trace has it."""
    what = f"{view.role}, {view.memory_text}" if view.role else view.memory_text
    row = stepped.allocating_row(view.buffer)
    row = stepped.row(step) if row is None else row
    return cite(stepped.run.trace, role, row, f"{what}: {detail}")


def _count_text(outputs: list[DifferingElements]) -> str:
    return outputs[0].count_text(sum(each.count for each in outputs))


def _extra_text(diff: ValueDiff, extra: ExtraOutput, sides: tuple[str, str]) -> str:
    label, name = diff.sides[extra.side].label(extra.step), sides[extra.side]
    if extra.elements:
        return f"{label} changes the result only in {name}: {extra.elements.count_text()}"
    return f"{label} writes a result of {counted(extra.size, 'byte')} that only {name} has"


def difference_text(diff: ValueDiff, sides: tuple[str, str]) -> str:
    """For `diff`, in one sentence."""
    stepped = diff.sides[0]
    if diff.extra:
        return f"in launch {stepped.number:,}, {_extra_text(diff, diff.extra, sides)}"
    assert diff.first
    step, output = diff.first.steps[0], diff.first.outputs[0]
    return (
        f"in launch {stepped.number:,}, {stepped.label(step)}, from {stepped.location(step)}, is "
        f"the first whose output differs: in {output.views[0].text(stepped)}, {output.text(sides)}"
    )


def _difference_lines(
    diff: ValueDiff, first: NodeDifference, sides: tuple[str, str]
) -> list[Evidence]:
    (one, other), (step, other_step) = diff.sides, first.steps
    label = other.label(other_step)
    replaced = "" if label == one.label(step) else f"; {sides[1]} has {label} here"
    lines = [one.cite(step, "", replaced)]
    for role, buffers in ("output", first.outputs), ("input", first.inputs):
        details = [each.text(sides) for each in buffers[:_BUFFERS_SHOWN]]
        if len(buffers) > _BUFFERS_SHOWN:
            details[-1] += f"; and {counted(len(buffers) - _BUFFERS_SHOWN, f'more {role}')}"
        for each, detail in zip(buffers, details, strict=False):
            lines.append(buffer_line(one, step, role, each.views[0], detail))
    later = len(diff.differing) - 1
    verb = "differs" if later == 1 else "differ"
    return [
        *lines,
        one.cite_launch(f"; {counted(later, 'later node')} {verb} too" if later else ""),
    ]


def _extra_finding(diff: ValueDiff, extra: ExtraOutput, sides: tuple[str, str]) -> Finding:
    stepped, step = diff.sides[extra.side], extra.step
    detail = extra.elements.text(sides) if extra.elements else "the other trace does not write it"
    evidence = [
        stepped.cite(step, "", f", in {sides[extra.side]}"),
        buffer_line(stepped, step, "output", extra.view, detail),
        stepped.cite_launch(),
    ]
    advice = "the two graphs do different work; `graphreel diff` shows the calls that differ"
    return node_finding(stepped, step, "values", _extra_text(diff, extra, sides), evidence, advice)


def difference_finding(diff: ValueDiff, sides: tuple[str, str]) -> Iterator[Finding]:
    if diff.extra:
        yield _extra_finding(diff, diff.extra, sides)
    if not (first := diff.first):
        return
    if first.inputs:
        advice = "an input differs already, so look at what wrote it before the launch"
    elif all(each.is_rounding for each in first.outputs) and not diff.tolerance.rtol:
        advice = "the difference is within rounding error; use --rtol to find the first larger one"
    elif not first.has_all_inputs:
        advice = "these files leave out a large input of the node; bisect the recordings to see it"
    else:
        advice = "the outputs of all its dependencies match, so look at its kernel and arguments"
    stepped, step = diff.sides[0], first.steps[0]
    message = (
        f"{stepped.label(step)} is the first whose output differs: {_count_text(first.outputs)}"
    )
    evidence = _difference_lines(diff, first, sides)
    yield node_finding(stepped, step, "values", message, evidence, advice)


def repeat_finding(diff: ValueDiff) -> Iterator[Finding]:
    if not (first := diff.first):
        return
    stepped, step = diff.sides[0], first.steps[0]
    rounds = all(each.is_rounding for each in first.outputs)
    yield node_finding(
        stepped,
        step,
        "nondeterministic",
        f"{stepped.label(step)} gives other values from the same inputs: "
        f"{_count_text(first.outputs)}",
        _difference_lines(diff, first, ("one replay", "the next")),
        "atomic adds round differently in each order; use --rtol to ignore this"
        if rounds
        else "this is more than rounding: look for atomics or a race between the kernel's threads",
        "note" if rounds else "warning",
    )


def final_state_finding(
    stepped: SteppedLaunch, diff: FinalStateDiff, severity: Severity
) -> Iterator[Finding]:
    if not diff.first:
        return
    step, elements = diff.first
    text = elements.text(("the recording", "the replay"))
    yield node_finding(
        stepped,
        step,
        "values",
        f"{stepped.label(step)} is the first whose final output differs from the recording: "
        f"{elements.count_text()}",
        [
            stepped.cite(step, ""),
            buffer_line(stepped, step, "output", elements.views[0], text),
            stepped.cite_launch(),
        ],
        "a recording holds only the memory at the end of the launch, so an earlier node can be "
        "the cause",
        severity,
    )


def _race_finding(stepped: SteppedLaunch, race: NodeRace) -> Finding:
    steps, elements = (race.first, race.second), race_elements(stepped, race)
    labels = [stepped.label(step) for step in steps]
    numbers = [stepped.run.nodes.number[stepped.values.steps[step].node] for step in steps]
    text = elements.text(("this order", "the other"))
    rest = [buffer_line(stepped, race.second, "memory", elements.views[0], text)]
    rest.append(stepped.cite_launch())
    roles = ["writes" if each else "reads" for each in race.writers]
    lines = [stepped.cite(step, role) for step, role in zip(steps, roles, strict=True)]
    both, count = f"{labels[0]} and {labels[1]}", counted(race.count, "byte")
    if race.is_rounding:
        message = f"{both} add to the same values in either order, and the sums round differently"
        advice = "that is harmless if the adds are atomic; an edge between the two fixes the order"
        evidence = lines + rest
        return node_finding(
            stepped, steps[0], "nondeterministic", message, evidence, advice, "note"
        )
    advice = (
        f"add an edge from node {numbers[0]} to node {numbers[1]}: in a capture, make the second "
        "one's stream wait for the first"
    )
    if all(race.writers):
        message = f"{both} write the same {count}, and no edge orders them"
        advice += "; or give each its own memory"
        return node_finding(stepped, steps[0], "race", message, lines + rest, advice)
    # The one whose output differs is the one that reads what the other writes.
    reader = race.writers.index(True) if any(race.writers) else 1
    message = (
        f"{labels[reader]} reads what {labels[1 - reader]} writes, and no edge orders them: "
        f"{count} of its output depend on which runs first"
    )
    lines = [stepped.cite(steps[reader], "reads"), stepped.cite(steps[1 - reader], "writes")]
    return node_finding(stepped, steps[reader], "race", message, lines + rest, advice)


def race_findings(stepped: SteppedLaunch) -> Iterator[Finding]:
    """Pairs from the same two lines are one finding."""
    folded: dict[object, Finding] = {}
    for race in stepped.values.races:
        new = _race_finding(stepped, race)
        key = new.code, tuple(line.source or line.call for line in new.evidence[:2])
        folded[key] = replace(folded[key], count=folded[key].count + 1) if key in folded else new
    return iter(folded.values())


def _non_finite_line(stepped: SteppedLaunch, role: str, found: NonFinite) -> Evidence:
    kinds = " and ".join(f"{count:,} {name}" for name, count in found.counts.items())
    detail = f"{kinds} as {found.typed}, the first at {found.view.element_text(found.first)}"
    return buffer_line(stepped, found.step, role, found.view, detail)


def non_finite_findings(stepped: SteppedLaunch, origin: NonFiniteOrigin) -> Iterator[Finding]:
    if origin.carrier:
        output, source = origin.carrier
        yield node_finding(
            stepped,
            output.step,
            "non-finite",
            f"in launch {stepped.number:,}, {stepped.label(output.step)} is the first to write "
            f"{' and '.join(output.counts)}, and its input already held "
            f"{' and '.join(source.counts)}",
            [
                stepped.cite(output.step, ""),
                _non_finite_line(stepped, "input", source),
                _non_finite_line(stepped, "output", output),
                stepped.cite_launch(),
            ],
            "look at what wrote that input: earlier work, or an earlier launch",
        )
    if found := origin.maker:
        later = f"; {counted(origin.later, 'later node')} with some too" if origin.later else ""
        advice = "look for an overflow, a division by zero or a value outside a function's domain"
        if found.typed.is_guess:
            advice += "; if the type is guessed wrong, pass --dtype"
        yield node_finding(
            stepped,
            found.step,
            "non-finite",
            f"in launch {stepped.number:,}, {stepped.label(found.step)} is the first to write "
            f"{' and '.join(found.counts)} that was not in its inputs",
            [
                stepped.cite(found.step, ""),
                _non_finite_line(stepped, "output", found),
                stepped.cite_launch(later),
            ],
            advice,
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
    step, when = stop.step, _STAGES.get(stop.stage, "")
    node = f"{stepped.label(step)} of {launched_text(stepped.run, stepped.launch_row)}"
    causes = list(_freed_lines(stepped, step))
    evidence = [stepped.cite(step, ""), *causes, stepped.cite_launch()]
    if stop.kind == "hang":
        advice = "it may wait for the host or for a parallel node; if it is slow, raise --timeout"
        message = f"{node} hangs{when}: {stop.detail}"
        return node_finding(stepped, step, "hang", message, evidence, advice)
    if stop.kind == "crash":
        message = f"the runtime crashed in {stepped.label(step)}{when} ({stop.detail})"
        return node_finding(stepped, step, "crash", message, evidence)
    severity: Severity = "error"
    if causes:
        advice = "keep the buffer alive for as long as the graph, or update the node before launch"
    elif stop.stage == "races":
        advice = "it needs the work of a node that it has no edge from"
    elif is_other_code or not any(each.after for each in stepped.values.regions):
        advice = "run compute-sanitizer on this kernel to find the instruction"
    else:
        severity = "warning"
        advice = (
            "the launch did not fault in the recording, so the node reads out of bounds, or uses "
            "memory that is not recorded, such as memory from `malloc` in an earlier kernel"
        )
    message = f"{node} faults{when}: {stop.detail}"
    return node_finding(stepped, step, "device-fault", message, evidence, advice, severity)


def freed_findings(stepped: SteppedLaunch) -> Iterator[Finding]:
    """For a recorded fault that the replay did not meet. A copy into freed memory is never made."""
    for step, own in enumerate(stepped.values.steps):
        if own.outcome != "ran" and (lines := [*_freed_lines(stepped, step)]):
            message = f"{stepped.label(step)} uses memory that was freed, so it was not replayed"
            evidence = [stepped.cite(step, ""), *lines]
            yield node_finding(stepped, step, "device-fault", message, evidence)
            return
    yield finding(
        "device-fault",
        "the launch faulted in the recording, and no node does in the replay",
        [stepped.cite_launch()],
        "the fault may need other inputs, or be in other work, which `graphreel check` lists",
        launch=stepped.number,
    )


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
    if (stop := values.stop) and stop.stage == "values" and stop.step + 1 < len(stepped):
        yield f"{counted(len(stepped) - stop.step - 1, 'node')} after {stepped.label(stop.step)}"
    yield from values.missed


def unchecked_lines(stepped: SteppedLaunch) -> Iterator[str]:
    """Those, and the ways in which the replay was not exactly as recorded."""
    values = stepped.values
    yield from missed_lines(stepped)
    for step, nodes in _skipped_nodes(stepped, "recorded"):
        yield f"{nodes}, stepped over with its recorded output: {values.steps[step].why}"
    for step, own in enumerate(values.steps):
        if own.others:
            yield f"{counted(len(own.others), 'node')} that ran as one with {stepped.label(step)}"
    if (stop := values.stop) and stop.stage in ("pointers", "poison"):
        yield f"other contents in memory, on which {stepped.label(stop.step)} fails: {stop.detail}"
    if (stop := values.stop) and stop.stage == "rewrites":
        yield f"outputs that kept their old bytes, from {stepped.label(stop.step)} on"
    yield from values.notes
    yield from values.doubts
