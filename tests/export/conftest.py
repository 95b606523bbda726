import pytest

from graphreel.format.writer import write_trace
from support.hostile import hostile_trace
from support.running import graphreel


@pytest.fixture
def hostile(tmp_path):
    write_trace(hostile_trace(), tmp_path / "odd name.reel")
    return tmp_path / "odd name.reel"


@pytest.fixture
def export(tmp_path):
    """Runs the command, and returns the path of what it wrote."""

    def run(trace, name, *options):
        done = graphreel("export", trace, "-o", name, *options, cwd=tmp_path)
        assert (done.returncode, done.stderr) == (0, "")
        return tmp_path / name

    return run
