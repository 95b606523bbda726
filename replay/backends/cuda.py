"""NVIDIA's driver, through cuda-python."""

import ctypes
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from cuda.bindings import driver

from graphreel.errors import GraphreelError
from graphreel.format.array_types import Array
from graphreel.format.records import Device, Runtime
from graphreel.replay.backends.base import Backend, RuntimeCallError, address_of
from graphreel.replay.backends.stand_ins import StandIn, ptx_source
from graphreel.replay.protocol import UnavailableError
from graphreel.spec.enums import RESULT
from graphreel.text import counted

_OLDEST = 12000
_USE_HIP = "Without an NVIDIA GPU, replay with --on hip, after `graphreel setup`."
_PORTABLE_AND_MAPPED = 3


class CudaBackend(Backend):
    vendor = "cuda"
    prefix = "cu"

    def __init__(self, ordinal: int, path: str) -> None:
        try:
            self._driver("cuInit", 0)
        except RuntimeCallError as error:
            cause = RESULT.name_of(error.result)
            raise UnavailableError(f"NVIDIA's driver did not start: {cause}", _USE_HIP) from error
        except RuntimeError as error:
            what = f"{path} is no CUDA driver" if path else "this machine has no NVIDIA driver"
            raise UnavailableError(what, _USE_HIP) from error
        # The spec names exact variants of a function, which only the library itself exports.
        self.library = ctypes.CDLL("libcuda.so.1")
        self.runtime = Runtime("cuda", path or "libcuda.so.1", self._driver("cuDriverGetVersion"))
        if self.runtime.version < _OLDEST:
            raise UnavailableError(
                f"the driver has {self.runtime.release}, and replay needs CUDA 12 or newer",
                "Update NVIDIA's driver.",
            )
        if ordinal >= (count := self._driver("cuDeviceGetCount")):
            raise GraphreelError(
                f"there is no device {ordinal}: CUDA sees {counted(count, 'GPU')}",
                "Devices count from 0.",
            )
        self.ordinal = ordinal
        self._device = self._driver("cuDeviceGet", ordinal)
        self._capability = 10 * self._attribute("COMPUTE_CAPABILITY_MAJOR")
        self._capability += self._attribute("COMPUTE_CAPABILITY_MINOR")
        self.shared_limit = self._attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        name = self._driver("cuDeviceGetName", 256, self._device).partition(b"\0")[0]
        memory = self._driver("cuDeviceTotalMem", self._device)
        self.device = Device(name.decode(errors="replace"), "gpu", memory, f"sm_{self._capability}")
        self.context = int(self._driver("cuDevicePrimaryCtxRetain", self._device))
        self.enter_thread()
        newest = self.has("cuStreamGetCaptureInfo_v3")
        self.prepare_capture_query(f"cuStreamGetCaptureInfo_v{3 if newest else 2}", newest)

    def _driver(self, function: str, *arguments: object) -> Any:
        result, *values = getattr(driver, function)(*arguments)
        self.check(function, int(result))
        return values[0] if len(values) == 1 else values

    def _attribute(self, name: str) -> int:
        attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(self._driver("cuDeviceGetAttribute", attribute, self._device))

    def enter_thread(self) -> None:
        self._driver("cuCtxSetCurrent", self.context)

    def synchronize(self) -> None:
        self._driver("cuCtxSynchronize")

    def new_stream(self) -> int:
        return int(self._driver("cuStreamCreate", 1))

    def new_event(self) -> int:
        return int(self._driver("cuEventCreate", 0))

    def free_memory(self) -> int:
        return int(self._driver("cuMemGetInfo")[0])

    def allocate(self, size: int) -> int:
        return int(self._driver("cuMemAlloc", size))

    def free(self, address: int) -> None:
        self._driver("cuMemFree", address)

    def fill(self, address: int, size: int, byte: int = 0) -> None:
        self._driver("cuMemsetD8", address, byte, size)

    def allocate_pinned(self, size: int) -> int:
        return int(self._driver("cuMemHostAlloc", size, _PORTABLE_AND_MAPPED))

    def pin(self, address: int, size: int) -> None:
        self._driver("cuMemHostRegister", address, size, _PORTABLE_AND_MAPPED)

    def reserve(self, wanted: int, size: int) -> int:
        return int(self._driver("cuMemAddressReserve", size, 0, wanted, 0))

    def claim_from_pool(self, ranges: list[tuple[int, int]]) -> int:
        """The default pool starts at the same address in every process, and grows upwards."""
        try:
            first = self._driver("cuMemAllocAsync", 1, 0)
            self._driver("cuMemFreeAsync", first, 0)
            self.synchronize()
            start, room = int(first), self.free_memory() // 2
            ends = [at + size for at, size in ranges if start <= at <= start + room - size]
            if not ends or ranges[0][0] < start:
                return 0
            address = int(self._driver("cuMemAllocAsync", max(ends) - start, 0))
            self.synchronize()
        except RuntimeCallError:
            return 0
        return len(ends) if address == start else 0

    def map_new_memory(self, address: int, size: int) -> None:
        properties, access = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
        properties.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in properties.location, access.location:
            location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            location.id = self.ordinal
        physical = self._driver("cuMemCreate", size, properties, 0)
        self._driver("cuMemMap", address, size, 0, physical, 0)
        self._driver("cuMemSetAccess", address, size, [access], 1)

    def write(self, address: int, content: Array) -> None:
        # Many threads copy at once, and not every release of cuda-python releases the GIL.
        self.call("MemcpyHtoD_v2", address, address_of(content), content.nbytes)

    def read(self, address: int, out: Array) -> None:
        self.call("MemcpyDtoH_v2", address_of(out), address, out.nbytes)

    def load_module(self, image: bytes) -> int:
        return int(self._driver("cuModuleLoadData", image + b"\0"))

    def function(self, module: int, name: str) -> int:
        return int(self._driver("cuModuleGetFunction", module, name.encode()))

    def find_global(self, module: int, name: str) -> tuple[int, int]:
        address, size = self._driver("cuModuleGetGlobal", module, name.encode())
        return int(address), int(size)

    def set_function_attribute(self, function: int, attribute: int, value: int) -> None:
        self.call("FuncSetAttribute", function, attribute, value)

    def compile(self, source: str, folder: Path) -> bytes:
        from graphreel.replay.backends.nvrtc import compile_cuda

        return compile_cuda(source, self.device.architecture, folder)

    def stand_in_image(self, kernels: Sequence[StandIn], log: int) -> bytes:
        return ptx_source(kernels, log, self._capability).encode()
