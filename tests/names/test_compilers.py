"""What compilers say of their kernels becomes the calls' modules, ops, lines and tensors."""

import struct

from graphreel.format.journal.framework_tables import FrameworkTables
from graphreel.format.journal.inductor import (
    FxNode,
    GeneratedCode,
    GeneratedLaunch,
    name_generated_kernels,
)
from graphreel.format.journal.xla import XlaProgram, name_xla_kernels
from graphreel.model.facts import Facts
from graphreel.model.run import Run
from graphreel.spec.frameworks import READ, WRITTEN
from support.graphs import BUFFER, Program

HLO = """HloModule jit_step

FileNames
1 "/app/train.py"

FunctionNames
1 "Model.__call__"

FileLocations
1 {file_name_id=1 function_name_id=1 line=19 end_line=19 column=4 end_column=9}
2 {file_name_id=1 function_name_id=1 line=22 end_line=22 column=4 end_column=9}

StackFrames
1 {file_location_id=1 parent_frame_id=1}
2 {file_location_id=2 parent_frame_id=1}

%body (p: f32[ROWS,8]) -> f32[ROWS,8] {
  %p = f32[ROWS,8]{1,0} parameter(0)
  %n = f32[ROWS,8]{1,0} negate(%p), metadata={op_name="jit(step)/M/norm/neg" stack_frame_id=2}
  ROOT %t = f32[ROWS,8]{1,0} tanh(%n), metadata={op_name="jit(step)/M/up/tanh" stack_frame_id=1}
}

ENTRY %main (x.1: f32[ROWS,8]) -> f32[ROWS,8] {
  %x.1 = f32[ROWS,8]{1,0} parameter(0), metadata={op_name="x"}
  %loop.1 = f32[ROWS,8]{1,0} fusion(%x.1), kind=kLoop, calls=%body, FIRST
  ROOT %loop.2 = f32[ROWS,8]{1,0} fusion(%loop.1), kind=kLoop, calls=%body, SECOND
}
"""


def hlo(rows):
    metadata = 'metadata={{op_name="jit(step)/{}" deduplicated_name="loop.1" stack_frame_id={}}}'
    first, second = (
        metadata.format("M/up/tanh", 1),
        metadata.format("transpose(jvp(M))/down/mul", 2),
    )
    return HLO.replace("ROWS", str(rows)).replace("FIRST", first).replace("SECOND", second)


def add_step(program, image):
    """As XLA does: equal fusions share a kernel's name, and each has a module of its own."""
    graph = program.graph()
    for index in range(2):
        kernel = program.kernel("loop_1", ((0, 8), (8, 8)), image + index)
        arguments = struct.pack("<2Q", BUFFER + 1024 * index, BUFFER + 1024 * (index + 1))
        program.add(graph, "loop_1", kernel=kernel, arguments=arguments)


def nodes_of(trace):
    run = Run(trace)
    return run.derived(Facts), run.nodes.first_param_row[1:].tolist()


def test_fusions_that_share_a_kernel_keep_their_own_names_in_each_program():
    program = Program()
    program.call("allocate", address=BUFFER, size=1 << 20)
    add_step(program, 1)
    later = 1000 * program.row + 1
    add_step(program, 3)
    trace = program.build()
    name_xla_kernels(
        trace, [XlaProgram(0, hlo(4)), XlaProgram(later, hlo(2))], FrameworkTables(trace)
    )
    facts, rows = nodes_of(trace)
    assert [*map(facts.scope_text, rows)] == 2 * ["M.up, tanh", "M.down, mul (backward)"]
    assert [trace.source(row).place for row in rows[:2]] == ["train.py:19", "train.py:22"]
    assert [facts.tensor_at(row, BUFFER + 1028).text for row in rows[::2]] == [
        "f32[4, 8]",
        "f32[2, 8]",
    ]
    assert [each.access for each in facts.tensors(rows[0])] == [READ, WRITTEN]
    assert facts.argument_name(rows[0], 0) == "x"
    assert facts.scope(rows[0]).modules == ("M.norm", "M.up")
    assert [each.line for each in facts.scope(rows[0]).lines] == [22, 19]


def test_programs_that_cannot_be_told_apart_give_no_shapes():
    program = Program()
    add_step(program, 1)
    trace = program.build()
    name_xla_kernels(trace, [XlaProgram(0, hlo(4)), XlaProgram(0, hlo(2))], FrameworkTables(trace))
    facts, rows = nodes_of(trace)
    assert not any(map(facts.tensors, rows)) and facts.scope_text(rows[0]) == "M.up, tanh"


def test_a_fused_kernel_has_every_module_and_line_and_shows_the_last():
    program, file = Program(), "/tmp/torchinductor_me/ab/c.py"
    program.capture(("triton_poi", {"file": file, "line": 70}), ("other", {"line": 70}))
    trace = program.build()
    sources = [("mlp.up", 11), ("mlp", 12)]
    nodes = [
        FxNode(module, [("/opt/torch/app/model.py", "forward", line)]) for module, line in sources
    ]
    code = GeneratedCode(
        file, False, nodes, [GeneratedLaunch(70, ["aten.silu", "aten.mul"], [0, 1])]
    )
    name_generated_kernels(trace, [code], FrameworkTables(trace))
    facts, (fused, other) = nodes_of(trace)
    assert (facts.scope_text(fused), facts.scope_text(other)) == ("mlp, aten::silu+mul", "")
    assert facts.scope(fused).modules == ("mlp.up", "mlp") and len(facts.scope(fused).lines) == 2
    assert trace.source(fused).place == "model.py:12"
