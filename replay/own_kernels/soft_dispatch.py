"""The user's kernels on the soft GPU, which takes their dispatches and runs none of their code."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from graphreel.format.trace import Trace
from graphreel.replay.backends.base import Backend
from graphreel.replay.own_kernels.matching import OwnKernels
from graphreel.replay.worker.kernels import KernelLoader
from graphreel.text import counted


def dispatch_own_kernels(
    paths: Sequence[Path], trace: Trace, kernels: KernelLoader, backend: Backend
) -> Iterator[str]:
    """Puts them in the places of the stand-ins. Yields the labels that say so."""
    wanted = {number: trace.definitions.kernels[number] for number in kernels.stand_ins}
    own = OwnKernels(paths, wanted, backend)
    for number, match in own.matches.items():
        kernels.stand_in_functions[number] = match.function
    names = ", ".join(path.name for path in paths)
    yield f"{len(own.matches):,} of {counted(len(wanted), 'kernel')} are dispatched from {names}"
    yield from (f"replaced by a stand-in: {why}" for why in own.problems.values())
