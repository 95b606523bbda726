"""The code that each step runs: the trace's, or the user's own."""

from collections import ChainMap
from dataclasses import replace as changed

from msgspec.structs import replace

from graphreel.errors import GraphreelError
from graphreel.format.records import Region
from graphreel.format.trace import Trace
from graphreel.replay.backends.base import Backend
from graphreel.replay.own_kernels.matching import OwnKernels
from graphreel.replay.stepping.flat_graph import members_of
from graphreel.replay.stepping.step_plan import StepPlan
from graphreel.replay.unreplayable import missing_code


def _kernels_of(trace: Trace, plan: StepPlan) -> list[set[int]]:
    column = trace.calls["kernel"]
    return [
        {int(column[e.param_row]) for e in members_of(group) if e.kind == "kernel"}
        for group in plan.groups
    ]


def _with_own_code(
    trace: Trace, regions: list[Region], own: OwnKernels
) -> tuple[Trace, list[Region]]:
    """The user's images take numbers after the trace's. Globals move with their kernels."""
    kernels, images = list(trace.definitions.kernels), dict[int, int]()
    first = max(each.image for each in kernels) + 1
    for kernel_id, match in own.matches.items():
        images.setdefault(kernels[kernel_id].image, match.image)
        kernels[kernel_id] = replace(kernels[kernel_id], image=first + match.image)
    kept = [each for each in regions if not each.symbol]
    for region in (each for each in regions if each.symbol and each.image in images):
        size = own.global_size(images[region.image], region.symbol)
        if size == region.size:
            kept.append(replace(region, image=first + images[region.image]))
        elif size:
            raise GraphreelError(
                f"the global {region.symbol} has {size:,} bytes in the given kernels, "
                f"and {region.size:,} in the trace"
            )
    blobs = {f"image/{first + index}": image for index, image in enumerate(own.images)}
    definitions = replace(trace.definitions, kernels=kernels)
    trace = changed(trace, definitions=definitions, blobs=ChainMap(blobs, trace.blobs))  # type: ignore[arg-type]
    return trace, sorted(kept, key=lambda each: each.address)


def prepare_code(trace: Trace, plan: StepPlan, backend: Backend) -> tuple[Trace, dict[int, str]]:
    """The trace to build steps from, and why some have no code. It updates the plan's regions."""
    values, options, used = plan.values, plan.options, _kernels_of(trace, plan)
    wanted = {n for own, s in zip(used, values.steps, strict=True) if not s.why for n in own}
    kernels, is_native = trace.definitions.kernels, trace.header.vendor == backend.vendor
    if wanted and backend.device.kind == "soft":
        raise GraphreelError(
            "the soft GPU runs no kernel code, so it has no values to look into",
            "This needs a real GPU.",
        )
    if options.kernels and not (is_native and options.only_across_vendors):
        own = OwnKernels(
            options.kernels, {kernel_id: kernels[kernel_id] for kernel_id in wanted}, backend
        )
        trace, values.regions = _with_own_code(trace, values.regions, own)
        problems = own.problems
    elif wanted and not is_native:
        raise GraphreelError(
            f"the trace's kernels are {trace.header.vendor.upper()} code, "
            f"which {backend.device.name} cannot run",
            "Pass --kernels with their source, or with a build for this GPU.",
        )
    else:
        problems = {
            kernel_id: why for kernel_id in wanted if (why := missing_code(trace, kernel_id))
        }
        # The globals of a library that never runs here, such as NCCL's, stay out.
        images = {kernels[kernel_id].image for kernel_id in wanted - problems.keys()}
        values.regions = [r for r in values.regions if not r.symbol or r.image in images]
    starts = {region.address for region in values.regions}
    for step in values.steps:
        step.pointers = [
            each
            for each in step.pointers
            if not (buffer := values.buffers[each.buffer]).symbol or buffer.address in starts
        ]
    unreplayable = {
        step: problems[min(own & problems.keys())]
        for step, own in enumerate(used)
        if own & problems.keys()
    }
    return trace, unreplayable
