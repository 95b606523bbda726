"""Large traces of healthy programs, built from arrays, for the benchmarks.

usage: mixed_trace.py {mixed,recapture,node_update,edit,many_graphs,chain,fan} SIZE FILE
"""

import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

from graphreel.format.calls import DTYPES, LISTS, Calls
from graphreel.format.ragged import Ragged, offsets_of
from graphreel.format.records import Definitions, Device, Ending, Frame, Header, Kernel, Runtime
from graphreel.format.totals import count_totals
from graphreel.format.trace import Trace
from graphreel.format.writer import write_trace
from graphreel.spec import CODES, FIELDS, HANDLE_KINDS, OPERATIONS
from graphreel.spec.enums import RESULT

MIB = 1 << 20
HEAP, POOL, PINNED = 0x7F00_0000_0000, 0x7F10_0000_0000, 0x7F20_0000_0000
BUFFERS = 64
LAYER = ("rms_norm", "mat_vec", "rotate", "attend", "project", "add_residual")
LAYOUT = ((0, 8), (8, 8), (16, 8), (24, 4))


class Tape:
    """Writes the body of a loop for all its rounds at once.

    After `loop(n)`, a value is one for all rounds or an array of n, and a list field is a list of
    such values.
    """

    def __init__(self):
        self.definitions = Definitions(threads=[1000])
        self.counts = dict.fromkeys(HANDLE_KINDS, 1)
        self._indices = {}
        self._loops = []
        self.loop(1)

    def loop(self, rounds):
        self.rounds = rounds
        self._loops.append((rounds, []))
        return np.arange(rounds)

    def new(self, kind):
        self.counts[kind] += self.rounds
        return np.arange(self.counts[kind] - self.rounds, self.counts[kind])

    def _index(self, items, item):
        if item not in self._indices:
            self._indices[item] = len(items)
            items.append(item)
        return self._indices[item]

    def kernel(self, name, source, destination, scalar=0):
        """The fields of a kernel that takes weights, an input, an output and an int."""
        signature = f"{name}(float const*, float const*, float*, int)"
        index = self._index(self.definitions.kernels, Kernel(name, signature, LAYOUT, 1))
        words = np.stack(np.broadcast_arrays(HEAP, source, destination, scalar), -1)
        arguments = words.astype("<u8").view("u1")[..., :28]
        shape = {
            "grid_x": 256,
            "block_x": 128,
            "grid_y": 1,
            "grid_z": 1,
            "block_y": 1,
            "block_z": 1,
        }
        return {"kernel": index, "arguments": arguments, **shape}

    def call(self, name, line, **values):
        operation = OPERATIONS[CODES[name]]
        symbol = [*(each.symbol for each in operation.bindings["cuda"]), *operation.marks][0]
        frame = self._index(self.definitions.frames, Frame("main", "serve.cu", line, own=True))
        for key, value in values.items():
            if isinstance(value, str):
                values[key] = (RESULT if key == "result" else FIELDS[key].enum)[value]
            elif isinstance(value, list):
                values[key] = np.stack(np.broadcast_arrays(*value), -1) if value else np.zeros(0)
        values["operation"] = CODES[name]
        values["symbol"] = self._index(self.definitions.symbols, symbol)
        values["stack"] = self._index(self.definitions.stacks, (frame,))
        self._loops[-1][1].append(values)

    def __len__(self):
        return sum(rounds * len(body) for rounds, body in self._loops)

    def trace(self):
        count, start, parts = len(self), 0, defaultdict(list)
        for rounds, body in self._loops:
            stop = start + rounds * len(body)
            for position, values in enumerate(body):
                for name, value in values.items():
                    parts[name].append((slice(start + position, stop, len(body)), value))
            start = stop
        columns = {name: _column(name, each, count) for name, each in parts.items()}
        columns["number"] = np.arange(1, count + 1)
        columns["duration"] = np.where(columns["operation"] == CODES["instantiate"], 400_000, 2000)
        columns["start"] = offsets_of(columns["duration"] + 500)[:-1]
        handles = {
            kind: np.arange(size, dtype="<u8") * 0x1000 for kind, size in self.counts.items()
        }
        header = Header(
            command=["serve"],
            runtimes=[Runtime("cuda", version=13000)],
            devices=[Device("Imagined GPU")],
            ending=Ending("exit", 0),
        )
        trace = Trace(header, Calls.from_columns(columns), self.definitions, handles)
        header.totals = count_totals(trace)
        return trace


