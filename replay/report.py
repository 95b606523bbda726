"""A replay as text and as JSON. The lines are not yet made plain."""

from collections.abc import Iterator
from typing import Any

from graphreel.format.records import Device, Runtime
from graphreel.format.replayed import SkipRemark
from graphreel.replay.replaying import Replay
from graphreel.report.diff import diff_json, diff_lines
from graphreel.text import counted


def device_text(runtime: Runtime, device: Device) -> str:
    if device.kind == "soft":
        return f"{runtime.release} on the soft GPU (AMD's real runtime, no device code)"
    return f"{runtime.release} on {device.name}"


def _skips(replay: Replay) -> list[SkipRemark]:
    return [each for each in replay.account.remarks if each.kind != "dropped"]


def replay_lines(replay: Replay) -> Iterator[str]:
    where = device_text(replay.runtime, replay.device)
    yield f"{where}: {counted(replay.replayed, 'call')} replayed, {replay.skipped:,} skipped"
    yield from (f"  {label}" for label in replay.labels)
    for remark in _skips(replay):
        count, first = counted(len(remark.numbers), "call"), remark.numbers[0]
        yield f"  skipped {count} (first: call {first:,}): {remark.text}"
    yield from diff_lines(replay.diff, replay.original.trace)
    if replay.diff.differing_bytes:
        yield "`graphreel bisect` finds the first node whose output differs."


def replay_json(replay: Replay) -> dict[str, Any]:
    return {
        **diff_json(replay.diff),
        "device": replay.device,
        "runtime": replay.runtime,
        "replayed": replay.replayed,
        "skipped": replay.skipped,
        "set_up": replay.set_up,
        "labels": replay.labels,
        "skips": [
            {"reason": each.text, "count": len(each.numbers), "first_call": int(each.numbers[0])}
            for each in _skips(replay)
        ],
    }
