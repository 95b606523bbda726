"""Builds traces of graph programs without spelling out each call's handles."""

import struct

from graphreel.model.run import Run
from support.building import TraceBuilder

BUFFER = 0x7F00_0000_0000
_DEFAULTS = {
    "memset": {"destination": BUFFER, "element_size": 4, "width": 64, "height": 1},
    "memcpy": {
        **{"destination": BUFFER, "source": BUFFER + 4096, "width": 256, "height": 1, "depth": 1},
        **{"source_type": "DEVICE", "destination_type": "DEVICE"},
    },
}


def attribute(code, *values):
    return struct.pack(f"<Q{len(values)}i", code, *values).ljust(72, b"\0")


class Program(TraceBuilder):
    """A kind is a node's kind, or else the name of a kernel that takes a pointer and an int."""

    def __init__(self, vendor="cuda"):
        super().__init__(vendor)
        self.stream = self.new("stream")
        self.nodes = {}
        self.children = {}

    def run(self):
        return Run(self.build())

    @property
    def row(self):
        return len(self.rows) - 1

    def _parameters(self, kind, values):
        if kind in ("memset", "memcpy", "empty", "child", "host", "alloc", "free", "conditional"):
            return kind, _DEFAULTS.get(kind, {}) | values
        arguments = struct.pack("<Qi", values.pop("pointer", BUFFER), values.pop("scalar", 1))
        shape = {f"{what}_{axis}": 1 for what in ("grid", "block") for axis in "xyz"}
        return "kernel", {"kernel": self.kernel(kind), "arguments": arguments, **shape, **values}

    def graph(self, *plan):
        """Each step of the plan is a kind, then the numbers of its dependencies: `memset 0 1`."""
        graph = self.new("graph")
        self.nodes[graph] = []
        self.call("create_graph", graph=graph)
        for kind, *numbers in map(str.split, plan):
            self.add(graph, kind, [self.nodes[graph][int(number)] for number in numbers])
        return graph

    def add(self, graph, kind="kernel", after=(), **values):
        node = self.new("node")
        self.nodes[graph].append(node)
        kind, values = self._parameters(kind, values)
        self.call(f"add_{kind}_node", graph=graph, node=node, dependencies=after, **values)
        return node

    def set(self, node, kind="kernel", **values):
        kind, values = self._parameters(kind, values)
        return self.call(f"set_{kind}_node", node=node, **values)

    def update_node(self, executable, node, kind="kernel", **values):
        kind, values = self._parameters(kind, values)
        return self.call(f"update_{kind}_node", executable=executable, node=node, **values)

    def _copy(self, graph):
        lists = {"original_graphs": [], "copied_graphs": [], "original_nodes": []}
        lists["copied_nodes"] = []

        def copy(original):
            new = self.new("graph")
            lists["original_graphs"].append(original)
            lists["copied_graphs"].append(new)
            # A runtime lists a graph's nodes in an order of its own.
            pairs = [(node, self.new("node")) for node in reversed(self.nodes[original])]
            self.nodes[new] = [twin for _, twin in reversed(pairs)]
            for node, twin in pairs:
                lists["original_nodes"].append(node)
                lists["copied_nodes"].append(twin)
                if node in self.children:
                    self.children[twin] = copy(self.children[node])
            return new

        return copy(graph), lists

    def clone(self, graph):
        clone, lists = self._copy(graph)
        self.call("clone_graph", source_graph=graph, graph=clone, **lists)
        return clone

    def child(self, graph, inner, after=(), **values):
        embedded, lists = self._copy(inner)
        node = self.add(graph, "child", after, source_graph=inner, **lists, **values)
        self.children[node] = embedded
        return node

    def conditional(self, graph, condition_type="IF", after=()):
        body = self.new("graph")
        self.nodes[body] = []
        self.add(graph, "conditional", after, condition_type=condition_type, count=1, bodies=[body])
        return body

    def remove(self, graph, node):
        self.nodes[graph].remove(node)
        return self.call("destroy_node", node=node)

    def capture(self, *steps):
        """A chain. Each step is a kind, or a kind and a dict of values."""
        graph, after = self.new("graph"), []
        self.nodes[graph] = []
        inside = {"stream": self.stream, "graph": graph, "capture": "ACTIVE"}
        self.call("begin_capture", stream=self.stream, graph=graph)
        for step in steps:
            kind, values = self._parameters(
                *((step, {}) if isinstance(step, str) else (step[0], {**step[1]}))
            )
            node = self.new("node")
            self.nodes[graph].append(node)
            name = "launch_kernel" if kind == "kernel" else kind
            self.call(name, node=node, dependencies=after, **inside, **values)
            after = [node]
        self.call("end_capture", **inside)
        return graph

    def instantiate(self, graph, **values):
        executable = self.new("executable")
        self.call("instantiate", graph=graph, executable=executable, **values)
        return executable

    def update(self, executable, graph, verdict="SUCCESS", **values):
        result = 0 if verdict == "SUCCESS" else "GRAPH_EXEC_UPDATE_FAILURE"
        values = {"result": result, "update_result": verdict, **values}
        return self.call("update_graph", executable=executable, graph=graph, **values)

    def launch(self, executable, **values):
        return self.call("launch_graph", executable=executable, stream=self.stream, **values)
