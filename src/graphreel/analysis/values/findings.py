"""What the values of a launch show, as findings."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from graphreel.analysis.findings import Evidence, Finding, Severity, cite, finding
from graphreel.analysis.values.differing_elements import DifferingElements
from graphreel.analysis.values.final_state import FinalStateDiff
from graphreel.analysis.values.node_diff import ExtraOutput, NodeDifference, ValueDiff
from graphreel.analysis.values.non_finite import NonFinite
from graphreel.analysis.values.non_finite_origin import NonFiniteOrigin
from graphreel.analysis.values.race_elements import race_elements
from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.analysis.values.views import BufferView
from graphreel.format.values import NodeRace
from graphreel.model.facts import Facts
from graphreel.model.scopes import module_text
from graphreel.text import counted

_BUFFERS_SHOWN = 3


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


def fold_repeats(findings: Iterable[Finding]) -> list[Finding]:
    """Findings of one kind about the same lines become one."""
    folded: dict[object, Finding] = {}
    for new in findings:
        key = new.code, new.severity, *(line.source or line.call for line in new.evidence[:2])
        old = folded.get(key)
        folded[key] = replace(old, count=old.count + new.count) if old else new
    return list(folded.values())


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
        is_in_message = role == "output" and len(buffers) == 1
        shown = buffers[:_BUFFERS_SHOWN]
        details = [e.values_text(sides) if is_in_message else e.text(sides) for e in shown]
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
    text = elements.values_text(("the recording", "the replay"))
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


def race_findings(stepped: SteppedLaunch) -> list[Finding]:
    return fold_repeats(_race_finding(stepped, race) for race in stepped.values.races)


def _non_finite_line(stepped: SteppedLaunch, role: str, found: NonFinite) -> Evidence:
    kinds = " and ".join(f"{count:,} {name}" for name, count in found.counts.items())
    detail = f"{kinds} as {found.typed}, the first at {found.view.element_text(found.first)}"
    return buffer_line(stepped, found.step, role, found.view, detail)


def non_finite_finding(stepped: SteppedLaunch, origin: NonFiniteOrigin) -> Finding:
    assert origin.first
    output, source = origin.first, origin.first.source
    message = (
        f"in launch {stepped.number:,}, {stepped.label(output.step)} is the first to write "
        f"{' and '.join(output.counts)}"
    )
    evidence = [stepped.cite(output.step, "")]
    if source:
        message += f", and its input already held {' and '.join(source.counts)}"
        evidence.append(_non_finite_line(stepped, "input", source))
        advice = "look at what wrote that input: work outside the graph, or an earlier launch"
    else:
        message += " that was not in its inputs"
        advice = "look for an overflow, a division by zero or a value outside a function's domain"
    if output.typed.is_guess:
        advice += "; if the type is guessed wrong, pass --dtype"
    later = f"; it reaches {counted(origin.later, 'later node')}" if origin.later else ""
    if not origin.lasts:
        later += "; none is left at the end"
    evidence += [_non_finite_line(stepped, "output", output), stepped.cite_launch(later)]
    return node_finding(stepped, output.step, "non-finite", message, evidence, advice)
