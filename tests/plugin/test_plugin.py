"""`pytest --graphreel` as users run it, on the fake driver."""

import re
import signal
import subprocess
import sys
import textwrap
from xml.etree import ElementTree

import pytest

import graphreel
from graphreel.analysis.checks.runner import MAX_FINDINGS_OF_A_CHECK
from support.jobs import fake_gpu_environment

SETTINGS = """\
[pytest]
addopts = -p no:hypothesispytest --strict-markers
filterwarnings =
    error
    ignore:Module already imported.*_editable_
"""
PRELUDE = """\
import os, subprocess, sys, unittest
import pytest
import fake_gpu as gpu

def healthy():
    buffer = gpu.allocate()
    executable = gpu.build(buffer)
    gpu.launch(executable)
    gpu.destroy(executable)
    gpu.free(buffer)

def stale():
    buffer = gpu.allocate()
    executable = gpu.build(buffer)
    gpu.free(buffer)
    gpu.launch(executable)

@pytest.fixture(scope="session")
def shared():
    buffer = gpu.allocate()
    return buffer, gpu.build(buffer)
"""


@pytest.fixture(scope="session")
def environment(tmp_path_factory):
    return fake_gpu_environment(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def suite(tmp_path, environment):
    def run(source, *options, start=("-m", "pytest", "--graphreel")):
        (tmp_path / "pytest.ini").write_text(SETTINGS)
        (tmp_path / "test_it.py").write_text(PRELUDE + textwrap.dedent(source))
        done = subprocess.run(
            [sys.executable, *start, *options],
            cwd=tmp_path,
            env=environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=120,
        )
        print(done.stdout)
        done.failed = sorted(re.findall(r"^(?:FAILED|ERROR) test_it.py::(\S+)", done.stdout, re.M))
        return done

    return run


def test_each_test_with_a_fault_fails_and_keeps_its_trace(suite, tmp_path):
    done = suite(
        """
        def test_before(): healthy()
        @pytest.mark.parametrize("size", ["a/b", "é"])
        def test_stale(size): stale()
        def test_after(): healthy()
        def test_fails_anyway():
            stale()
            assert 1 == 2
        @pytest.mark.xfail(strict=True)
        def test_known(): stale()
        def test_skips_late():
            stale()
            pytest.skip()
        def test_with_mocks(monkeypatch):
            monkeypatch.setattr(subprocess, "run", None)
            monkeypatch.setattr("json.dumps", None)
            monkeypatch.chdir("/")
            healthy()
        class TestOld(unittest.TestCase):
            def test_stale(self): stale()
            def test_both(self):
                stale()
                self.fail("its own")
        """
    )
    assert done.returncode == 1 and "6 failed, 3 passed, 1 xfailed" in done.stdout
    assert len(re.findall(r"^error\[stale-pointer\]", done.stdout, re.M)) == 6
    assert "assert 1 == 2" in done.stdout and "its own" in done.stdout
    kept = tmp_path / "graphreel-traces" / "test_stale_a_b.reel"
    assert f"trace: {kept}" in done.stdout
    assert [each.code for each in graphreel.check(kept).failing] == ["stale-pointer"]
    assert list(graphreel.open(kept).launches["range"]) == ["test_it.py::test_stale[a/b]"]


ACROSS_TESTS = """
    def test_uses(shared): gpu.launch(shared[1])
    def test_frees(shared): gpu.free(shared[0])
    def test_between(): healthy()
    def test_launches(shared): gpu.launch(shared[1])
    def test_launches_again(shared): gpu.launch(shared[1])
"""


@pytest.mark.parametrize("workers", ["0", "1"])
def test_a_fault_that_shows_later_fails_the_test_that_caused_it(suite, tmp_path, workers):
    done = suite(ACROSS_TESTS, "-n", workers, "--junitxml=out.xml")
    assert done.returncode == 1 and "1 failed, 4 passed" in done.stdout
    assert done.failed == ["test_frees"]
    assert "the fault appeared later, in test_it.py::test_launches\n" in done.stdout
    cases = ElementTree.parse(tmp_path / "out.xml").iterfind(".//testcase[failure]")
    assert [case.get("name") for case in cases] == ["test_frees"]


def test_a_fixtures_fault_fails_the_test_in_which_it_shows(suite):
    done = suite(
        """
        @pytest.fixture
        def frees_afterwards(shared):
            yield
            gpu.free(shared[0])
        @pytest.fixture
        def stale_afterwards():
            yield
            stale()
        def test_first(frees_afterwards): pass
        def test_launches(shared): gpu.launch(shared[1])
        def test_teardown(stale_afterwards): pass
        """
    )
    assert done.failed == ["test_launches", "test_teardown"]
    assert "1 failed, 2 passed, 1 error" in done.stdout


def test_workers_and_their_children_are_told_apart(suite):
    done = suite(
        """
        def child(call):
            subprocess.run([sys.executable, "-c", f"import test_it; test_it.{call}()"], check=True)
        def test_stale_child(): child("stale")
        def test_healthy_child(): child("healthy")
        def test_stale_fork():
            if not os.fork():
                stale()
                os._exit(0)
            os.wait()
        @pytest.mark.parametrize("turn", range(6))
        def test_healthy(turn): healthy()
        """,
        "-n2",
    )
    assert done.failed == ["test_stale_child", "test_stale_fork"]
    assert done.returncode == 1 and "checked 9 graph launches; kept 2 traces" in done.stdout


def test_markers_set_limits_and_accept_findings(suite, tmp_path):
    (tmp_path / "accepted.txt").write_text("stale-pointer free\n")
    done = suite(
        """
        limit = pytest.mark.graphreel
        @limit(max_instantiations=1)
        class TestLimited:
            def test_within(self, shared): healthy()
            def test_over(self): healthy(), healthy()
            @limit(max_instantiations=2)
            def test_nearest_wins(self): healthy(), healthy()
        def refused(shared):
            longer = gpu.capture(lambda: [gpu.work(shared[0]) for _ in range(2)])
            assert gpu.update(shared[1], longer)
            gpu.launch(gpu.instantiate(longer))
        def test_handles_a_refusal(shared): refused(shared)
        @limit(no_refused_updates=True)
        def test_no_refusal(shared): healthy()
        @limit(no_refused_updates=True)
        def test_refusal(shared): refused(shared)
        @limit(ignore="stale-pointer")
        def test_ignored(): stale()
        def test_not_ignored(): stale()
        @limit(baseline="accepted.txt")
        def test_in_baseline(): stale()
        @limit(max_instances=1)
        def test_misspelt(): pass
        @limit(max_instantiations=[])
        def test_no_count(): pass
        @limit(portable_to="rocm", fail_on=3)
        def test_no_vendor(): pass
        """
    )
    expected = "TestLimited::test_over test_misspelt test_no_count test_no_vendor test_not_ignored"
    assert done.failed == [*expected.split(), "test_refusal"]
    assert "2 instantiations, and the limit is 1" in done.stdout
    assert "it takes no argument 'max_instances'" in done.stdout


def test_a_crash_names_its_test_and_keeps_the_trace(suite, tmp_path):
    source = """
        def test_fine(): healthy()
        def test_crash(): gpu.launch(gpu.build(gpu.allocate(), 11))
    """
    done = suite(source, "--graphreel-dir", "my traces")
    assert done.returncode == -signal.SIGSEGV
    assert "ended during test_it.py::test_crash\nerror[crash]" in done.stdout
    assert graphreel.check(tmp_path / "my traces" / "test_crash.reel").failing[0].code == "crash"


def test_a_fault_at_import_fails_the_run_and_no_test(suite):
    done = suite("stale()\ndef test_fine(): healthy()", "-n1")
    assert done.returncode == 1 and "1 passed" in done.stdout and done.failed == []
    assert "outside any test: error[stale-pointer]" in done.stdout


def test_a_healthy_run_passes_and_leaves_nothing(suite, tmp_path):
    done = suite("def test_fine(): healthy()")
    assert done.returncode == 0 and "checked 1 graph launch" in done.stdout
    assert not list(tmp_path.glob("graphreel*"))


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("gpu.allocate()", "no graph was launched"),
        (
            "import resource; healthy(); resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, -1));"
            " [gpu.wait() for _ in range(9000)]",
            "the recording stopped early",
        ),
    ],
)
def test_a_run_that_proves_nothing_exits_with_2(suite, body, reason):
    done = suite(f"def test_it(): {body}")
    assert done.returncode == 2 and "1 passed" in done.stdout
    assert f"the gate cannot pass: {reason}" in done.stdout


