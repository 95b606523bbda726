"""Finds each of a trace's kernels in the user's files, by its name and its argument layout."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from ctypes import byref, c_size_t
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.format.records import ArgumentLayout, Kernel
from graphreel.model.kernels import short_name
from graphreel.replay.backends.base import Backend, RuntimeCallError
from graphreel.replay.own_kernels.containers import amd_layouts
from graphreel.replay.own_kernels.images import images_of
from graphreel.spec.enums import RESULT
from graphreel.text import counted


@dataclass(frozen=True)
class KernelMatch:
    image: int
    """An index into `images`."""
    function: int


def _cuda_layout(backend: Backend, function: int) -> Iterator[tuple[int, int]]:
    if not backend.has("cuFuncGetParamInfo"):
        raise GraphreelError(
            f"{backend.runtime.release} cannot tell a kernel's argument layout",
            "--kernels needs a driver with CUDA 12.4 or newer.",
        )
    offset, size, index = c_size_t(), c_size_t(), 0
    with suppress(RuntimeCallError):
        while True:
            backend.call("FuncGetParamInfo", function, index, byref(offset), byref(size))
            yield offset.value, size.value
            index += 1


def _layout_difference(own: ArgumentLayout, recorded: ArgumentLayout) -> str:
    for number, (one, other) in enumerate(zip(own, recorded, strict=False), 1):
        if one != other:
            return (
                f"argument {number} has {counted(one[1], 'byte')} at offset {one[0]}, "
                f"where the trace has {other[1]} at {other[0]}"
            )
    return f"it takes {counted(len(own), 'argument')}, where the trace has {len(recorded)}"


class OwnKernels:
    """Each wanted kernel, by its number in the trace, ends up in `matches` or in `problems`."""

    def __init__(
        self, paths: Sequence[Path], wanted: Mapping[int, Kernel], backend: Backend
    ) -> None:
        self._backend = backend
        self.images: list[bytes] = []
        self.matches: dict[int, KernelMatch] = {}
        self.problems: dict[int, str] = {}
        self._modules: list[int] = []
        for path in paths:
            self._load(path, wanted)
        for number, kernel in wanted.items():
            if number in self.matches:
                self.problems.pop(number, None)
            else:
                name = short_name(kernel)
                known_as = f" ({kernel.name})" if kernel.name != name else ""
                self.problems.setdefault(number, f"the given kernels have no {name}{known_as}")

    def _load(self, path: Path, wanted: Mapping[int, Kernel]) -> None:
        refusal, before = "", len(self.images)
        for image in images_of(path, wanted.values(), self._backend):
            try:
                self._modules.append(self._backend.load_module(image))
            except RuntimeCallError as error:
                refusal = RESULT.name_of(error.result)
                continue
            self.images.append(image)
            self._match(path, {n: each for n, each in wanted.items() if n not in self.matches})
        if len(self.images) == before:
            raise GraphreelError(
                f"{self._backend.device.name} cannot load {path} ({refusal})",
                f"Build it for {self._backend.device.architecture}, or give the kernels' source.",
            )

    def _match(self, path: Path, wanted: Mapping[int, Kernel]) -> None:
        """In the image that was loaded last."""
        backend = self._backend
        layouts = amd_layouts(self.images[-1]) if backend.vendor == "hip" else None
        for number, kernel in wanted.items():
            if layouts is not None and kernel.name not in layouts:
                continue
            try:
                function = backend.function(self._modules[-1], kernel.name)
            except RuntimeCallError:
                continue
            own = layouts[kernel.name] if layouts else tuple(_cuda_layout(backend, function))
            name = f"{short_name(kernel)} in {path.name}"
            if kernel.parameters is None:
                self.problems[number] = f"the trace has no argument layout to compare {name} with"
            elif own != kernel.parameters:
                difference = _layout_difference(own, kernel.parameters)
                self.problems[number] = f"{name} has another argument layout: {difference}"
            else:
                self.matches[number] = KernelMatch(len(self.images) - 1, function)

    def global_size(self, image: int, name: str) -> int:
        """0 if the image has no such global."""
        with suppress(RuntimeCallError):
            return self._backend.find_global(self._modules[image], name)[1]
        return 0
