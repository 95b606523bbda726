"""The recorder's limits on a kernel's tensors and an op's calls."""

import subprocess
from pathlib import Path

import pytest

from graphreel.tracer.generate import generate
from support.fake import compile_c

HERE = Path(__file__).parent
SOURCES = HERE.parents[1] / "tracer" / "csrc"
# What scopes.c calls in the rest of the recorder. Here these do nothing.
STUBS = """allocate ask_agent describe_blocks hash_name journal_advance lock lock_to_read
pack_array pack_definition pack_finish pack_number pack_text python_local set_list table_clear
table_put unlock unlock_after_reading"""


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
    ("limit", "most", "words"),
    [
        ("tensors", 256, "first 256 tensors"),
        ("names", 4095, "have no names"),
        ("calls", 1024, "first 1024 of one op"),
        ("chunks", 1, "over 24 KiB of calls"),
        ("depth", 64, "more than 64 deep"),
    ],
)
def test_a_limit_is_noted_only_past_it(program, limit, most, words):
    within, past = (
        subprocess.check_output([program, limit, str(count)], text=True)
        for count in (most, most + 1)
    )
    assert not within and words in past