def test_a_check_that_reaches_a_limit_keeps_the_run_from_passing(suite):
    fault = (
        "    x = gpu.allocate(); run = gpu.build(x); gpu.driver.cuMemFree_v2(x); gpu.launch(run)\n"
    )
    faults = fault * (MAX_FINDINGS_OF_A_CHECK + 1)
    done = suite(f"def test_it():\n{faults}", "--graphreel-ignore=stale-pointer")
    assert done.returncode == 2 and "1 passed" in done.stdout
    assert "the gate cannot pass: a check left out more findings" in done.stdout


def test_bad_options_are_refused_before_any_test(suite):
    done = suite("", "--graphreel-ignore=stale-ptr")
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "Did you mean stale-pointer?" in done.stdout
    done = suite("", start=("-c", "import pytest; exit(pytest.main(['--graphreel']))"))
    assert done.returncode == pytest.ExitCode.USAGE_ERROR and "pytest.main()" in done.stdout


def test_without_the_option_nothing_is_loaded(suite):
    done = suite(
        """
        @pytest.mark.graphreel(max_instantiations=0)
        def test_it():
            stale()
            with open("/proc/self/maps") as maps:
                assert "libgraphreel" not in maps.read()
            loaded = {name for name in sys.modules if name.startswith(("graphreel", "numpy"))}
            assert loaded == {"graphreel", "graphreel.pytest_plugin"}
        """,
        start=("-m", "pytest"),
    )
    assert done.returncode == 0 and "graphreel =" not in done.stdout


def test_a_tests_trace_does_not_grow_with_the_tests_before_it(suite, tmp_path):
    done = suite(
        """
        @pytest.mark.parametrize("turn", range(22))
        def test_it(shared, turn):
            for _ in range(20):
                healthy(), gpu.work(shared[0]), gpu.launch(shared[1])
            if turn in (2, 21):
                stale()
        """
    )
    assert done.failed == ["test_it[21]", "test_it[2]"]
    early, late = (graphreel.open(tmp_path / f"graphreel-traces/test_it_{n}.reel") for n in (2, 21))
    assert len(late.calls) < len(early.calls) + 10 and late.calls["call"].max() > 4000