def _column(name, parts, count):
    if name not in LISTS:
        column = np.zeros(count, DTYPES[name])
        for rows, value in parts:
            column[rows] = value
        return column
    lengths = np.zeros(count, np.int64)
    for rows, value in parts:
        lengths[rows] = value.shape[-1]
    offsets = offsets_of(lengths)
    items = np.zeros(offsets[-1], DTYPES[name])
    for rows, value in parts:
        items[offsets[rows][:, None] + np.arange(value.shape[-1])] = value
    return Ragged(offsets, items)


def _buffer(number):
    return HEAP + 2 * MIB * (1 + number % (BUFFERS - 1))


def _copy(destination, source, source_type):
    sizes = {"width": 1024, "height": 1, "depth": 1}
    types = {"source_type": source_type, "destination_type": "DEVICE"}
    return {"destination": destination, "source": source, **sizes, **types}


class Server(Tape):
    """The things that inference servers do, each as the body of a loop."""

    def __init__(self):
        super().__init__()
        self.stream, self.side, self.event = (
            self.new("stream"),
            self.new("stream"),
            self.new("event"),
        )
        for stream in self.stream, self.side:
            self.call("create_stream", 10, stream=stream, stream_flags=1)
        self.call("create_event", 11, event=self.event)
        self.call("allocate_pinned", 12, address=PINNED, size=4096)
        self.call("allocate", 13, address=POOL, size=1024 * MIB)
        self.call("allocate", 14, address=HEAP + 2 * MIB * self.loop(BUFFERS), size=2 * MIB)
        self.loop(1)

    def capture(self, layers, position, split=False):
        graph, after = self.new("graph"), []
        inside = {"stream": self.stream, "graph": graph, "capture": "ACTIVE"}
        self.call("begin_capture", 20, stream=self.stream, graph=graph)
        for layer in range(layers):
            for index, name in enumerate(LAYER + ("merge_parts",) * split):
                scalar = position if name == "attend" else layer
                work = self.kernel(name, _buffer(index), _buffer(index + 1), scalar)
                node = self.new("node")
                self.call(
                    "launch_kernel", 22 + index, node=node, dependencies=after, **inside, **work
                )
                after = [node]
            work = _copy(_buffer(16 + layer % 8) + 1024 * (position % 256), _buffer(2), "DEVICE")
            node = self.new("node")
            self.call("memcpy", 30, node=node, dependencies=after, **inside, **work)
            after = [node]
        self.call("end_capture", 32, **inside)
        return graph

    def instantiate(self, graph, line):
        executable = self.new("executable")
        self.call("instantiate", line, graph=graph, executable=executable)
        return executable

    def launch(self, executable, line):
        self.call("launch_graph", line, executable=executable, stream=self.stream)

    def wait(self):
        self.call("synchronize_stream", 90, stream=self.stream)

    def recapture(self, executable, position, split):
        graph = self.capture(8, position, split)
        self.call("update_graph", 40, executable=executable, graph=graph)
        self.call("destroy_graph", 41, graph=graph)
        self.launch(executable, 42)

    def change_shape(self, executable, split):
        """A refused update, and a new executable in place of the old."""
        self.loop(1)
        graph = self.capture(8, 0, split)
        if executable is not None:
            refusal = {"result": "GRAPH_EXEC_UPDATE_FAILURE", "update_result": "TOPOLOGY_CHANGED"}
            self.call("update_graph", 40, executable=executable, graph=graph, **refusal)
            self.call("destroy_executable", 43, executable=executable)
        executable = self.instantiate(graph, 44)
        self.call("destroy_graph", 41, graph=graph)
        return executable

    def build(self, count, dependencies):
        """A graph of `count` kernels after a root. `dependencies` maps nodes to their sources."""
        self.loop(1)
        graph, root = self.new("graph"), self.new("node")
        self.call("create_graph", 50, graph=graph)
        work = self.kernel("embed", _buffer(30), _buffer(31))
        self.call("add_kernel_node", 51, graph=graph, node=root, **work)
        positions, nodes = self.loop(count), self.new("node")
        work = self.kernel("step", _buffer(31), _buffer(32) + 8 * positions % MIB, positions)
        after = [dependencies(nodes, root)]
        self.call("add_kernel_node", 52, graph=graph, node=nodes, dependencies=after, **work)
        self.loop(1)
        return graph, nodes

    def change_nodes(self, name, nodes, step, **handles):
        for node in nodes:
            work = self.kernel("step", _buffer(31), _buffer(32 + step % 2), step)
            self.call(name, 55, node=node, **handles, **work)

    def eager(self, step):
        """An upload on another stream, then kernels on blocks of a caching allocator."""
        hashes = [PINNED, 1024, step + 1]
        upload = _copy(_buffer(40), PINNED, "HOST")
        self.call("memcpy", 60, stream=self.side, source_hashes=hashes, **upload)
        self.call("record_event", 61, stream=self.side, event=self.event)
        self.call("wait_event", 62, stream=self.stream, event=self.event)
        for position, name in enumerate(LAYER):
            block = {"address": POOL + MIB * ((step + position) % 512), "size": 4096 << position}
            self.call("allocate_block", 63, **block)
            work = self.kernel(f"eager_{name}", _buffer(40), block["address"], step)
            self.call("launch_kernel", 64 + position, stream=self.stream, **work)
            self.call("free_block", 70, **block)

    def pieces(self, count, layers):
        sizes = self.loop(count)
        graphs = self.capture(layers, sizes)
        executables = self.instantiate(graphs, 80)
        self.call("destroy_graph", 81, graph=graphs)
        return executables


