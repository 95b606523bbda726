"""What `value` gives for a small node in a large allocation."""

from graphreel.analysis.values.node_values import node_value
from graphreel.model.run import Run
from support.valued import Computation, ramp


def test_a_copy_and_a_fill_of_four_bytes_have_just_those(bisect):
    program = Computation()
    x, y = program.buffer(content := ramp(1 << 19)), program.buffer(1 << 19)
    copy = program.add(program.main, "memcpy", source=x + 1024, destination=y + 1024, width=4)
    program.add(program.main, "memset", [copy], destination=y + 64, width=1, value=7)
    run = Run(bisect(program, keeps_values=True).trace_with_values())
    for argument in "source", "destination":
        assert node_value(run, 1, 0, argument).tobytes() == content[256].tobytes()
    assert node_value(run, 1, 1, "output").tolist() == [7]
