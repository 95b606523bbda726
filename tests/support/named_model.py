"""A small model whose nodes have modules, ops and tensors, or else NVTX ranges."""

from graphreel.format.records import Scope, TensorType
from graphreel.spec.frameworks import READ, TYPE_SHIFT, WRITTEN
from support.graphs import BUFFER, Program

WEIGHT, OUTPUT = BUFFER + 4096, BUFFER + 8192
LAYER = [
    ("norm", "aten::pow", "power"),
    ("norm", "aten::mean", "reduce"),
    ("mlp.up", "aten::mm", "gemm"),
    ("mlp", "aten::silu", "activate"),
    ("", "aten::add", "add"),
]


def _steps(layers):
    yield "model.embed", "aten::embedding", "gather"
    for layer in range(layers):
        for module, op, kernel in LAYER:
            yield f"model.layers.{layer}.{module}".rstrip("."), op, kernel
    yield "head", "aten::mm", "gemm"


def named_program(layers=12):
    """Returns the program and its executable. Only the head's kernel points to its weight."""
    program, steps = Program(), list(_steps(layers))
    definitions = program.definitions
    definitions.tensor_types += [
        TensorType("bf16", shape, (64, 1)) for shape in ((32, 64), (8, 64))
    ]
    weight, output = (WEIGHT, 1 << TYPE_SHIFT | READ), (OUTPUT, 2 << TYPE_SHIFT | WRITTEN)
    program.call("allocate", address=BUFFER, size=1 << 20, line=1)
    for address in WEIGHT, OUTPUT:
        program.call("allocate_block", address=address, size=4096, line=2)
    program.call("name_tensor", text=b"head.weight", tensors=weight)
    pointers = (WEIGHT if module == "head" else OUTPUT for module, _, _ in steps)
    nodes = [
        (step[2], {"line": 9, "pointer": each}) for step, each in zip(steps, pointers, strict=True)
    ]
    graph = program.capture(*nodes)
    for call, (module, op, _) in zip(program.rows[-1 - len(steps) :], steps, strict=False):
        definitions.scopes.append(Scope(module, op))
        call["scope"] = len(definitions.scopes) - 1
        call["tensors"] = (*weight, *output) if module == "head" else output
    executable = program.instantiate(graph, line=10)
    program.launch(executable, line=11)
    return program, executable


def named_model():
    return named_program()[0].build()


def ranged_model():
    """A C++ program with the range `decode`, and `attention` and `sample` inside it."""
    program = Program()
    graph = program.graph()
    program.call("push_range", text=b"decode")
    for name in b"attention", b"sample":
        program.call("push_range", text=name)
        for _ in range(8):
            program.add(graph, "step", program.nodes[graph][-1:], line=5)
        program.call("pop_range")
    program.call("pop_range")
    return program.build()
