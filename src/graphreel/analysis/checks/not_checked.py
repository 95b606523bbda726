"""What this trace does not let the checks see. A report ends with it."""

import re
from collections.abc import Iterator

import numpy as np

from graphreel.analysis.checks.registry import check
from graphreel.analysis.findings import Unchecked
from graphreel.format.endings import ending_text
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import distinct
from graphreel.model.graphs import MAX_NESTING
from graphreel.model.guesses import framework_of
from graphreel.model.run import Run
from graphreel.spec.effects import Effect
from graphreel.spec.enums import INSTANTIATE_FLAGS
from graphreel.spec.frameworks import SHARED_POOL
from graphreel.text import counted, shortened

# The folder of each framework's Python code, and the start of its libraries' names.
_FRAMEWORK_FILES = {
    "PyTorch": re.compile(r"-packages/torch/.*\.py$|(^|/)lib(torch|c10)[^/]*$"),
    "JAX": re.compile(r"-packages/(jax|jaxlib|jax_plugins)/|(^|/)xla_\w+_plugin\.so$"),
    "CuPy": re.compile(r"-packages/cupy(_backends)?/"),
}
_WHY_NO_LINES = re.compile(r"no (source|Python) lines|native lines")


def _made_calls(run: Run, framework: str) -> bool:
    frames = run.trace.definitions.frames
    paths = {path for frame in frames for path in (frame.file, frame.module)}
    is_in_stacks = any(map(_FRAMEWORK_FILES[framework].search, paths))
    return is_in_stacks or framework in map(framework_of, run.trace.definitions.kernels)


def _allocators(run: Run) -> Iterator[str]:
    allocations = run.derived(Allocations)
    is_shared = run.calls.at("flags", allocations.allocated) & SHARED_POOL != 0
    reserving = allocations.is_block & ~is_shared
    is_pytorch = _made_calls(run, "PyTorch")
    if is_pytorch and not reserving.any():
        yield "PyTorch's blocks: its allocator reported none, so only the driver's frees were seen"
    elif is_pytorch and allocations.on_host.any() and not allocations.on_host[reserving].any():
        yield "PyTorch's pinned blocks: their frees were not seen, so a stale host pointer can hide"
    if _made_calls(run, "JAX"):
        yield "frees inside JAX's own allocator, which the driver does not see"
    if not np.any(allocations.is_block & is_shared) and _made_calls(run, "CuPy"):
        yield "frees inside CuPy's own allocator, which the driver does not see"


def _lines(run: Run) -> Iterator[str]:
    header, rows = run.trace.header, run.calls.rows("launch_graph", "begin_capture", "instantiate")
    _, first = np.unique(run.calls.at("stack", rows), return_index=True)
    frames = [run.trace.source(row) for row in rows[first].tolist()]
    modules = sorted(
        {frame.place.rpartition("+")[0] for frame in frames if frame and not frame.line}
    )
    # Where no frame at all has a line, the recorder has left a note that says why.
    if not modules or any(map(_WHY_NO_LINES.search, header.notes)):
        return
    if header.ending.how in ("running", "unknown"):
        yield "source lines: they are looked up when `record` finishes the trace, and it has not"
    else:
        names = ", ".join(shortened(modules, 3))
        yield f"source lines: {names} has no debug information (build with -g)"


def _gaps(run: Run) -> Iterator[str]:
    calls, header, kernels = run.calls, run.trace.header, run.trace.definitions.kernels
    if not header.complete:
        yield f"what came after the last call: {header.stopped or ending_text(header.ending)}"
    if not len(run.launches):
        yield "launches: the program launched no graph"
    yield from header.notes
    if run.graphs.is_too_deep:
        run.limits.report("child graphs that are nested too deeply", MAX_NESTING)
    if count := len(calls.rows("unknown")):
        yield f"{counted(count, 'call')} that this release does not know"
    unknown = np.array([False, *(kernel.parameters is None for kernel in kernels[1:])])
    if unknown.any() and (count := len(distinct(calls["kernel"][unknown[calls["kernel"]]]))):
        yield f"the arguments of {counted(count, 'kernel')} whose layout the runtime did not tell"
    if np.any(distinct(run.executables.flags) & INSTANTIATE_FLAGS["DEVICE_LAUNCH"]):
        yield "launches and updates that kernels made from the device"
    if len(calls.rows(Effect.SHARES_MEMORY)):
        yield "what other processes did with shared memory"


@check()
def blind_spots(run: Run) -> Iterator[Unchecked]:
    yield from map(Unchecked, (*_gaps(run), *_lines(run), *_allocators(run)))
    yield Unchecked("pointers that are stored in memory, and buffers in ordinary host memory")
    yield Unchecked("races between the nodes of one graph (`graphreel bisect`)")
    yield Unchecked(
        "what kernels compute: if the graph gives other numbers than eager mode, "
        "run `graphreel compare`"
    )
