"""Builds the fake driver, and programs that link to it."""

import os
import subprocess

from graphreel.format.reader import read_trace
from graphreel.tracer.environment import find_recorder, recording_environment
from graphreel.tracer.finish_journal import open_journal
from support import wheel_targets
from support.headers import headers
from support.running import TESTS, graphreel

PROGRAMS = TESTS / "tracer" / "programs"
CUDA_HEADERS = headers("cuda13")


def compile_c(source, output, *options):
    command = [
        *wheel_targets.COMPILER,
        "-g",
        "-pthread",
        f"-I{CUDA_HEADERS}",
        source,
        "-o",
        output,
        *options,
    ]
    subprocess.run(command, check=True)
    return output


def build_driver(folder):
    options = "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"
    return compile_c(PROGRAMS / "fake_driver.c", folder / "libcuda.so.1", *options)


def build_program(source, driver, *options, name=None):
    output = driver.parent / (name or source.stem)
    # An RPATH, unlike a RUNPATH, wins over the LD_LIBRARY_PATH of a machine with a real driver.
    search = f"-Wl,--disable-new-dtags,-rpath,{driver.parent}"
    compile_c(source, output, driver, search, "-ldl", *wheel_targets.LINK_OPTIONS, *options)
    if wheel_targets.CPU:
        wheel_targets.replace_by_launcher(output)
    return output


def record(folder, *command, options=(), **more):
    """The finished `record`, and the trace of the command's leading process."""
    output = folder / "run.reel"
    done = graphreel("record", "-o", output, *options, "--", *command, **more)
    assert output.exists(), done.stderr
    return done, read_trace(output)


def run_under_shim(folder, *command, memory=None, keep=0, shim=None, env=os.environ, **more):
    """Quicker than `record`, but without source lines. The process, and its journals by age."""
    variables = recording_environment(env, shim or find_recorder(), folder / "run", memory, keep)
    options = {"capture_output": True, "text": True, "timeout": 120, **more}
    done = subprocess.run([*map(str, command)], env=variables, **options)
    journals = [open_journal(path) for path in folder.glob("run.*.journal")]
    return done, sorted(journals, key=lambda journal: journal.header.started)


def calls_of(trace, *operations):
    return [trace.calls.call(row) for row in trace.calls.rows(*operations)]


def line_with(source, comment):
    lines = enumerate(source.read_text().splitlines(), 1)
    (number,) = (number for number, line in lines if line.endswith(f"// {comment}"))
    return number
