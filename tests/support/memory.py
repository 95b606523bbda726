"""Builds traces of programs that use memory and several streams."""

import struct
from contextlib import contextmanager

from graphreel.analysis.checks.runner import check_run
from graphreel.spec.fields import DEFAULT_STREAM
from support.graphs import Program

HEAP = 0x7F00_1000_0000


class MemoryProgram(Program):
    """Work goes to `self.stream`, and into a graph inside `with self.capturing()`."""

    def __init__(self, vendor="cuda"):
        super().__init__(vendor)
        self.call("create_stream", stream=self.stream, stream_flags="NON_BLOCKING")
        self.default = self.new("stream", DEFAULT_STREAM)
        self.side = self.new_stream()
        self._free_address = HEAP
        self._captured = None

    def report(self):
        return check_run(self.run())

    def new_stream(self, flags="NON_BLOCKING"):
        stream = self.new("stream")
        self.call("create_stream", stream=stream, stream_flags=flags)
        return stream

    def allocate(self, size=4096, operation="allocate", **values):
        if "address" not in values:
            values["address"] = self._free_address
            self._free_address += size + 4096
        self.call(operation, size=size, **values)
        return values["address"]

    def block(self, address, size=512, **values):
        return self.allocate(size, "allocate_block", address=address, **values)

    def map_new_pages(self, address=None):
        physical = self.new("physical")
        self.call("create_physical", physical=physical, size=4096)
        where = {"address": address} if address else {}
        return self.allocate(operation="map_memory", physical=physical, **where)

    def unmap(self, address, **values):
        return self.call("unmap_memory", address=address, size=4096, **values)

    def download(self, address):
        return self.copy(0x5500_0000_0000, address, destination_type="HOST")

    def submit(self, operation, stream=None, **values):
        stream = stream or self.stream
        if self._captured and stream == self.stream:
            nodes = self.nodes[self._captured]
            values |= {"capture": "ACTIVE", "graph": self._captured, "dependencies": nodes[-1:]}
            nodes.append(values.setdefault("node", self.new("node")))
        return self.call(operation, stream=stream, **values)

    def work(self, *words, name="work", packed=False, **values):
        """A kernel whose arguments are words, or with `packed` one struct of them."""
        layout = [(0, 8 * len(words))] if packed else [(8 * n, 8) for n in range(len(words))]
        content = b"".join(struct.pack("<d" if type(w) is float else "<q", w) for w in words)
        kernel = self.kernel(name, layout)
        return self.submit("launch_kernel", kernel=kernel, arguments=content, **values)

    def fill(self, address, size=64, **values):
        return self.submit("memset", destination=address, width=size, element_size=1, **values)

    def copy(self, destination, source, size=64, **values):
        types = {"source_type": "DEVICE", "destination_type": "DEVICE"}
        return self.submit(
            "memcpy", destination=destination, source=source, width=size, **types | values
        )

    def order(self, earlier, later):
        event = self.new("event")
        self.call("record_event", stream=earlier, event=event)
        self.call("wait_event", stream=later, event=event)

    @contextmanager
    def capturing(self):
        self._captured = graph = self.new("graph")
        self.nodes[graph] = []
        self.call("begin_capture", stream=self.stream, graph=graph)
        yield graph
        self._captured = None
        self.call("end_capture", stream=self.stream, graph=graph, capture="ACTIVE")

    def executable_of(self, *words, **values):
        with self.capturing() as graph:
            self.work(*words, **values)
        return self.instantiate(graph)
