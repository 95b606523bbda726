import pytest

from graphreel.cli.exporting import FORMATS
from graphreel.format.writer import write_trace
from support.graphs import Program
from support.running import TRACES, graphreel, graphreel_json

TRACE = TRACES / "update-cases.reel"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "Pass --to with one of: cpp, cuda"),
        (["-o", "out.txt"], "does not tell the format"),
        (["--to", "dot", "--graph", "999"], "Its graphs: 1 to "),
        (["--to", "svg", "--update", "1"], "The nearest updates:"),
        (["--to", "csv", "--table", "kernels"], "The tables: calls, nodes"),
        (["--to", "sarif", "--graph", "0"], "--graph is not for sarif"),
        (["--to", "dot", "--verify"], "only for cpp, cuda, hip"),
        (["-o", "missing/out.md"], "No such file"),
        (["--to", "csv", "-o", "missing/out"], "No such file"),
        (["--to", "csv", "-o", TRACE, "--force"], "is not a folder"),
    ],
)
def test_a_bad_request_names_its_cause_and_writes_nothing(tmp_path, options, cause):
    done = graphreel("export", TRACE, *options, cwd=tmp_path)
    assert done.returncode == 2 and cause in done.stderr
    assert not list(tmp_path.iterdir())


def test_default_names_are_unique_and_a_dash_is_stdout(tmp_path):
    names = [graphreel_json("export", TRACE, "--to", "DOT", cwd=tmp_path)["output"] for _ in "12"]
    assert names == ["update-cases.dot", "update-cases-2.dot"]
    printed = graphreel("export", TRACE, "--to", "dot", "-o", "-", cwd=tmp_path).stdout
    assert printed == (tmp_path / names[0]).read_text()


@pytest.mark.parametrize("to", FORMATS)
def test_a_trace_without_calls(tmp_path, to):
    write_trace(Program().build(), tmp_path / "empty.reel")
    done = graphreel("export", "empty.reel", "--to", to, cwd=tmp_path)
    is_picture = to in ("dot", "svg", "mermaid")
    assert "no graph to draw" in done.stderr if is_picture else done.returncode == 0
