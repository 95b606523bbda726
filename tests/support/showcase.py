"""A small program with something for each screen of the terminal UI."""

from msgspec.structs import replace

from support.graphs import BUFFER, Program

WEIGHTS = BUFFER + (1 << 20)
SOURCE = {
    10: "cudaMalloc(&buffer, size);",
    20: "embed<<<1, 1, 0, stream>>>(batch, step);",
    21: "norm<<<1, 1, 0, stream>>>(weights, 1);",
    22: "attend<<<1, 1, 0, stream>>>(weights, 1);",
    23: "merge<<<1, 1, 0, stream>>>(weights, 1);",
    24: "project<<<1, 1, 0, stream>>>(weights, 1);",
    30: "cudaGraphInstantiate(&exec, graph);",
    31: "cudaGraphExecUpdate(exec, graph, &info);",
    32: "cudaGraphLaunch(exec, stream);",
    40: "cudaFree(batch);",
}


def _model(program, step, merged=False):
    layer = [("norm", 21), ("attend", 22), *[("merge", 23)] * merged, ("project", 24)]
    nodes = [(name, {"line": line, "pointer": WEIGHTS}) for name, line in layer * 6]
    return program.capture(("embed", {"line": 20, "scalar": step}), *nodes)


def showcase(vendor="cuda", is_refused=True):
    """Graphs 1 to 6 are a model, 7 is a fork and join, and 8 holds a child and a conditional."""
    program = Program(vendor)
    for address in BUFFER, WEIGHTS:
        program.call("allocate", line=10, address=address, size=8192)
    executable = program.instantiate(_model(program, 0), line=30)
    for step in range(1, 5):
        program.update(executable, _model(program, step), line=31)
        program.launch(executable, line=32)
    verdict = "TOPOLOGY_CHANGED" if is_refused else "SUCCESS"
    program.update(executable, larger := _model(program, 5, merged=True), verdict, line=31)
    program.call("destroy_executable", executable=executable)
    executable = program.instantiate(larger, line=30)
    fork = program.graph("memset", "left 0", "right 0", "memcpy 1", "empty 2 3")
    outer = program.graph("first")
    child = program.child(outer, program.graph("inner", "memset 0"), [*program.nodes[outer]])
    program.add(program.conditional(outer, after=[child]), "body")
    program.call("synchronize_stream", stream=program.stream, thread=1)
    program.call("free", line=40, address=BUFFER)
    program.launch(executable, line=32)
    assert (fork, outer) == (7, 8)
    frames = program.definitions.frames
    frames[:] = [replace(frame, text=SOURCE.get(frame.line, "")) for frame in frames]
    return program.build()
