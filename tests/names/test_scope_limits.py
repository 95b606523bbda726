"""The recorder's limits on a kernel's tensors and an op's calls."""

import subprocess
from pathlib import Path

import pytest

from graphreel.tracer.generate import generate
from support.fake import compile_c

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "tracer" / "csrc"
# What scopes.c calls in the rest of the recorder. Here these do nothing.
STUBS = """allocate ask_agent describe_blocks hash_name lock lock_to_read pack_array pack_definition
pack_finish pack_number pack_text python_local set_list table_put unlock unlock_after_reading"""


@pytest.fixture(scope="module")
def program(tmp_path_factory):

    generate(folder := tmp_path_factory.mktemp("scopes"))
    options = (
        "-D_GNU_SOURCE",
        f"-I{folder}",
        f"-I{SOURCES}",
        "-ffunction-sections",
        "-Wl,--gc-sections",
    )
    stubs = folder / "stubs.c"
    stubs.write_text("".join(f"long {name}(void) {{ return 0; }}\n" for name in STUBS.split()))
    return compile_c(HERE / "programs" / "scope_limits.c", folder / "limits", stubs, *options)


@pytest.mark.parametrize(
    ("tensors", "calls", "words"),
    [(256, 1024, ""), (257, 1, "first 256 tensors"), (1, 1025, "first 1024 of one op")],
)
def test_a_limit_is_noted_only_past_it(program, tensors, calls, words):
    note = subprocess.check_output([program, str(tensors), str(calls)], text=True)
    assert words in note and bool(note) == bool(words)
