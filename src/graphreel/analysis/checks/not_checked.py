"""What this trace does not let the checks see. A report ends with it."""

from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Unchecked
from graphreel.format.endings import ending_text
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import distinct
from graphreel.model.run import Run
from graphreel.spec.enums import INSTANTIATE_FLAGS
from graphreel.text import counted


def _mentions(run: Run, *words: str) -> bool:
    definitions = run.trace.definitions
    names = {name for frame in definitions.frames for name in (frame.file, frame.module)}
    names.update(kernel.name for kernel in definitions.kernels)
    return any(word in name for name in names for word in words)


def _allocators(run: Run) -> Iterator[str]:
    allocations = run.derived(Allocations)
    if not allocations.is_block.any() and _mentions(run, "/torch/", "libtorch", "_ZN2at6native"):
        yield "PyTorch's blocks: its allocator reported none, so only frees to the driver were seen"
    pinned = allocations.is_block & allocations.on_host
    if allocations.is_block.any() and allocations.on_host.any() and not pinned.any():
        yield "PyTorch's pinned blocks: their frees were not seen, so a stale host pointer can hide"
    for name, words in {"JAX": ("/jax/", "/jaxlib/", "xla_"), "CuPy": ("/cupy/", "cupy_")}.items():
        if _mentions(run, *words):
            yield f"frees inside {name}'s own allocator, which the driver does not hear of"


def _lines(run: Run) -> Iterator[str]:
    header, rows = run.trace.header, run.calls.rows("launch_graph", "begin_capture", "instantiate")
    _, first = np.unique(run.calls.at("stack", rows), return_index=True)
    frames = [run.trace.source(row) for row in rows[first[:200]].tolist()]
    modules = sorted(
        {frame.place.rpartition("+")[0] for frame in frames if frame and not frame.line}
    )
    # Where no frame at all has a line, the recorder has left a note that says why.
    if not modules or any("lines" in note for note in header.notes):
        return
    if header.ending.how in ("running", "unknown"):
        yield "source lines: they are looked up when `record` finishes the trace, and it has not"
    else:
        yield f"source lines: {', '.join(modules[:3])} has no debug information (build with -g)"


def _gaps(run: Run) -> Iterator[str]:
    calls, header, kernels = run.calls, run.trace.header, run.trace.definitions.kernels
    if not header.complete:
        yield f"what came after the last call: {header.stopped or ending_text(header.ending)}"
    if not len(run.launches):
        yield "launches: the program launched no graph"
    yield from header.notes
    if count := len(calls.rows("unknown")):
        yield f"{counted(count, 'call')} that this release does not know"
    unknown = np.array([False, *(kernel.parameters is None for kernel in kernels[1:])])
    if unknown.any() and (count := len(distinct(calls["kernel"][unknown[calls["kernel"]]]))):
        yield f"the arguments of {counted(count, 'kernel')} whose layout the runtime did not tell"
    if np.any(distinct(run.executables.flags) & INSTANTIATE_FLAGS["DEVICE_LAUNCH"]):
        yield "launches and updates that kernels made from the device"
    if len(calls.rows("import_memory", "import_physical", "export_memory", "export_physical")):
        yield "what other processes did with shared memory"


@check()
def blind_spots(run: Run) -> Iterator[Unchecked]:
    yield from map(Unchecked, (*_gaps(run), *_lines(run), *_allocators(run)))
    yield Unchecked("pointers that are stored in memory, and buffers in ordinary host memory")
    yield Unchecked(
        "what kernels compute, and races between the nodes of one graph (`graphreel bisect`)"
    )
