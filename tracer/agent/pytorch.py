"""PyTorch: ops, modules, tensors, and the pool of each capture."""

import ctypes
import sys
from types import CodeType
from typing import Any

from . import object_search, recorder, tensor_names, torch_layout
from .torch_modules import TorchModules

# From this version on, pinned blocks that a capture uses stay reserved for its graph.
_KEEPS_PINNED_BLOCKS = 2, 11

modules: TorchModules | None = None
capture_reasons: list[str] = []
"""Why torch.compile makes its next capture."""


def _hide_from_dynamo(torch: Any) -> None:
    """torch.compile would compile any function of the agent's that runs in a compiled region."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)

    def hide(code: CodeType) -> None:
        frames.set_code_exec_strategy(code, skip)

    recorder.on_entry_point.append(hide)
    importer = next(each for each in sys.meta_path if type(each).__name__ == "_Importer")
    for code in (*recorder.entry_points, type(importer).find_spec.__code__):
        hide(code)


def _attach_tensors(torch: Any, sizes_offset: int) -> None:
    view_type = ctypes.c_char * recorder.TENSOR_VIEW.size

    def read(tensor: Any) -> bytes:
        view = view_type()
        return (
            view.raw if recorder.read_torch_tensor(object_of(tensor), sizes_offset, view) else b""
        )

    # A subclass can override the attribute.
    object_of = torch._C.TensorBase._cdata.__get__
    object_search.tensor_readers[torch.Tensor] = read
    object_search.tensor_objects[torch.Tensor] = object_of
    tensor_names.guards.append(torch._C.DisableTorchFunction)


@recorder.guarded("some names of tensors")
def _after_capture(graph: Any, has_ended: bool) -> None:
    reason = "; ".join(dict.fromkeys(capture_reasons))
    capture_reasons.clear()
    if has_ended:
        high, low = graph.pool()
        recorder.describe_capture(high << 32 | low, recorder.encoded(reason))
    tensor_names.search_frames(modules.running_modules() if modules else ())


def _attach_captures(torch: Any) -> None:
    capture_end = torch.cuda.CUDAGraph.capture_end

    def end_and_describe(graph: Any, *args: Any, **kwargs: Any) -> Any:
        has_ended = False
        try:
            result = capture_end(graph, *args, **kwargs)
            has_ended = True
            return result
        finally:
            _after_capture(graph, has_ended)

    recorder.replace_function(torch.cuda.CUDAGraph, "capture_end", end_and_describe)


def attach(torch: Any) -> None:
    global modules
    version = str(torch.__version__)
    if tuple(map(int, version.split(".")[:2])) < _KEEPS_PINNED_BLOCKS:
        recorder.set_pinned_flags(recorder.SHARED_POOL)
    _hide_from_dynamo(torch)
    modules = TorchModules(torch)
    _attach_captures(torch)

    @recorder.guarded(f"ops and tensors, as graphreel does not know PyTorch {version}")
    def attach_structs() -> None:
        sizes_offset = torch_layout.find_sizes_offset(torch)
        _attach_tensors(torch, sizes_offset)
        torch_layout.observe_ops(torch, sizes_offset)

    attach_structs()
