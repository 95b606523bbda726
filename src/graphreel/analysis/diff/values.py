"""The bytes that a replay's launches left other than recorded."""

from collections import Counter

from graphreel.analysis.diff.aligned_runs import AlignedRuns
from graphreel.format.replayed import MemoryComparison, MemoryDifference
from graphreel.format.values import has_values
from graphreel.text import counted, size_text


def _text(difference: MemoryDifference) -> str:
    what = difference.symbol or f"the {size_text(difference.size)} at {difference.address:#x}"
    return (
        f"{counted(difference.count, 'byte')} of {what} "
        f"{'differs' if difference.count == 1 else 'differ'} from the recording: "
        f"at byte {difference.offset:,} it had {difference.recorded.hex(' ', -4)}, "
        f"and the replay has {difference.replayed.hex(' ', -4)}"
    )


def compare_values(pair: AlignedRuns) -> None:
    diff, left_out = pair.diff, Counter[str]()
    one, other = (account.comparisons for account in pair.replay_records)
    by_call, are_two = {each.call: each for each in other}, one != other
    for comparison in other + [each for each in one if by_call.get(each.call) != each]:
        if (row := pair.first.calls.row_of(comparison.call)) is None:
            continue
        if not comparison.compared_bytes:
            # Without a caveat, the launch reaches no memory.
            left_out.update(filter(None, [comparison.caveat]))
            continue
        differing = sum(each.count for each in comparison.differences)
        diff.compared_bytes += comparison.compared_bytes
        diff.differing_bytes = (diff.differing_bytes or 0) + differing
        caveat = f" ({comparison.caveat})" if comparison.caveat else ""
        for difference in comparison.differences if are_two else ():
            pair.report("values", row, _text(difference) + caveat, "a launch leaves other bytes")
    for why, count in left_out.items():
        diff.notes.append(f"the memory of {counted(count, 'launch')} was not compared: {why}")


def compare_node_values(pair: AlignedRuns) -> None:
    """Where both traces hold the values after each node, the first node that differs."""
    if not (has_values(pair.first.trace) and has_values(pair.second.trace)):
        return
    from graphreel.analysis.values.coverage import missed_lines, unchecked_lines
    from graphreel.analysis.values.findings import difference_text
    from graphreel.analysis.values.launch_pairing import unpaired_lines
    from graphreel.analysis.values.trace_diff import diff_values, pair_stored_launches

    diff = pair.diff
    runs = pair.first, pair.second
    launches = pair_stored_launches(*runs)
    diff.notes += unpaired_lines(launches, runs, diff.sides)
    for run, rows in zip(runs, launches.unpaired, strict=True):
        numbers = run.calls["number"][rows].tolist()
        diff.not_compared += [MemoryComparison(n, caveat="it has no partner") for n in numbers]
    for found in diff_values(pair.first, pair.second):
        stepped = found.sides[0]
        diff.compared_bytes += found.compared_bytes
        if found.compared_bytes:
            diff.differing_bytes = (diff.differing_bytes or 0) + found.differing_bytes
        notes = dict.fromkeys(
            [
                *found.missed,
                *found.notes,
                *unchecked_lines(stepped),
                *unchecked_lines(found.sides[1]),
            ]
        )
        diff.notes += [f"values not compared: {note}" for note in notes]
        missed = [*found.missed, *missed_lines(stepped), *missed_lines(found.sides[1])]
        diff.not_compared += [MemoryComparison(stepped.values.call, caveat=e) for e in missed[:1]]
        if found.extra:
            message, topic = difference_text(found, diff.sides), "only one trace writes a result"
            pair.report("values", stepped.launch_row, message, topic)
        if found.first:
            step = found.first.steps[0]
            message, node = difference_text(found, diff.sides), stepped.values.steps[step].node
            topic = f"the output of {stepped.label(step)} differs"
            divergence = pair.report("values", stepped.launch_row, message, topic, node)
            divergence.source = stepped.cite(step, "").source
