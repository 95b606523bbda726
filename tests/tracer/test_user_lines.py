"""The line that a call is put down to is the user's, and is the one that ran."""

import subprocess
import sys

import pytest

from graphreel.format.reader import read_trace
from graphreel.format.records import Frame
from graphreel.format.writer import write_trace
from graphreel.tracer.binutils import demangle
from graphreel.tracer.source_lines import resolve_sources
from support.building import TraceBuilder
from support.fake import build_program, calls_of, compile_c, record, run_under_shim

ALLOCATES = """\
#include <stdlib.h>
int cuMemAlloc_v2(void *, unsigned long);
int main(int count, char **arguments) {
  long address;
  cuMemAlloc_v2(&address, 8);
  return count > 1 && system(arguments[1]);
}
"""
PYTHON_START = "import ctypes, sys\ndriver = ctypes.CDLL(sys.argv[1])\n"
PYTHON_CALL = "driver.cuMemAlloc_v2(ctypes.byref(ctypes.c_uint64()), 8)"


@pytest.fixture
def program(tmp_path, driver):
    """Beside it lies `other`, a build of the same code five lines further down."""
    (tmp_path / "other.c").write_text("\n" * 5 + ALLOCATES)
    build_program(tmp_path / "other.c", driver, name=tmp_path / "other")
    (tmp_path / "program.c").write_text(ALLOCATES)
    return build_program(tmp_path / "program.c", driver, name=tmp_path / "program")


@pytest.mark.parametrize("change", ["mv other program", "rm program"])
def test_a_program_that_is_rebuilt_or_deleted_keeps_its_lines(tmp_path, program, change):
    _, trace = record(tmp_path, program, change, cwd=tmp_path)
    frame = trace.source(0)
    assert (frame.place, frame.text) == ("program.c:5", "cuMemAlloc_v2(&address, 8);")
    assert not trace.header.notes


@pytest.mark.parametrize("build_id", ["sha1", "none"])
@pytest.mark.parametrize(
    ("change", "note"), [("cp other program", "rebuilt"), ("rm program", "deleted")]
)
def test_a_binary_that_is_lost_gives_no_wrong_line(
    tmp_path, driver, program, build_id, change, note
):
    build_program(tmp_path / "program.c", driver, f"-Wl,--build-id={build_id}", name=program)
    _, (journal,) = run_under_shim(tmp_path, program)
    subprocess.run(change, shell=True, cwd=tmp_path, check=True)
    trace = resolve_sources(journal)
    assert not any(frame.own for frame in trace.stack(0))
    (found,) = trace.header.notes
    assert f"program was {note}" in found


def test_native_source_that_is_edited_gives_no_wrong_text(tmp_path, program):
    _, trace = record(tmp_path, program, "sleep .02; sed -i s/8/16/ program.c", cwd=tmp_path)
    assert (trace.source(0).place, trace.source(0).text) == ("program.c:5", "")
    assert "program.c changed while the program ran" in trace.header.notes[0]


def test_a_script_that_is_edited_keeps_its_text(tmp_path, driver):
    edit = "open(__file__, 'w').write('edited\\n' * 9)"
    (script := tmp_path / "serve.py").write_text(f"{PYTHON_START}{edit}\n{PYTHON_CALL}\n")
    _, trace = record(tmp_path, sys.executable, script, driver)
    assert (trace.source(0).line, trace.source(0).text) == (4, PYTHON_CALL)


def test_a_module_that_is_edited_before_its_first_call_gives_no_wrong_text(tmp_path, driver):
    (tmp_path / "model.py").write_text(f"{PYTHON_START}def run(): {PYTHON_CALL}\n")
    main = "import model; open('model.py', 'w').write('edited\\n' * 9); model.run()"
    _, trace = record(tmp_path, sys.executable, "-c", main, driver, cwd=tmp_path)
    assert (trace.source(0).place, trace.source(0).text) == ("model.py:3", "")


@pytest.mark.parametrize(("depth", "is_found"), [(3000, True), (5000, False)])
def test_a_python_line_under_many_library_frames(tmp_path, driver, depth, is_found):
    library = f"def descend(depth): return descend(depth - 1) if depth else {PYTHON_CALL}"
    (script := tmp_path / "serve.py").write_text(
        f"{PYTHON_START}sys.setrecursionlimit(9999)\n"
        f"exec(compile({library!r}, '/site-packages/torch/deep.py', 'exec'))\ndescend({depth})\n"
    )
    _, (trace,) = run_under_shim(tmp_path, sys.executable, script, driver)
    assert (trace.source(0).place == "serve.py:5") == is_found
    assert any("4096 frames" in note for note in trace.header.notes) != is_found


