"""What `reduce` keeps, where only a replay can show it."""

from collections.abc import Callable

import numpy as np

from graphreel.analysis.diff.divergence import Divergence
from graphreel.analysis.trimming.reduce_targets import ReduceTarget
from graphreel.analysis.trimming.selection import Selection, select_rows
from graphreel.analysis.trimming.trim import trim_to_rows
from graphreel.analysis.updates.explanation import recorded_result
from graphreel.analysis.updates.predict_batch import predict_batch
from graphreel.analysis.updates.verdict import RESULTS
from graphreel.analysis.updates.wording import listed
from graphreel.errors import GraphreelError
from graphreel.format.trace import Trace
from graphreel.model.arrays import find_sorted
from graphreel.model.run import Run
from graphreel.replay.replaying import Replay
from graphreel.spec.releases import ReleaseRules

ANY_DIVERGENCE = "any"
_WORST_FIRST = "crash", "hang", "values", "order"

Replayer = Callable[[Trace], Replay]


def _runtime_text(replay: Replay) -> str:
    device = "the soft GPU" if replay.device.kind == "soft" else replay.device.name
    return f"replays with {replay.runtime.release} on {device}"


def _trimmed_around(run: Run, call: int | None) -> Trace:
    return trim_to_rows(
        run, select_rows(run, Selection(calls=None if call is None else (call, call)))
    )


def _choose(replay: Replay, kind: str, call: int | None) -> Divergence:
    every = [each for each in replay.diff.divergences if each.call is not None]
    fitting = [
        each for each in every if kind in (each.kind, ANY_DIVERGENCE) and call in (None, each.call)
    ]
    if fitting:
        return min(
            fitting, key=lambda each: (each.kind not in _WORST_FIRST, each.kind == "unsupported")
        )
    calls: dict[str, list[str]] = {}
    for each in every:
        calls.setdefault(each.kind, []).append(f"{each.call:,}")
    known = [f"{name} at call {listed(numbers)}" for name, numbers in calls.items()]
    what = "divergence" if kind == ANY_DIVERGENCE else f"divergence of kind '{kind}'"
    raise GraphreelError(
        f"{_runtime_text(replay)} show no {what}" + ("" if call is None else f" at call {call:,}"),
        "\n".join(["They show:", *known]) if known else "",
    )


def _prediction(run: Run, call: int, rules: ReleaseRules) -> str:
    """What the rules expect of the call, if it is an update."""
    numbers = run.calls["number"][run.executables.updates]
    update = int(find_sorted(numbers, np.array(call)))
    return RESULTS[predict_batch(run, rules).result[update]] if update >= 0 else ""


def _with_quick_rejection(
    replay: Replay, call: int, holds: Callable[[Run], bool]
) -> Callable[[Run], bool]:
    """A replay takes a second. Where the rules were right, they can refuse a candidate at once."""
    rules, row = Run(replay.trace).rules, replay.trace.calls.row_of(call) or 0
    expected = _prediction(replay.original, call, rules)
    if recorded_result(Run(replay.trace), row) != expected.replace("CRASH", "IN_FLIGHT"):
        return holds
    return lambda smaller: _prediction(smaller, call, rules) == expected and holds(smaller)


def divergence_fault(
    run: Run, replayer: Replayer, kind: str, call: int | None = None
) -> ReduceTarget:
    """The first crash, hang or wrong effect, or else the first divergence, that fits."""
    replay = replayer(_trimmed_around(run, call))
    wanted = _choose(replay, kind, call)
    key = wanted.kind, wanted.call, wanted.topic

    def holds(smaller: Run) -> bool:
        found = replayer(smaller.trace).diff.divergences
        return any((each.kind, each.call, each.topic) == key for each in found)

    description = f"{wanted.kind} at call {wanted.call:,}: {wanted.message}"
    number = wanted.call or 0
    return ReduceTarget(
        description, (number,), _with_quick_rejection(replay, number, holds), _runtime_text(replay)
    )


def replayed_verdict_fault(run: Run, replayer: Replayer, row: int) -> ReduceTarget:
    """A refusal that a runtime must give again."""
    number, result = run.calls.value("number", row), recorded_result(run, row)

    def answer(replay: Replay) -> str:
        return recorded_result(Run(replay.trace), replay.trace.calls.row_of(number) or 0)

    replay = replayer(_trimmed_around(run, number))
    if (replayed := answer(replay)) != result:
        raise GraphreelError(
            f"call {number:,} was recorded with {result}, "
            f"and {_runtime_text(replay)} give {replayed}",
            f"To keep that difference, pass --divergence {ANY_DIVERGENCE} --call {number}.",
        )
    return ReduceTarget(
        f"{result} at call {number:,}",
        (number,),
        lambda smaller: answer(replayer(smaller.trace)) == result,
        _runtime_text(replay),
    )
