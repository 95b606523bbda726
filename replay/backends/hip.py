"""AMD's runtime, on its hardware or on the soft GPU."""

import ctypes
import struct
from collections.abc import Sequence
from ctypes import byref, c_int, c_uint64
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.format.array_types import Array
from graphreel.format.records import Device, Runtime
from graphreel.replay.backends.base import Backend, RuntimeCallError, address_of
from graphreel.replay.backends.hiprtc import compile_hip
from graphreel.replay.backends.stand_ins import StandIn, hip_source
from graphreel.replay.protocol import UnavailableError
from graphreel.spec.enums import RESULT
from graphreel.spec.releases import OLDEST_USABLE_HIP, release_number
from graphreel.text import counted

# The size of hipDeviceProp_tR0600, and the offsets of the members that a replay reads.
PROPERTIES_SIZE = 1472
PROPERTIES = {"name": 0, "totalGlobalMem": 288, "sharedMemPerBlock": 296, "gcnArchName": 1160}

_USE_SOFT = "Pass --device soft to replay on the release that `graphreel setup` installs."
_PINNED, _ON_DEVICE, _READ_WRITE = 1, 1, 3


class HipBackend(Backend):
    vendor = "hip"
    prefix = "hip"

    def __init__(self, ordinal: int, path: str, soft: bool) -> None:
        self.library = ctypes.CDLL(path)
        if not self.has("hipRuntimeGetVersion"):
            raise UnavailableError(f"{path} is no HIP runtime", "Name a libamdhip64.")
        self.runtime = Runtime("hip", path, self._number("RuntimeGetVersion"))
        if release_number("hip", self.runtime.version) < OLDEST_USABLE_HIP:
            raise UnavailableError(
                f"{path} is {self.runtime.release}, and graphreel knows ROCm 6 and 7",
                _USE_SOFT,
            )
        if ordinal >= (count := self._number("GetDeviceCount")):
            raise GraphreelError(
                f"there is no device {ordinal}: HIP sees {counted(count, 'GPU')}",
                "Devices count from 0.",
            )
        self.ordinal = ordinal
        self.enter_thread()
        properties = ctypes.create_string_buffer(PROPERTIES_SIZE)
        self.call("GetDevicePropertiesR0600", properties, ordinal)
        name, architecture = (
            properties.raw[PROPERTIES[member] :].partition(b"\0")[0].decode(errors="replace")
            for member in ("name", "gcnArchName")
        )
        memory, self.shared_limit = (
            struct.unpack_from("<Q", properties, PROPERTIES[member])[0]
            for member in ("totalGlobalMem", "sharedMemPerBlock")
        )
        self.device = Device(name, "soft" if soft else "gpu", memory, architecture)
        self.context = self.new("DevicePrimaryCtxRetain", ordinal)
        self.prepare_capture_query("hipStreamGetCaptureInfo_v2", has_edge_data=False)
        # HIP builds a module's kernels from its image on first use.
        self._images: list[bytes] = []

    def _number(self, stem: str) -> int:
        number = c_int()
        try:
            self.call("Init", 0)
            self.call(stem, byref(number))
        except RuntimeCallError as error:
            cause = RESULT.name_of(error.result)
            raise UnavailableError(f"AMD's runtime did not start: {cause}", _USE_SOFT) from error
        return number.value

    def enter_thread(self) -> None:
        self.call("SetDevice", self.ordinal)

    def synchronize(self) -> None:
        self.call("DeviceSynchronize")

    def new_stream(self) -> int:
        return self.new("StreamCreateWithFlags", 1)

    def new_event(self) -> int:
        return self.new("EventCreate")

    def free_memory(self) -> int:
        return self.new("MemGetInfo", byref(c_uint64()))

    def allocate(self, size: int) -> int:
        return self.new("Malloc", size)

    def allocate_pinned(self, size: int) -> int:
        return self.new("HostMalloc", size, 0)

    def pin(self, address: int, size: int) -> None:
        self.call("HostRegister", address, size, 0)

    def reserve(self, wanted: int, size: int) -> int:
        return self.new("MemAddressReserve", size, 0, wanted, 0)

    def map_new_memory(self, address: int, size: int) -> None:
        properties = struct.pack("<4i16x", _PINNED, 0, _ON_DEVICE, self.ordinal)
        access = struct.pack("<3i", _ON_DEVICE, self.ordinal, _READ_WRITE)
        self.call("MemMap", address, size, 0, self.new("MemCreate", size, properties, 0), 0)
        self.call("MemSetAccess", address, size, access, 1)

    def write(self, address: int, content: Array) -> None:
        self.call("MemcpyHtoD", address, address_of(content), content.nbytes)

    def read(self, address: int, out: Array) -> None:
        self.call("MemcpyDtoH", address_of(out), address, out.nbytes)

    def load_module(self, image: bytes) -> int:
        self._images.append(image)
        return self.new("ModuleLoadData", image)

    def function(self, module: int, name: str) -> int:
        return self.new("ModuleGetFunction", module, name.encode())

    def find_global(self, module: int, name: str) -> tuple[int, int]:
        size = c_uint64()
        return self.new("ModuleGetGlobal", byref(size), module, name.encode()), size.value

    def set_function_attribute(self, function: int, attribute: int, value: int) -> None:
        self.call("FuncSetAttribute", function, attribute, value)

    def compile(self, source: str, folder: Path) -> bytes:
        return compile_hip(source, self.device.architecture, self.runtime.path, f"-I{folder}")

    def stand_in_image(self, kernels: Sequence[StandIn], log: int) -> bytes:
        return compile_hip(hip_source(kernels, log), self.device.architecture, self.runtime.path)
