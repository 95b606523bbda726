"""No output destroys an input, and none is left half written."""

import shutil
import signal
import subprocess
import sys

import pytest

from graphreel.errors import GraphreelError
from graphreel.files import check_output
from support.running import TRACES, graphreel

STOPPED_WHILE_WRITING = """
import signal, sys
from pathlib import Path
from graphreel.files import output_file
from graphreel.report.export.table_folder import output_folder

with output_folder(Path("tables"), ["calls"], "csv", False) as folder:
    with output_file(folder / "calls.csv"), output_file(Path("other")):
        signal.raise_signal(int(sys.argv[1]))
"""


def test_export_does_not_overwrite_its_trace(tmp_path):
    trace = shutil.copy(TRACES / "stale-pointer.reel", tmp_path / "run.reel")
    done = graphreel("export", trace, "--to", "dot", "-o", "run.reel", "--force", cwd=tmp_path)
    assert done.returncode == 2 and "is the input" in done.stderr
    assert trace.read_bytes() == (TRACES / "stale-pointer.reel").read_bytes()


def test_an_input_is_known_through_links_and_in_a_folder(tmp_path):
    (trace := tmp_path / "rank0.reel").touch()
    (report := tmp_path / "report.md").touch()
    (link := tmp_path / "link").symlink_to(trace)
    for output, source in (trace, link), (link, trace), (trace, tmp_path):
        with pytest.raises(GraphreelError, match="is the input"):
            check_output(output, True, [None, source])
    check_output(report, True, [tmp_path, trace])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_partial_file(tmp_path, number):
    command = sys.executable, "-c", STOPPED_WHILE_WRITING, str(number.value)
    assert subprocess.run(command, cwd=tmp_path).returncode == -number
    assert not list(tmp_path.iterdir())