def _chained(nodes, root):
    return nodes - 1


def _epochs(server, calls, step_calls):
    """Runs of up to 128 steps, between which the recaptured graph changes its shape."""
    executable, split = None, False
    while len(server) < calls:
        executable = server.change_shape(executable, split := not split)
        steps = server.loop(min(128, max(1, (calls - len(server)) // step_calls)))
        yield executable, split, steps


def mixed_trace(calls):
    """Recaptures, per-node updates, eager work, and launches of many graphs, in each step."""
    server = Server()
    pieces = server.pieces(max(4, min(2000, calls // 500)), 2)
    graph, nodes = server.build(27, _chained)
    built = server.instantiate(graph, 53)
    for executable, split, steps in _epochs(server, calls, 130):
        server.eager(steps)
        server.recapture(executable, steps, split)
        server.change_nodes("update_kernel_node", nodes[:26], steps, executable=built)
        server.launch(built, 56)
        for piece in range(12):
            server.launch(pieces[(12 * steps + piece + executable * 1536) % len(pieces)], 82)
        server.wait()
    return server.trace()


def recapture_trace(calls):
    """Every step captures about 60 nodes anew, and updates the executable."""
    server = Server()
    for executable, split, steps in _epochs(server, calls, 66):
        server.recapture(executable, steps, split)
        server.wait()
    return server.trace()


def node_update_trace(calls):
    """26 per-node updates before each launch."""
    server = Server()
    graph, nodes = server.build(27, _chained)
    executable = server.instantiate(graph, 53)
    steps = server.loop(calls // 28)
    server.change_nodes("update_kernel_node", nodes[:26], steps, executable=executable)
    server.launch(executable, 56)
    server.wait()
    return server.trace()


def edit_trace(calls):
    """Every step sets 7 nodes of one graph of 1,000, and updates the executable from it."""
    server = Server()
    graph, nodes = server.build(999, _chained)
    executable = server.instantiate(graph, 53)
    server.change_nodes("set_kernel_node", nodes[:7], server.loop(calls // 10))
    server.call("update_graph", 57, executable=executable, graph=graph)
    server.launch(executable, 56)
    server.wait()
    return server.trace()


def many_graphs_trace(calls):
    """Up to 2,000 graphs of 49 nodes, launched in turn between eager kernels."""
    server = Server()
    pieces = server.pieces(max(1, min(2000, calls // 500)), 7)
    steps = server.loop(max(1, (calls - len(server)) // 42))
    server.eager(steps)
    for piece in range(20):
        server.launch(pieces[(20 * steps + piece) % len(pieces)], 82)
    server.wait()
    return server.trace()


def _launched_once(server, graph):
    server.launch(server.instantiate(graph, 53), 56)
    server.wait()
    return server.trace()


def chain_trace(nodes):
    """One graph: a chain of kernels."""
    server = Server()
    return _launched_once(server, server.build(nodes - 1, _chained)[0])


def fan_trace(width):
    """One graph: a root, `width` kernels side by side, and a node that joins them."""
    server = Server()
    graph, nodes = server.build(width, lambda nodes, root: root)
    server.call("add_empty_node", 54, graph=graph, node=server.new("node"), dependencies=nodes)
    return _launched_once(server, graph)


TRACES = {
    "mixed": mixed_trace,
    "recapture": recapture_trace,
    "node_update": node_update_trace,
    "edit": edit_trace,
    "many_graphs": many_graphs_trace,
    "chain": chain_trace,
    "fan": fan_trace,
}

if __name__ == "__main__":
    if len(sys.argv) != 4 or sys.argv[1] not in TRACES:
        sys.exit(__doc__)
    write_trace(TRACES[sys.argv[1]](int(sys.argv[2])), Path(sys.argv[3]), force=True)
