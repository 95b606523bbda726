"""Valid traces of calls that make no sense: a working program, with random calls and changes."""

import random
import struct

from graphreel.format.calls import IN_FLIGHT
from graphreel.format.records import Ending
from graphreel.spec import FAMILIES, FIELDS, HANDLE_KINDS, OPERATIONS
from support.graphs import BUFFER
from support.memory import HEAP, MemoryProgram

_ADDRESSES = [0, HEAP, HEAP, HEAP + 64, BUFFER, BUFFER + 4096, (1 << 64) - 1]
_RESULTS = [0] * 60 + [1, 1, 1, 600, 700, 900, 901, 904, 908, 910, IN_FLIGHT, -2, 5555]
_GRAPH_CALLS = [*FAMILIES["Graphs and captures"], *FAMILIES["Nodes"], *FAMILIES["Work on a stream"]]
_MEMORY_CALLS = [each for each in OPERATIONS if each.allocates or each.frees or each.verb == "run"]


def _working_program(rng):
    program = MemoryProgram(rng.choice(["cuda", "hip"]))
    for kind in HANDLE_KINDS:
        program.new(kind)
    program.kernel("f(float*, int)"), program.kernel("g", ()), program.kernel("h", [(3, 900)])
    program.allocate(1 << 16, address=BUFFER)
    mapped = program.map_new_pages()
    graphs = [program.graph("a", "memset 0", "memcpy 0 1")]
    graphs += program.capture("a", "b"), program.capture("a", "b")
    for graph in graphs[1:]:
        program.child(graph, graphs[0], program.nodes[graph][-1:])
    graphs.append(program.clone(graphs[1]))
    program.add(program.conditional(graphs[0]), "a")
    executables = [program.instantiate(graph) for graph in graphs[:2]]
    with program.capturing() as graph:
        program.work(mapped, output := program.block(BUFFER + 8192), name="f(int const*, int*)")
    reader = program.instantiate(graph)
    for step in range(8):
        executable, graph = rng.choice(executables), rng.choice(graphs)
        nodes = program.nodes[graph]
        program.update(executable, graph, rng.choice(["SUCCESS", "TOPOLOGY_CHANGED"]))
        program.update_node(executable, rng.choice(nodes), "a", scalar=step)
        program.update_node(executable, nodes[-1], "child", source_graph=rng.choice(graphs))
        program.set(rng.choice(nodes), "a", scalar=step)
        if rng.random() < 0.1:
            program.download(output)
        if rng.random() < 0.1:
            program.unmap(mapped), program.map_new_pages(mapped)
        program.launch(executable), program.launch(reader)
    return program


def _any_value(rng, program, name):
    field = FIELDS[name]
    if field.handle or name == "kernel":
        known = program.handles[field.handle] if field.handle else program.definitions.kernels
        values = [
            rng.randrange(len(known)) for _ in range(rng.randrange(4) if field.is_list else 1)
        ]
        return values if field.is_list else values[0]
    if name == "scope":
        return 0
    if field.is_list:
        words = [rng.choice([*_ADDRESSES, 2, 8]) for _ in range(rng.choice([0, 1, 3, 9]))]
        content = struct.pack(f"<{len(words)}Q", *words)[: rng.choice([None, None, -3])]
        return content if field.dtype == "u1" else words
    if field.is_address:
        return rng.choice(_ADDRESSES)
    largest = (1 << 8 * field.width - field.signed) - 1
    return rng.choice([0, 0, 1, 1, 2, 4, min(4096, largest), largest])


def senseless_program(seed, count=60):
    """`count` random calls go into it, and a third as many of its values are changed."""
    rng = random.Random(seed)
    program = _working_program(rng)
    how, code = rng.choice([("exit", 0), ("exit", 0), ("signal", 11), ("signal", 9)])
    program.header.ending = Ending(how, code, time=1 << 40)
    for _ in range(count):
        operation = rng.choice(rng.choice([OPERATIONS, _GRAPH_CALLS, _MEMORY_CALLS]))
        values = {name: _any_value(rng, program, name) for name in operation.fields}
        if operation.verb == "run" and rng.random() < 0.6:
            values |= {"capture": 0, "graph": 0, "node": 0}
        thread, line = int(rng.random() < 0.1), rng.randrange(4)
        program.call(operation.name, rng.choice(_RESULTS), thread, line, **values)
        program.rows.insert(rng.randrange(len(program.rows)), program.rows.pop())
    for _ in range(count // 3):
        row = rng.choice(program.rows)
        name = rng.choice([*OPERATIONS[row["operation"]].fields, "result"])
        row[name] = (
            rng.choice(_RESULTS[-15:]) if name == "result" else _any_value(rng, program, name)
        )
    for number, row in enumerate(program.rows, 1):
        row["number"], row["start"] = number, 1000 * number
    return program
