"""What both vendors' backends offer."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_int, c_uint64
from functools import cache
from pathlib import Path
from typing import ClassVar

from graphreel.errors import GraphreelError
from graphreel.format.array_types import Array
from graphreel.format.records import Device, Runtime
from graphreel.replay.backends.stand_ins import StandIn
from graphreel.spec.enumeration import Vendor
from graphreel.spec.enums import CAPTURE_MODE, NODE_KIND, RESULT
from graphreel.spec.releases import ReleaseRules, nearest_rules


class RuntimeCallError(GraphreelError):
    """One of the replay's own calls failed. `result` is a code of RESULT."""

    def __init__(self, function: str, result: int) -> None:
        super().__init__(f"the replay's own call of {function} gave {RESULT.name_of(result)}")
        self.function, self.result = function, result

    def __reduce__(self) -> tuple[type, tuple[str, int]]:
        return RuntimeCallError, (self.function, self.result)


def address_of(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


@cache
def _prototype(count: int) -> type:
    # Every parameter that a replay passes fills one register or stack slot. No other thread
    # runs Python during a call, so there is no need to pay for releasing the GIL.
    return ctypes.PYFUNCTYPE(c_int, *[ctypes.c_void_p] * count)


class Backend(ABC):
    """One device of one runtime. Handles and addresses are the runtime's own integers."""

    vendor: ClassVar[Vendor]
    prefix: ClassVar[str]
    """Of the functions' names."""
    library: ctypes.CDLL
    runtime: Runtime
    device: Device
    ordinal: int
    context: int
    shared_limit: int
    """The most shared memory that a block can have."""
    _capture_query: Callable[..., int]
    _capture_outputs: tuple[int, ...]

    @property
    def rules(self) -> ReleaseRules:
        return nearest_rules(self.vendor, self.runtime.version)

    def has(self, symbol: str) -> bool:
        return hasattr(self.library, symbol)

    def entry(self, symbol: str, count: int) -> Callable[..., int]:
        """A function of `count` integers that returns the vendor's own result."""
        function: Callable[..., int] = _prototype(count)((symbol, self.library))
        return function

    def check(self, function: str, result: int) -> None:
        if result:
            raise RuntimeCallError(function, RESULT.from_vendor(result, self.vendor))

    def call(self, stem: str, *arguments: object) -> None:
        symbol = self.prefix + stem
        words = (c_uint64(each) if isinstance(each, int) else each for each in arguments)
        self.check(symbol, getattr(self.library, symbol)(*words))

    def new(self, stem: str, *arguments: object) -> int:
        """Calls a function that returns something through its first parameter."""
        made = c_uint64()
        self.call(stem, byref(made), *arguments)
        return made.value

    @contextmanager
    def relaxed(self) -> Iterator[None]:
        """Lets this thread allocate while a stream captures, without harm to the capture."""
        mode = c_int(CAPTURE_MODE["RELAXED"])
        self.call("ThreadExchangeStreamCaptureMode", byref(mode))
        try:
            yield
        finally:
            self.call("ThreadExchangeStreamCaptureMode", byref(mode))

    def prepare_capture_query(self, symbol: str, has_edge_data: bool) -> None:
        self._capture = (c_uint64 * 6)()
        status, number, graph, nodes, data, count = (
            ctypes.addressof(self._capture) + 8 * index for index in range(6)
        )
        edge_data = [data] if has_edge_data else []
        self._capture_outputs = (status, number, graph, nodes, *edge_data, count)
        self._capture_query = self.entry(symbol, 1 + len(self._capture_outputs))

    def capture_state(self, stream: int) -> tuple[int, int]:
        """The graph that a stream captures into and its newest node, or zeros."""
        state = self._capture
        if self._capture_query(stream, *self._capture_outputs) or state[0] != 1:
            return 0, 0
        count = state[5]
        return state[2], c_uint64.from_address(state[3] + 8 * count - 8).value if count else 0

    def nodes(self, graph: int) -> list[int]:
        count = c_uint64()
        self.call("GraphGetNodes", graph, 0, byref(count))
        nodes = (c_uint64 * count.value)()
        if count.value:
            self.call("GraphGetNodes", graph, nodes, byref(count))
        return list(nodes)

    def child_graph(self, node: int) -> int:
        """The graph inside a child node, or 0 for any other node."""
        kind, graph = c_int(), c_uint64()
        self.call("GraphNodeGetType", node, byref(kind))
        if NODE_KIND.from_vendor(kind.value, self.vendor) == NODE_KIND["child"]:
            self.call("GraphChildGraphNodeGetGraph", node, byref(graph))
        return graph.value

    def free(self, address: int) -> None:
        self.call("Free", address)

    def fill(self, address: int, size: int, byte: int = 0) -> None:
        self.call("MemsetD8", address, byte, size)

    def claim_from_pool(self, ranges: list[tuple[int, int]]) -> int:
        """Gets memory at addresses that cannot be reserved. Returns how many, from the first."""
        return 0

    @abstractmethod
    def enter_thread(self) -> None: ...

    @abstractmethod
    def synchronize(self) -> None: ...

    @abstractmethod
    def new_stream(self) -> int: ...

    @abstractmethod
    def new_event(self) -> int: ...

    @abstractmethod
    def free_memory(self) -> int: ...

    @abstractmethod
    def allocate(self, size: int) -> int: ...

    @abstractmethod
    def allocate_pinned(self, size: int) -> int: ...

    @abstractmethod
    def pin(self, address: int, size: int) -> None: ...

    @abstractmethod
    def reserve(self, wanted: int, size: int) -> int:
        """Reserves device addresses. The runtime gives others if it cannot give those wanted."""

    @abstractmethod
    def map_new_memory(self, address: int, size: int) -> None:
        """Puts device memory behind reserved addresses."""

    @abstractmethod
    def write(self, address: int, content: Array) -> None: ...

    @abstractmethod
    def read(self, address: int, out: Array) -> None: ...

    @abstractmethod
    def load_module(self, image: bytes) -> int: ...

    @abstractmethod
    def function(self, module: int, name: str) -> int: ...

    @abstractmethod
    def find_global(self, module: int, name: str) -> tuple[int, int]:
        """A device global's address and size."""

    @abstractmethod
    def set_function_attribute(self, function: int, attribute: int, value: int) -> None: ...

    @abstractmethod
    def compile(self, source: str, folder: Path) -> bytes:
        """Code for this device. The source's own includes are in `folder`."""

    @abstractmethod
    def stand_in_image(self, kernels: Sequence[StandIn], log: int) -> bytes:
        """Code for the kernels. They write what they receive to `log`, unless that is 0."""
