"""The sections that any recording has: memory, recapture and the work outside graphs."""

from collections import Counter
from collections.abc import Iterator, Mapping

from graphreel.analysis.profile.results import (
    CaptureCost,
    CaptureLine,
    Profile,
    SteadyStep,
    WorkKind,
)
from graphreel.report.profile.tables import (
    ProfileRow,
    ProfileSection,
    ProfileTable,
    location,
    percent,
)
from graphreel.text import counted, duration_text, size_text

_GRAPHS_NAMED = 3
_CHANGES = {
    "first": "(the first)",
    "empty": "(no nodes)",
    "shape": "a shape",
    "address": "an address",
    "value": "a value",
    "topology": "the topology",
    "nothing": "nothing",
}
_HELP_FOR_CHANGE = {
    "shape": "pad the inputs to a few fixed sizes, so that fewer graphs serve them all",
    "address": "keep the graph's inputs and parameters in place, and copy new values into them",
    "value": "keep the changing value in device memory, so that one graph serves every value",
    "topology": "keep one graph for each path through the code, and reuse it",
    "nothing": "keep the executable graph, and launch it again",
}
_FEWEST_LAUNCHES_WORTH_A_CAPTURE = 10
_CAN_BLOCK = "wait", "copy"
"""Their host time is mostly the GPU's time for earlier work."""
_NOUNS: dict[WorkKind, tuple[str, str]] = {
    "kernel": ("kernel", "kernels"),
    "copy": ("copy", "copies"),
    "wait": ("wait", "waits"),
    "update": ("graph update", "graph updates"),
    "allocation": ("allocation or free", "allocations and frees"),
}


def _graphs_text(graphs: list[int]) -> str:
    if len(graphs) > _GRAPHS_NAMED:
        return counted(len(graphs), "graph")
    return ", ".join(map(str, graphs)) or "none"


def memory_section(profile: Profile) -> ProfileSection:
    memory = profile.memory
    if not memory.pools:
        return ProfileSection("Memory", "no pool or allocation node holds memory for a graph")
    total, saves = max(memory.peak_bytes, 1), memory.sharing_saves_bytes
    share = memory.peak_bytes / max(memory.program_peak_bytes, total)
    pools = [
        ProfileRow(
            tuple(map(size_text, (each.peak_bytes, each.used_bytes, each.end_bytes))),
            (
                f"{each.pool}{'' if each.kind == 'framework' else ' (allocation nodes)'}",
                _graphs_text(each.graphs),
                location(each.source),
            ),
            each.peak_bytes / total,
            each.call,
        )
        for each in memory.pools
    ]
    held = ((pool.pool, each) for pool in memory.pools for each in pool.holders)
    holders = [
        ProfileRow(
            (size_text(each.peak_bytes), size_text(each.end_bytes)),
            (str(pool), location(each.source), each.module or ""),
            each.peak_bytes / total,
            each.call,
        )
        for pool, each in sorted(held, key=lambda each: -each[1].peak_bytes)
    ]
    graphs = [
        ProfileRow(
            (size_text(each.peak_bytes), size_text(each.kept_bytes), f"{each.launches:,}"),
            (str(each.graph), str(each.pool), location(each.source)),
            each.peak_bytes / total,
            each.call,
        )
        for each in sorted(profile.graphs, key=lambda each: -each.peak_bytes)
        if each.pool
    ]
    remarks = [f"one shared pool would save about {size_text(saves)} (predicted)"] if saves else []
    if sum(each.kind == "driver" for each in memory.pools) > 1:
        remarks.append(
            "what a graph's free nodes give back counts once, as if no graphs ran at once"
        )
    verb = "holds" if len(pools) == 1 else "hold"
    return ProfileSection(
        "Memory",
        f"{counted(len(pools), 'graph pool')} {verb} {size_text(memory.peak_bytes)} at the peak "
        f"({percent(share)} of the program's), and {size_text(memory.end_bytes)} at the end",
        # A pool that no sharing can shrink is mostly what eager mode would need too.
        share * max(saves / total, 0.1),
        remarks,
        [
            ProfileTable(
                "Pools", ("size", "used", "at end"), ("pool", "graphs", "captured"), pools, 4
            ),
            ProfileTable(
                "Allocations", ("at peak", "at end"), ("pool", "allocated", "module"), holders
            ),
            ProfileTable(
                "Graphs", ("at peak", "outputs", "launches"), ("graph", "pool", "made"), graphs, 0
            ),
        ],
        "if the graphs never run at the same time, capture them into one pool (pool= in PyTorch), "
        "the largest first"
        if saves
        else "",
    )


def _what_changed(capture: CaptureCost) -> str:
    parts = [
        capture.detail or "",
        f"(the framework says: {capture.reason})" if capture.reason else "",
    ]
    return " ".join(filter(None, parts))


def _change_rows(line: CaptureLine, total: int) -> Iterator[ProfileRow]:
    """One row for each kind of change, with its first capture as the example."""
    kinds: dict[str, list[CaptureCost]] = {}
    for capture in line.captures:
        kinds.setdefault(capture.changed, []).append(capture)
    for kind, own in kinds.items():
        time = sum(each.host_time_ns for each in own)
        names = location(line.source), _CHANGES[kind], own[0].detail or ""
        yield ProfileRow((f"{len(own):,}", duration_text(time)), names, time / total, own[0].call)


