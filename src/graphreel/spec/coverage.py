"""Writes the coverage page from the spec.

usage: python -m graphreel.spec.coverage > docs/coverage.md
"""

from collections.abc import Iterable, Iterator

from graphreel.spec import FAMILIES, OPERATIONS, VENDORS, Operation, Vendor
from graphreel.spec.gaps import GAPS, UNKNOWN_NODE_KINDS

_INTRODUCTION = """\
# Coverage

graphreel records {cuda} CUDA driver functions and {hip} HIP functions. Calls of CUDA's runtime API
are recorded as the driver calls that they make. A `*` marks a function whose per-thread twin
(`_ptsz`, `_ptds` or `_spt`) is recorded too.

| Replay | Meaning |
| --- | --- |
| call | Replay makes the call, or reports it as `unsupported` if the vendor has none. |
| set-up | Replay does the job in its own way, or needs nothing done. |
| skipped | The call is in the trace, and replay counts and names it. |

Tests hold every parameter, struct and constant against the headers of CUDA 12.4 and 13.5 and of
HIP 6.2 and 7.1, and against AMD's Python bindings of ROCm 10.0. They also check that each function
there, and in NVIDIA's Python bindings, is either recorded or [a known gap](#not-recorded). A newer
function passes through unrecorded. An older release of HIP lacks some functions of these tables.

HIP has been recorded with releases 6.3, 6.4 and 7.2 on the soft GPU, and never on AMD hardware. The
functions that only ROCm 10 has, such as `hipExecutionCtx…`, have never been run.

`python -m graphreel.spec.coverage > docs/coverage.md` writes this page from the spec.
"""


def _code(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def _functions(operation: Operation, vendor: Vendor) -> str:
    bindings = operation.bindings[vendor]
    twinned = {each.symbol.rpartition("_")[0] for each in bindings if each.per_thread}
    names = dict.fromkeys(each.symbol for each in bindings if not each.per_thread)
    # A mangled name is the C++ form of a function that is listed.
    return _code(
        f"{name}*" if name in twinned else name for name in names if not name.startswith("_Z")
    )


def _table(operations: list[Operation]) -> Iterator[str]:
    if all(each.marks for each in operations):
        yield "| Operation | From |\n| --- | --- |"
        yield from (f"| {each.name} | {_code(each.marks)} |" for each in operations)
        return
    yield "| Operation | CUDA | HIP | Replay |\n| --- | --- | --- | --- |"
    for each in operations:
        replay = {"call": "call", "setup": "set-up", "skip": f"skipped: {each.why_skipped}"}
        cuda, hip = (_functions(each, vendor) or "none" for vendor in VENDORS)
        yield f"| {each.name} | {cuda} | {hip} | {replay[each.replay]} |"


def coverage_page() -> str:
    counts: dict[str, int] = {
        vendor: len({binding.symbol for each in OPERATIONS for binding in each.bindings[vendor]})
        for vendor in VENDORS
    }
    lines = [_INTRODUCTION.format(**counts)]
    for title, operations in FAMILIES.items():
        lines += [f"## {title}\n", *_table(operations), ""]
    lines += ["## Not recorded\n", "| Functions | Why |\n| --- | --- |"]
    lines += [f"| {gap.title} | {gap.reason} |" for gap in GAPS]
    lines.append(
        f"| Graph nodes of the kinds {_code(UNKNOWN_NODE_KINDS)} | A call that adds or sets one is"
        " recorded as `unknown`, and `check` says so. |"
    )
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    print(coverage_page(), end="")
