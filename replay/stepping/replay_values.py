"""`replay --values` and `replay --kernels`: adds the values after each node to a replay's trace."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace as changed
from pathlib import Path

from msgspec.structs import replace

from graphreel.analysis.values.coverage import coverage_text, unchecked_lines
from graphreel.analysis.values.final_state import compare_final_state
from graphreel.analysis.values.stepped import SteppedLaunch
from graphreel.format.replayed import MemoryComparison, RuntimeFailure
from graphreel.format.trace import Trace
from graphreel.format.values import with_values
from graphreel.replay.protocol import UnavailableError
from graphreel.replay.replaying import Replay, replay_trace
from graphreel.replay.stepping.launch_selection import choose_launches
from graphreel.replay.stepping.run_steps import TargetOptions, step_through
from graphreel.replay.stepping.step_plan import StepOptions
from graphreel.replay.targets import has_amd_gpu

_ON_SOFT = "no kernel values were compared: the soft GPU runs no kernel code"


def _comparison(stepped: SteppedLaunch) -> MemoryComparison:
    ending, values = compare_final_state(stepped), stepped.values
    if any(each.kind == "soft" for each in stepped.run.trace.header.devices):
        caveat = "it was recorded on the soft GPU, which computes no values to compare with"
    elif not ending.compared_bytes:
        caveat = "no output of a node that ran lasts to the end"
    else:
        caveat = f"first in the output of {stepped.label(ending.first[0])}" if ending.first else ""
    return MemoryComparison(values.call, ending.compared_bytes, ending.differences, caveat)


def _with_node_values(replay: Replay, kernels: tuple[Path, ...], where: TargetOptions) -> Replay:
    run, labels, launches = replay.original, list(replay.labels), list[SteppedLaunch]()
    account = replace(replay.account)
    if replay.device.kind == "soft":
        labels.append(_ON_SOFT)
    else:
        starts = choose_launches(run, None, prefer_fault=False)
        where = changed(where, on=replay.runtime.vendor)
        launches = [each.first for each in step_through(run, starts, StepOptions(kernels), where)]
    names = ", ".join(path.name for path in kernels)
    for stepped in launches:
        code = f"the code of {names}" if kernels else "the recorded code"
        labels.append(
            f"launch {stepped.number:,}: {coverage_text(stepped)}, one by one, with {code}"
        )
        labels += [f"not checked: {line}" for line in unchecked_lines(stepped)]
        if kernels:
            account.comparisons = [*account.comparisons, _comparison(stepped)]
        if (stop := stepped.values.stop) and stop.stage == "values":
            detail = f"{stepped.label(stop.step)}: {stop.detail}"
            fault = RuntimeFailure(
                stepped.values.call, "hang" if stop.kind == "hang" else "crash", detail
            )
            account.faults = [*account.faults, fault]
    header = replay.trace.header
    assert header.origin
    header = replace(header, origin=replace(header.origin, labels=labels))
    trace = changed(replay.trace, header=header, blobs=account.as_blobs())
    if launches:
        values, changes = [each.values for each in launches], [each.blobs for each in launches]
        trace = with_values(trace, values, changes, run.trace)
    return Replay(run, trace)


def replay_with_values(
    trace: Trace,
    kernels: tuple[Path, ...],
    where: TargetOptions,
    relocate: bool = False,
    progress: Callable[[int], None] = lambda row: None,
) -> Replay:
    """With `kernels`, the values are theirs, and a launch's end is held against the recording."""

    def on(target: TargetOptions) -> Replay:
        options = target.device, target.driver, not kernels, relocate, target.timeout
        replay = replay_trace(
            trace, target.on, *options, progress=progress, kernels=kernels, version=target.version
        )
        return _with_node_values(replay, kernels, target)

    # A real GPU of the other vendor has values, and the soft GPU has none.
    is_free = not (where.on or where.driver or where.device == "soft")
    if kernels and is_free and trace.header.vendor == "hip" and not has_amd_gpu():
        with suppress(UnavailableError):
            return on(changed(where, on="cuda"))
    return on(where)