def test_a_native_line_under_many_library_frames(tmp_path, driver):
    (library := tmp_path / "deep.c").write_text(
        "int cuMemAlloc_v2(void *, unsigned long);\n"
        "void descend(long depth) { depth ? descend(depth - 1) : cuMemAlloc_v2(&depth, 8); }"
    )
    (source := tmp_path / "user.c").write_text("void descend(long);\nint main() { descend(300); }")
    library = compile_c(library, tmp_path / "deep.o", "-c", "-g0")
    program = build_program(source, driver, library, driver, name=tmp_path / "user")
    assert record(tmp_path, program)[1].source(0).place == "user.c:2"


def test_every_pinned_source_of_a_large_graph_is_hashed(tmp_path, driver):
    (source := tmp_path / "copies.c").write_text("""
        #include <cuda.h>
        int main() {
          CUstream stream; CUgraph graph; CUgraphExec executable; CUdeviceptr device; char *host;
          cuInit(0), cuStreamCreate(&stream, 0), cuMemAlloc(&device, 8);
          cuMemHostAlloc((void **)&host, 800, 0);
          cuStreamBeginCapture(stream, 0);
          for (int at = 0; at < 100; at++) cuMemcpyHtoDAsync(device, host + 8 * at, 8, stream);
          cuStreamEndCapture(stream, &graph), cuGraphInstantiate(&executable, graph, 0);
          return cuGraphLaunch(executable, stream);
        }""")
    _, (trace,) = run_under_shim(tmp_path, build_program(source, driver, name=tmp_path / "copies"))
    assert len(calls_of(trace, "launch_graph")[0]["source_hashes"]) == 3 * 100


@pytest.mark.parametrize("length", [10, 2000, 40_000])
def test_long_kernel_names_are_demangled(length):
    name = f"_Z{length}{'k' * length}IfEvPT_"
    assert demangle([name, "plain"]) == {name: f"void {'k' * length}<float>(float*)"}


class OldTrace(TraceBuilder):
    """A trace as an earlier release wrote it."""

    def call_from(self, frames, name, **values):
        known = self.definitions.frames
        known += [frame for frame in frames if frame not in known]
        self.definitions.stacks.append(tuple(map(known.index, frames)))
        self.call(name, stack=len(self.definitions.stacks) - 1, **values)

    def places(self, folder):
        write_trace(self.build(), folder / "old.reel")
        trace = read_trace(folder / "old.reel")
        return [trace.source(row).place for row in range(len(trace.calls))]


def native(*lines):
    return [Frame("f", "ops.cu", line, module="ops.so", own=True) for line in lines]


@pytest.mark.parametrize(
    ("launches", "lines"),
    [
        ({"norm": (1, 10), "rope": (1, 20)}, [10, 20]),
        ({"norm": (1, 2, 10), "rope": (1, 2, 20), "rope<2>": (1, 2, 20)}, [10, 20, 20]),
        ({"void rope<1>()": (1, 10), "void rope<2>()": (1, 20)}, [1, 1]),
        ({"sort_keys": (1, 10), "merge": (1, 10), "scan": (1, 20)}, [1, 1, 1]),
    ],
    ids=["wrapper", "two wrappers", "one template", "a library's call"],
)
def test_a_launch_wrapper_gives_way_to_its_callers(tmp_path, launches, lines):
    trace = OldTrace()
    for kernel, stack in launches.items():
        trace.call_from(native(*stack, 99), "launch_kernel", kernel=trace.kernel(kernel))
    assert trace.places(tmp_path) == [f"ops.cu:{line}" for line in lines]


def test_a_frameworks_thread_works_for_the_users_last_line_in_the_same_capture(tmp_path):
    trace, library = OldTrace(), [Frame(module="libcudart.so", offset=16)]
    graph, other = ({"graph": trace.new("graph"), "capture": "ACTIVE"} for _ in range(2))
    trace.call_from([Frame("step", "train.py", 14, own=True)], "launch_kernel", **graph)
    trace.call_from(library, "launch_kernel", thread=1, **other)
    trace.call_from([Frame("step", "eval.py", 3, own=True)], "launch_kernel", thread=2, **other)
    trace.call_from(library, "launch_kernel", thread=1, **graph)
    trace.call_from(library, "launch_kernel", thread=1)
    unknown = "libcudart.so+0x10"
    assert trace.places(tmp_path) == ["train.py:14", unknown, "eval.py:3", "train.py:14", unknown]


def test_the_interpreters_own_source_is_not_the_users(tmp_path):
    trace, prefix = OldTrace(), "/opt/pyenv/3.9.18"
    binaries = "lib/python3.9/lib-dynload/_ctypes.so", "lib/libpython3.9.so.1.0", "bin/python3.9"
    frames = [Frame("f", "callproc.c", 9, module=f"{prefix}/{each}", own=True) for each in binaries]
    trace.call_from([*frames, *native(7)], "launch_kernel")
    assert trace.places(tmp_path) == ["ops.cu:7"]
