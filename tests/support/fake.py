"""Builds the fake driver, and programs that link to it."""

import subprocess
from importlib.metadata import distribution
from pathlib import Path

from graphreel.format.reader import read_trace
from support.running import TESTS, graphreel

PROGRAMS = TESTS / "tracer" / "programs"
CUDA_HEADERS = Path(distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13/include"))


def compile_c(source, output, *options):
    command = ["cc", "-g", "-pthread", f"-I{CUDA_HEADERS}", source, "-o", output, *options]
    subprocess.run(command, check=True)
    return output


def build_driver(folder):
    options = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"
    return compile_c(PROGRAMS / "fake_driver.c", folder / "libcuda.so.1", *options)


def build_program(source, driver, *options, name=None):
    output = driver.parent / (name or source.stem)
    # An RPATH, unlike a RUNPATH, wins over the LD_LIBRARY_PATH of a machine with a real driver.
    search = f"-Wl,--disable-new-dtags,-rpath,{driver.parent}"
    return compile_c(source, output, driver, search, "-ldl", *options)


def record(folder, *command, options=(), **more):
    """The finished `record`, and the trace of the command's leading process."""
    output = folder / "run.reel"
    done = graphreel("record", "-o", output, *options, "--", *command, **more)
    assert output.exists(), done.stderr
    return done, read_trace(output)


def calls_of(trace, *operations):
    return [trace.calls.call(row) for row in trace.calls.rows(*operations)]


def line_with(source, comment):
    lines = enumerate(source.read_text().splitlines(), 1)
    (number,) = (number for number, line in lines if line.endswith(f"// {comment}"))
    return number
