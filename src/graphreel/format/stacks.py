"""Stacks as indices into one list of frames."""

from collections.abc import Callable, Iterable

import msgspec

from graphreel.format.records import Definitions, Frame


def intern_stacks(stacks: Iterable[Iterable[Frame]]) -> tuple[list[Frame], list[tuple[int, ...]]]:
    indices: dict[Frame, int] = {}
    numbered = [
        tuple(indices.setdefault(frame, len(indices)) for frame in stack) for stack in stacks
    ]
    return list(indices), numbered


def rewrite_stacks(
    definitions: Definitions, rewrite: Callable[[list[Frame]], Iterable[Frame]]
) -> Definitions:
    """Each stack keeps its index, so the calls need no change."""
    frames, stacks = intern_stacks(
        rewrite([definitions.frames[index] for index in stack]) for stack in definitions.stacks
    )
    return msgspec.structs.replace(definitions, frames=frames, stacks=stacks)
