import subprocess
from pathlib import Path

import pytest

from support.fake import CUDA_HEADERS
from support.running import TESTS

PROGRAMS = Path(__file__).parent / "programs"


@pytest.fixture(scope="session")
def steps(tmp_path_factory):
    """`programs/steps.cpp`, on a driver that runs the real fingerprint kernel on the CPU."""
    folder = tmp_path_factory.mktemp("cpu_driver")
    folders = PROGRAMS / "shims", CUDA_HEADERS, TESTS.parent / "tracer" / "csrc"
    compiler = ["c++", "-std=c++20", "-g", "-w", *(f"-I{each}" for each in folders)]
    driver, program = folder / "libcuda.so.1", folder / "steps"
    shared = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"
    subprocess.run([*compiler, *shared, PROGRAMS / "cpu_driver.cpp", "-o", driver], check=True)
    search = f"-Wl,--disable-new-dtags,-rpath,{folder}"
    subprocess.run([*compiler, PROGRAMS / "steps.cpp", driver, search, "-o", program], check=True)
    return program
