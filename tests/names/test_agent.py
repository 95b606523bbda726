"""The agent in a real Python, with stand-ins for the frameworks."""

import os
import subprocess
import sys
from pathlib import Path
from sysconfig import get_config_var

import pytest

from graphreel.analysis.checks.runner import check_run
from graphreel.format.scrubbing import for_sharing, shared_contents
from graphreel.model.run import Run
from graphreel.model.tensors import Tensors
from support.fake import build_driver, compile_c, record, run_under_shim

SOLVER = Path(__file__).parent / "programs" / "solver.py"
# More interpreters to try can be named, as a PATH is.
PYTHONS = [sys.executable, *filter(None, os.environ.get("GRAPHREEL_TEST_PYTHONS", "").split(":"))]
NAMES = ["solver.fields['heat']", "solver.fields['dear SECRET, hello']", "scratch"]


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


@pytest.mark.parametrize("python", PYTHONS)
def test_an_isolated_python_gives_blocks_and_names_and_keeps_no_array_alive(
    tmp_path, driver, python
):
    done, (trace,) = run_under_shim(tmp_path, python, "-I", "-B", SOLVER, driver, "cupy")
    assert (done.stdout, done.stderr) == ("[] False\n", "")
    if subprocess.check_output([python, "-c", "import sys; print(sys.abiflags)"]).startswith(b"t"):
        assert "no names of modules, ops or tensors" in trace.header.notes[0]
        return
    assert trace.header.frameworks == {"cupy": "14.0"} and not trace.header.notes
    run = Run(trace)
    assert run.derived(Tensors).names[:3] == NAMES
    report = check_run(run)
    found = {each.code: each.evidence[0].detail for each in report.findings}
    assert "scratch f32[4, 8]" in found["stale-pointer"]
    if trace.header.python.startswith(("3.10", "3.11")):
        assert any("Python 3.12" in each for each in report.unchecked)
    else:
        assert found["rebound-tensor"].startswith(NAMES[0])


@pytest.mark.parametrize("count", [300, 8193])
def test_a_large_dictionary_of_tensors_is_followed_or_reported(tmp_path, driver, count):
    program = SOLVER.with_name("weights.py")
    _, (trace,) = run_under_shim(tmp_path, sys.executable, "-B", program, driver, count)
    report = check_run(Run(trace))
    assert any("entries of a dictionary" in each for each in report.unchecked) == (count > 8192)
    if count == 300 and sys.version_info >= (3, 12):
        assert [each.code for each in report.findings] == ["rebound-tensor"]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        *[(case, None) for case in ("at_limits", "no_arrays", "named_too")],
        ("deep", "more than 6 members below"),
        ("long", "after 256 items"),
    ],
)
def test_a_limit_of_the_search_is_noted_only_if_it_hides_a_tensor(tmp_path, driver, case, words):
    program = SOLVER.with_name("far_tensors.py")
    _, (trace,) = run_under_shim(tmp_path, sys.executable, "-B", program, driver, case)
    assert [words in note for note in trace.header.notes] == [True] * bool(words)


def test_a_shared_trace_lists_its_names_and_has_no_key_that_could_be_data(tmp_path, driver):
    _, (trace,) = run_under_shim(tmp_path, sys.executable, "-B", SOLVER, driver, "cupy")
    left = shared_contents(for_sharing(trace))
    assert (
        left.tensors == [NAMES[0], "solver.fields[…]", "scratch", "array"]
        and "cupy 14.0" in left.versions
    )


def test_an_unknown_version_runs_as_bare_with_its_own_sitecustomize(tmp_path, driver):
    (tmp_path / "sitecustomize.py").write_text("import sys\nsys.customized = True\n")
    command, env = [sys.executable, "-B", SOLVER, driver, "torch"], os.environ.copy()
    done, (trace,) = run_under_shim(tmp_path, *command, env=env | {"PYTHONPATH": str(tmp_path)})
    assert (done.returncode, done.stdout, done.stderr) == (0, "[] True\n", "")
    (note,) = trace.header.notes
    assert "lacks some names, as graphreel does not know torch 9.0" in note


def test_a_process_that_only_imports_a_framework_leaves_no_trace(tmp_path, driver):
    done, traces = run_under_shim(tmp_path, sys.executable, "-B", SOLVER, driver, "torch", "unused")
    assert done.returncode == 0 and traces == []


def test_no_names_leaves_python_alone(tmp_path, driver):
    command = sys.executable, "-B", SOLVER, driver, "cupy"
    _, trace = record(tmp_path, *command, options=["--no-names"])
    assert not trace.header.frameworks and not len(
        trace.calls.rows("name_tensor", "allocate_block")
    )


@pytest.mark.skipif(not get_config_var("Py_ENABLE_SHARED"), reason="needs a shared libpython")
def test_an_embedded_interpreter_gives_names(tmp_path, driver):
    headers, folder, library = map(get_config_var, ("INCLUDEPY", "LIBDIR", "LDLIBRARY"))
    options = f"-I{headers}", f'-DPYTHON_HOME="{sys.base_prefix}"', f"-Wl,-rpath,{folder}"
    source = SOLVER.with_name("embedding.c")
    program = compile_c(source, tmp_path / "embedding", *options, Path(folder, library))
    done, (trace,) = run_under_shim(tmp_path, program, SOLVER, driver, "cupy")
    assert (done.returncode, done.stdout, done.stderr) == (0, "[] False\n", "")
    assert Run(trace).derived(Tensors).names[:3] == NAMES