def recapture_section(profile: Profile) -> ProfileSection:
    lines, skipped = profile.captures, profile.skipped
    count, time = sum(each.count for each in lines), sum(each.host_time_ns for each in lines)
    remarks = [
        f"{location(each.source)} runs without a graph: {each.reason}"
        for each in skipped
        if each.reason
    ]
    if not count:
        return ProfileSection("Recapture", "the program captured no graph", bool(skipped), remarks)
    again = [each for line in lines for each in line.captures if each.changed in _HELP_FOR_CHANGE]
    summary = (
        f"{counted(count, 'capture')} from {counted(len(lines), 'line')} took {duration_text(time)}"
    )
    if not again:
        summary += ", and no line captured again"
    if reasons := [each.reason for each in again if each.reason]:
        others = f", and {len(set(reasons)) - 1:,} more" if len(set(reasons)) > 1 else ""
        remarks.append(f"the framework's reason: {Counter(reasons).most_common(1)[0][0]}{others}")
    kinds = [row for line in lines for row in _change_rows(line, max(time, 1))]
    kinds.sort(key=lambda row: (not row.names[2], -row.share))
    each_one = [
        ProfileRow(
            (f"{each.graph:,}", duration_text(each.host_time_ns)),
            (location(line.source), _CHANGES[each.changed], _what_changed(each)),
            each.host_time_ns / max(time, 1),
            each.call,
        )
        for line in lines
        for each in line.captures
    ]
    names = "captured", "what changed"
    launches = sum(each.launches for each in profile.graphs)
    late = [each for each in again if each.launches_before]
    if again:
        summary += f", {len(late):,} of them between launches" if late else ", all at start-up"
    is_wasteful = len(late) >= 3 and launches < _FEWEST_LAUNCHES_WORTH_A_CAPTURE * len(late)
    lost = sum(each.host_time_ns for each in again) / max(profile.duration_ns, 1)
    return ProfileSection(
        "Recapture",
        summary,
        max(lost, len(late) / max(launches, len(late), 1)) if again else bool(skipped),
        remarks,
        [
            ProfileTable(
                "By change",
                ("times", "host time"),
                (*names, "for example"),
                kinds,
                4 if again else 0,
            ),
            ProfileTable("Each capture", ("graph", "host time"), (*names, "how"), each_one, 0),
        ],
        _HELP_FOR_CHANGE[Counter(each.changed for each in late).most_common(1)[0][0]]
        if is_wasteful
        else "",
    )


def _count_text(count: float) -> str:
    return f"{count:,.1f}".removesuffix(".0")


def _work_text(counts: Mapping[WorkKind, float]) -> str:
    return ", ".join(
        f"{_count_text(counts[kind])} {nouns[round(counts[kind], 1) != 1]}"
        for kind, nouns in _NOUNS.items()
        if counts.get(kind)
    )


def _step_tables(step: SteadyStep) -> list[ProfileTable]:
    total = max(step.host_time_ns, 1)
    outside = [
        ProfileRow(
            (_count_text(each.per_step), duration_text(each.host_time_ns)),
            (each.kind, location(each.source), each.module or "", each.name),
            each.host_time_ns / total,
            each.call,
        )
        for each in step.outside
    ]
    gaps = [
        ProfileRow(
            (duration_text(each.host_time_ns),),
            (
                f"call {each.call:,}",
                location(each.source),
                _work_text(each.outside) or "no GPU work",
            ),
            each.host_time_ns / total,
            each.call,
        )
        for each in step.gaps
    ]
    return [
        ProfileTable(
            "Outside graphs",
            ("a step", "host time"),
            ("kind", "line", "module", "what"),
            outside,
            5,
        ),
        ProfileTable(
            "Gaps", ("host gap",), ("after launch", "line", "between the launches"), gaps, 2
        ),
    ]


def coverage_section(profile: Profile) -> ProfileSection:
    if not (step := profile.step):
        return ProfileSection(
            "Coverage", "the trace has no steady step: no sequence of calls repeats through the run"
        )
    counts: dict[WorkKind, float] = {}
    for each in step.outside:
        counts[each.kind] = counts.get(each.kind, 0) + each.per_step
    inside = f"{counted(step.launches, 'graph launch')} with {counted(step.nodes, 'node')}"
    remarks = [
        f"a steady step takes the host {duration_text(step.host_time_ns)} "
        f"({step.count:,} of {step.total:,} steps are alike) "
        f"and has {inside if step.launches else 'no graph launch'}",
        f"outside graphs: {_work_text(counts) or 'nothing'}",
    ]
    gaps = sum(each.host_time_ns for each in step.gaps)
    if step.gaps:
        remarks[-1] += f"; the host takes {duration_text(gaps)} between the launches"
    busy = sum(each.host_time_ns for each in step.outside if each.kind not in _CAN_BLOCK)
    splits = next((each for each in step.gaps if each.outside.get("wait")), None)
    return ProfileSection(
        "Coverage",
        f"{percent(step.outside_share)} of a step's kernels and copies run outside graphs",
        min(max(busy, gaps) / max(step.host_time_ns, 1), 1) if step.launches else 1,
        remarks,
        _step_tables(step),
        f"the host waits for the GPU at {location(splits.source)}, between two graphs; "
        "without that wait they could be one"
        if splits
        else "",
    )
