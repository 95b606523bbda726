"""Source lines in a program that nvcc built, which needs no GPU."""

import shutil
import subprocess

import pytest

from graphreel.format.records import Frame
from graphreel.tracer.source_lines import resolve_sources
from support.building import TraceBuilder

SOURCE = """\
#include <cstdio>
int (*first)() = [] { return 1; };
extern "C" int second() { return 2; }
int main() { return first() + second(); }
"""


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_line_is_in_the_users_file_and_not_in_the_one_that_nvcc_generated(tmp_path):
    (tmp_path / "my program.cu").write_text(SOURCE)
    subprocess.run(["nvcc", "-g", "my program.cu", "-o", "program"], cwd=tmp_path, check=True)
    symbols = subprocess.check_output(["nm", "-C", tmp_path / "program"], text=True).splitlines()
    builder = TraceBuilder()
    for name in "first::{lambda()#1}::operator()() const", "second":
        (offset,) = (int(line[:16], 16) for line in symbols if line[19:] == name)
        builder.definitions.stacks.append((len(builder.definitions.frames),))
        builder.definitions.frames.append(Frame(module=str(tmp_path / "program"), offset=offset))
    frames = resolve_sources(builder.build()).definitions.frames
    assert [(frame.place, frame.own) for frame in frames] == [
        ("my program.cu:2", True),
        ("my program.cu:3", True),
    ]
    assert frames[1].text.startswith('extern "C"')
