"""The parts that only hardware runs: they must at least compile, and fit the headers."""

import shutil
import subprocess

import pytest

from graphreel.format.records import Kernel
from graphreel.replay.backends.hip import PROPERTIES, PROPERTIES_SIZE
from graphreel.replay.backends.stand_ins import StandIn, hip_source, ptx_source
from support.headers import headers
from support.hip import code_object

LOG = 0x7F00_0000_0000
KERNELS = [
    StandIn.like(1, Kernel("add", parameters=((0, 8), (8, 1), (16, 4000))), 0),
    StandIn.like(2, Kernel("no arguments", parameters=()), 0),
    StandIn.like(3, Kernel("_Z7unknownv"), 20),
]


def test_a_stand_in_keeps_each_arguments_offset():
    assert [each.sizes for each in KERNELS] == [[8, 8, 4000], [], [20]]
    assert [each.name for each in KERNELS] == ["add", "stand_in_2", "_Z7unknownv"]


@pytest.mark.skipif(not shutil.which("ptxas"), reason="needs NVIDIA's ptxas")
@pytest.mark.parametrize("capability", [75, 90, 120])
def test_the_ptx_assembles(tmp_path, capability):
    large = StandIn.like(4, Kernel("large"), 30_000)
    (tmp_path / "a.ptx").write_text(ptx_source([*KERNELS, large], LOG, capability))
    subprocess.run(["ptxas", f"-arch=sm_{capability}", "a.ptx"], cwd=tmp_path, check=True)


def test_the_hip_source_that_writes_back_compiles(tmp_path):
    (tmp_path / "a.hip").write_text(hip_source(KERNELS, LOG))
    assert b"_Z7unknownv.kd" in code_object(tmp_path / "a.hip")


@pytest.mark.parametrize("release", ["hip6", "hip7"])
def test_the_device_properties_lie_where_the_headers_say(release):
    facts = [f"offsetof(hipDeviceProp_tR0600, {name}) == {at}" for name, at in PROPERTIES.items()]
    facts.append(f"sizeof(hipDeviceProp_tR0600) == {PROPERTIES_SIZE}")
    source = "#include <stddef.h>\n#include <hip/hip_runtime_api.h>\n"
    source += "".join(f'_Static_assert({fact}, "");\n' for fact in facts)
    command = ["cc", "-fsyntax-only", "-D__HIP_PLATFORM_AMD__", "-isystem", headers(release)]
    subprocess.run([*command, "-xc", "-"], input=source, text=True, check=True)
