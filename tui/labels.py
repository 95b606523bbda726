"""Short phrases that lists and details share."""

import re
import time
from functools import lru_cache

from graphreel.analysis.evidence_text import function_name
from graphreel.analysis.updates.explanation import recorded_release
from graphreel.format.records import Kernel
from graphreel.model.labels import work_label
from graphreel.model.run import Run
from graphreel.report.measures import bytes_text
from graphreel.tui.lines import Line, line

_LAST_YEAR_9999 = 253_402_000_000
_FUNCTOR = re.compile(r"::(\w*Functor\w*|\w+_(?:kernel_cuda|kernel_impl|cuda_out|cuda))[<(,>]")
_WRAPPERS = re.compile(r"[AB]UnaryFunctor|BinaryFunctor|gpu_kernel_impl")


@lru_cache(maxsize=1 << 12)
def _functor(kernel: Kernel) -> str:
    """PyTorch runs most operations through a few kernels, and names them in a template argument."""
    if "elementwise" not in kernel.demangled[:100]:
        return ""
    found = (name for name in _FUNCTOR.findall(kernel.demangled) if not _WRAPPERS.match(name))
    return re.sub(r"(CUDA)?Functor(On\w+?(?=_))?_?|_(kernel|cuda).*", "", next(found, "")).lower()


def work_text(run: Run, row: int) -> Line:
    """`softmax`, `elementwise_kernel<add>`, `memcpy 4 KiB`."""
    calls, name = run.calls, work_label(run.trace, row)
    kind, more = calls.operation(row).kind, ""
    if kind == "kernel":
        functor = _functor(run.trace.definitions.kernels[calls["kernel"][row]])
        more = f"<{functor}>" if functor else ""
    elif size := bytes_text(calls, row):
        more = f" {size}"
    elif kind in ("record_event", "wait_event"):
        more = f" {calls['event'][row]}"
    return line(name, (more, "dim"))


def call_label(run: Run, row: int) -> str:
    return f"call {run.calls['number'][row]:,}"


def function_text(run: Run, row: int) -> str:
    """The vendor's function. A framework's hook goes by what it means."""
    function = function_name(run, row)
    return run.calls.operation(row).name if "::" in function else function


def source_location(run: Run, row: int) -> str:
    return frame.place if (frame := run.trace.source(row)) else ""


def clock_text(run: Run, row: int) -> str:
    seconds, rest = divmod(run.trace.header.started + int(run.calls["start"][row]), 10**9)
    moment = time.localtime(min(seconds, _LAST_YEAR_9999))
    return f"{time.strftime('%H:%M:%S', moment)}.{rest // 1000:06}"


def side_text(run: Run) -> tuple[str, str]:
    """How and on what runtime a trace was made, and its device and file."""
    header = run.trace.header
    devices = dict.fromkeys(
        "soft GPU" if each.kind == "soft" else each.name for each in header.devices
    )
    return f"{'replayed' if header.origin else 'recorded'} on {recorded_release(run)}", " · ".join(
        [*devices, *[path.name for path in [run.trace.path] if path]]
    )
