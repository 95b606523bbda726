"""The shape of CuPy's pool, arrays and streams, on the fake driver."""

from types import SimpleNamespace

import driver

__version__ = "14.0"
driver.load_extension()
_hooks, _free_blocks = [], []


class MemoryHook:
    def __enter__(self):
        _hooks.append(self)


class ndarray:
    dtype, shape, strides = SimpleNamespace(kind="f", itemsize=4, name="float32"), (4, 8), (32, 4)

    def __init__(self):
        self.data = SimpleNamespace(
            ptr=_free_blocks.pop() if _free_blocks else driver.allocate(512)
        )
        for hook in _hooks:
            hook.malloc_postprocess(device_id=0, size=128, mem_size=512, mem_ptr=self.data.ptr)

    def __del__(self):
        for hook in _hooks:
            hook.free_preprocess(device_id=0, mem_size=512, mem_ptr=self.data.ptr, pmem_id=0)
        _free_blocks.append(self.data.ptr)


class Stream:
    def end_capture(self):
        return driver.end_capture()


cuda = SimpleNamespace(MemoryHook=MemoryHook, Stream=Stream)
cuda.stream = SimpleNamespace(_BaseStream=Stream)
