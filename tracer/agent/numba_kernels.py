"""Numba: the names of a kernel's arguments, and the arrays behind its pointers."""

import sys
from collections.abc import Sequence
from typing import Any

from . import object_search, recorder, tensor_names

# An array becomes these arguments, then its shape and its strides.
_ARRAY_PARTS = ".meminfo", ".parent", ".size", ".itemsize", ""


def _read_array(array: Any) -> bytes:
    address = array.__cuda_array_interface__["data"][0]
    return recorder.array_view(address, array.dtype, array.shape, array.strides)


def _parts(name: str, kind: Any) -> list[str]:
    """The arguments that Numba makes of one parameter."""
    if hasattr(kind, "ndim"):
        axes = [f".{part}[{axis}]" for part in ("shape", "strides") for axis in range(kind.ndim)]
        return [name + part for part in (*_ARRAY_PARTS, *axes)]
    if hasattr(kind, "types"):
        members = enumerate(kind.types)
        return [part for index, member in members for part in _parts(f"{name}[{index}]", member)]
    return [f"{name}.real", f"{name}.imag"] if hasattr(kind, "underlying_float") else [name]


@recorder.guarded("the names of some Numba kernels' arguments")
def _describe(kernel: Any, values: Sequence[Any]) -> None:
    code = kernel.py_func.__code__
    parameters = zip(code.co_varnames[: code.co_argcount], kernel.argument_types, strict=False)
    names = [part for name, kind in parameters for part in _parts(name, kind)]
    with tensor_names.reading_tensors():
        views = list(filter(None, map(object_search.tensor_view, values)))
    recorder.describe_kernel(b"", recorder.encoded(",".join(names)), b"".join(views), len(views))


def attach(cuda: Any) -> None:
    if not (dispatcher := sys.modules.get("numba.cuda.dispatcher")):
        return  # Numba's simulator, which uses no GPU
    object_search.tensor_readers[cuda.cudadrv.devicearray.DeviceNDArrayBase] = _read_array
    launch = dispatcher._Kernel.launch

    def describe_and_launch(kernel: Any, values: Sequence[Any], *args: Any, **kwargs: Any) -> Any:
        if recorder.observing.value:
            _describe(kernel, values)
        return launch(kernel, values, *args, **kwargs)

    recorder.replace_function(dispatcher._Kernel, "launch", describe_and_launch)
