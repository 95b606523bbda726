"""Builds traces with memory whose kernels the fake driver of tests/bisect computes."""

import struct

import numpy as np

from graphreel.model.run import Run
from support.replaying import ProgramWithMemory

LAYOUT = (0, 8), (8, 8), (16, 8), (24, 4), (28, 4)
BASE = 0x7F10_0020_0000


class Computation(ProgramWithMemory):
    """One graph. Node N is on line 100 + N, and the Nth buffer is allocated on line 10 + N."""

    def __init__(self, base=BASE):
        super().__init__()
        self.main, self.contents, self._free = self.graph(), {}, base

    def buffer(self, content, apart=False):
        """`content` is an array, or a number of zeros."""
        address = self.empty(content, apart)
        self.call("memcpy", destination=address, width=len(self.contents[address]), height=1)
        return address

    def empty(self, content, apart=False):
        """The program does not write it, so `content` is left over."""
        content = np.zeros(content, "f4") if isinstance(content, int) else np.asarray(content)
        content = content.astype("f4") if content.dtype == float else content
        address = self._free + apart * (64 << 20)
        self._free = address + -(-content.nbytes // 512) * 512 + apart * (64 << 20)
        self.call("allocate", address=address, size=content.nbytes, line=10 + len(self.contents))
        self.contents[address] = content.tobytes()
        return address

    def node(self, name, source=0, out=0, value=1.0, count=64, other=0, after=None, graph=None):
        """`after` has the numbers of nodes, by default the one before."""
        nodes = self.nodes[graph or self.main]
        after = nodes[-1:] if after is None else [nodes[number] for number in after]
        self.add(
            graph or self.main,
            name,
            after,
            arguments=struct.pack("<3Qfi", source, other, out, value, count),
            kernel=self.kernel(name, LAYOUT),
            line=100 + len(nodes),
        )
        self.blobs["image/1"] += f" {name}".encode()

    def kernel(self, name, parameters=LAYOUT, image=1):
        return super().kernel(name, LAYOUT, image)

    def launched(self, results=None, again=False):
        """Launches the graph. `results` has buffers' contents after it, if they were recorded."""
        if not again:
            self.executable = self.instantiate(self.main)
        regions = [self.region(address, content) for address, content in self.contents.items()]
        for region in regions:
            if results is None:
                region.after = b""
            elif region.address in results:
                region.after = self._paged(np.asarray(results[region.address], "f4").tobytes())
        self.launch_with(self.executable, *regions)
        return Run(self.build())


def ramp(count=64, start=1.0):
    return (start + np.arange(count) * 0.37).astype("f4")


def found(result):
    """Each finding's code, severity and the lines of the nodes that it cites."""
    return [
        (each.code, each.severity, [line.source.line for line in each.evidence if line.node])
        for each in result.findings
    ]
