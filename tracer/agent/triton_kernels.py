"""Triton: the names of a kernel's arguments, and the tensors behind its pointers."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from . import object_search, recorder, tensor_names

# Inductor says in its parameters' names what a kernel does with them.
_INDUCTOR_PARAMETER = re.compile(r"(in_out|out|in)_ptr\d+")
_CONST_POINTER = "*k"


def _access(name: str, kind: str, is_generated: bool) -> int:
    if is_generated and (match := _INDUCTOR_PARAMETER.fullmatch(name)):
        return recorder.READ if match[1] == "in" else recorder.WRITTEN
    return recorder.READ if kind.startswith(_CONST_POINTER) else 0


def _describe(signature: Mapping[str, Any], values: Mapping[str, Any], is_generated: bool) -> None:
    """`signature` has each parameter's type. A constant is compiled in, and is no argument."""
    kinds = {name: kind for name, kind in signature.items() if kind != "constexpr"}
    views = []
    with tensor_names.reading_tensors():
        for name, kind in kinds.items():
            if view := object_search.tensor_view(values.get(name)):
                views.append(recorder.with_access(view, _access(name, str(kind), is_generated)))
    # A tuple or a tensor descriptor becomes several arguments, so the later ones cannot be counted.
    names = []
    for name, kind in kinds.items():
        if not isinstance(kind, str) or kind.startswith("tensordesc"):
            break
        names.append(name)
    recorder.describe_kernel(b"", recorder.encoded(",".join(names)), b"".join(views), len(views))


@recorder.guarded("the names of some Triton kernels' arguments")
def _describe_compiled(kernel: Any, values: Sequence[Any]) -> None:
    source = kernel.src
    if hasattr(source, "fn"):
        named = dict(zip(source.fn.arg_names, values, strict=False))
        _describe(source.signature, named, source.fn.__name__.startswith("triton_"))


def attach(triton: Any) -> None:
    """Triton calls this method with the arguments of each launch, just before it."""
    kernel_class = triton.compiler.CompiledKernel
    launch_metadata = kernel_class.launch_metadata

    def describe_launch(kernel: Any, grid: Any, stream: Any, *values: Any) -> Any:
        if recorder.observing.value:
            _describe_compiled(kernel, values)
        return launch_metadata(kernel, grid, stream, *values)

    recorder.replace_function(kernel_class, "launch_metadata", describe_launch)


@recorder.guarded("the tensors of some torch.compile kernels")
def _describe_generated(kernel: Any, values: Sequence[Any]) -> None:
    signature = kernel.triton_meta["signature"]
    _describe(signature, dict(zip(signature, values, strict=False)), is_generated=True)


def attach_inductor(heuristics: Any) -> None:
    """Inductor launches its Triton kernels without Triton."""
    run = heuristics.CachingAutotuner.run

    def describe_and_run(kernel: Any, *values: Any, **options: Any) -> Any:
        if recorder.observing.value:
            _describe_generated(kernel, values)
        return run(kernel, *values, **options)

    recorder.replace_function(heuristics.CachingAutotuner, "run", describe_and_run)
