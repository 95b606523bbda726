import pytest

from support.dead_locals import CASES, SOURCE, check_case
from support.fake import build_driver, build_program
from support.memory import MemoryProgram


@pytest.fixture(scope="module", params=["-O0", "-O2"])
def program(request, tmp_path_factory):
    return build_program(SOURCE, build_driver(tmp_path_factory.mktemp("locals")), request.param)


@pytest.mark.parametrize("case", CASES)
def test_a_local_variable_is_stale_once_its_function_has_returned(tmp_path, program, case):
    check_case(tmp_path, program, case)


@pytest.mark.parametrize(
    ("kind", "field", "verb"),
    [("memcpy", "destination", "writes"), ("host", "user_data", "passes")],
)
def test_a_node_counts_only_while_it_is_enabled(kind, field, verb):
    program, address = MemoryProgram(), 0x7FFC_0000_1000
    node = program.add(graph := program.graph(), kind, **{field: address})
    executable, rows = program.instantiate(graph), []
    for enabled in 0, 1:
        program.call("enable_node", executable=executable, node=node, enabled=enabled)
        launch = {"executable": executable, "stream": program.stream, "dead_locals": [address]}
        rows.append(program.call("launch_graph", **launch))
    (found,) = (each for each in program.report().findings if each.code == "stale-pointer")
    assert verb in found.message and found.evidence[1].call == rows[1] + 1
