"""CuPy: the blocks of its memory pool, and the names of its arrays."""

import threading
from typing import Any

from . import object_search, recorder, tensor_names


def _read_array(array: Any) -> bytes:
    return recorder.array_view(array.data.ptr, array.dtype, array.shape, array.strides)


@recorder.guarded("some names of arrays")
def _after_capture() -> None:
    tensor_names.search_frames()


def _attach_pool(cupy: Any) -> None:
    class BlockReporter(cupy.cuda.MemoryHook):  # type: ignore[misc]
        name = "graphreel"

        @recorder.entry_point
        def malloc_postprocess(self, device_id: int, size: int, mem_ptr: int, **_: int) -> None:
            if mem_ptr:
                recorder.allocate_block(mem_ptr, size, device_id)

        @recorder.entry_point
        def free_preprocess(self, device_id: int, mem_size: int, mem_ptr: int, **_: int) -> None:
            recorder.free_block(mem_ptr, mem_size, device_id)

    BlockReporter().__enter__()
    # Each thread has its own hooks.
    run_thread = threading.Thread._bootstrap_inner  # type: ignore[attr-defined]

    def run_with_hook(thread: threading.Thread) -> None:
        BlockReporter().__enter__()
        run_thread(thread)

    run_with_hook.__name__ = run_thread.__name__
    threading.Thread._bootstrap_inner = run_with_hook  # type: ignore[attr-defined]


def attach(cupy: Any) -> None:
    _attach_pool(cupy)
    object_search.tensor_readers[cupy.ndarray] = _read_array
    end_capture = cupy.cuda.Stream.end_capture

    def end_and_describe(stream: Any) -> Any:
        try:
            return end_capture(stream)
        finally:
            _after_capture()

    recorder.replace_function(cupy.cuda.stream._BaseStream, "end_capture", end_and_describe)
