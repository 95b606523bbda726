"""The recorder's C code under the address, undefined-behaviour and thread sanitizers."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from graphreel.replay.softgpu.install import set_up_soft_gpu
from graphreel.tracer.environment import MemoryOptions
from graphreel.tracer.generate import generate
from support import dead_locals
from support.fake import PROGRAMS, build_program, compile_c, run_under_shim
from support.hip import soft_environment
from support.running import TESTS

SOURCES = TESTS.parent / "tracer" / "csrc"
RUNTIMES = {"address,undefined": "libasan.so", "thread": "libtsan.so"}
CASES = {
    "cases": "update invalidated nested forms found_at_run_time call_sites forks pinned memory",
    "stress": """busy_threads short_threads cancelled exit_handlers
        exits_among_threads jumps_out_of_a_call unmaps_registered""",
}
HIP_CASES = """
    from_file:bare from_memory:zstd2 registered:zlib1 registered:zstd1 registered:zstd3
    launch_forms:bundle nested:bundle mistakes:bundle memory:zstd2 rare_calls:bare
"""
EVERY_LAUNCH = MemoryOptions(every=1)
TRIGGERED = MemoryOptions(triggers=["nan", "fault"])


class Sanitized:
    def __init__(self, sanitizers, folder):
        self._folder, self._runs = folder, 0
        generate(folder)
        # A fork's child has one thread, but the sanitizer remembers those of the parent.
        (folder / "known").write_text("race:in_child\n")
        common = "-g", "-fPIC", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"
        own = "-D_GNU_SOURCE", f'-DSOURCE_FOLDER="{SOURCES}"', f"-I{SOURCES}", f"-I{folder}"
        hidden = "-fvisibility=hidden", "-ftls-model=initial-exec"

        def build(sources):
            subprocess.run(["cc", "-c", *common, *own, *hidden, *sources], cwd=folder, check=True)

        with ThreadPoolExecutor() as pool:
            list(pool.map(build, [[folder / "wrappers.c"], [*SOURCES.glob("*.c")]]))
        self._shim = folder / "libgraphreel.so"
        link = ["cc", "-shared", *common, *folder.glob("*.o"), "-o", self._shim, "-ldl", "-pthread"]
        subprocess.run(link, check=True)
        finding = ["cc", f"-print-file-name={RUNTIMES[sanitizers]}"]
        self._runtime = subprocess.check_output(finding, text=True).strip()

    def run(self, *command, env=os.environ, **choices):
        """The programs are not instrumented, so the sanitizer's runtime is preloaded too."""
        self._runs += 1
        (folder := self._folder / str(self._runs)).mkdir()
        known = self._folder / "known"
        variables = {
            **env,
            "LD_PRELOAD": f"{self._runtime} {env.get('LD_PRELOAD', '')}",
            "ASAN_OPTIONS": "detect_leaks=0:alloc_dealloc_mismatch=0:new_delete_type_mismatch=0",
            "TSAN_OPTIONS": f"atexit_sleep_ms=0:report_thread_leaks=0:suppressions={known}",
            "NVTX_INJECTION64_PATH": str(self._shim),
        }
        return run_under_shim(folder, *command, shim=self._shim, env=variables, **choices)

    def check(self, *command, **options):
        done, traces = self.run(*command, **options)
        assert not done.returncode and "Sanitizer" not in done.stderr, f"{command}\n{done.stderr}"
        assert "child=" not in done.stdout and len(traces[0].calls) > 2


@pytest.fixture
def programs(driver, cases, stress, server):
    sources = PROGRAMS / "requests.c", PROGRAMS / "triggers.c", dead_locals.SOURCE
    others = {source.stem: build_program(source, driver) for source in sources}
    return {"cases": cases, "stress": stress, "server": server, **others}


def check_cuda(sanitized, programs):
    for program, names in CASES.items():
        for name in names.split():
            for memory in None, EVERY_LAUNCH, TRIGGERED:
                sanitized.check(programs[program], name, memory=memory)
    sanitized.check(programs["cases"], "threads", 50)
    sanitized.check(programs["triggers"], 9, 0, "3:a:inf", "4:a:1", "6:b:nan", memory=TRIGGERED)
    sanitized.check(programs["server"], "churn", 50, memory=TRIGGERED)
    sanitized.check(programs["stress"], "busy_threads", memory=MemoryOptions(), keep=8 << 20)
    for case in "returned", "healthy_main_and_another_thread":
        sanitized.check(programs["locals"], case)
    sanitized.check(programs["server"], "launches", 5000, 0, 3, keep=1 << 20)
    sanitized.check(programs["requests"], 3000, "pinned", memory=MemoryOptions(), keep=1 << 20)


def test_no_bad_access_and_no_undefined_behaviour(tmp_path, driver, programs, stress, hip_built):
    sanitized = Sanitized("address,undefined", tmp_path)
    check_cuda(sanitized, programs)
    roctx = compile_c(PROGRAMS / "fake_roctx.c", tmp_path / "libroctx64.so", "-shared", "-fPIC")
    sanitized.check(build_program(PROGRAMS / "annotated.c", driver, roctx))
    libraries = {"LD_LIBRARY_PATH": str(set_up_soft_gpu().hip.parent)}
    for name, form in (each.split(":") for each in HIP_CASES.split()):
        command = hip_built / "cases", name, hip_built / form
        sanitized.check(*command, env=soft_environment() | libraries, memory=EVERY_LAUNCH)
    done, _ = sanitized.run(stress, "passes_a_short_argument")
    assert "heap-buffer-overflow" in done.stderr and "copy_argument" in done.stderr


def test_no_data_race(tmp_path, programs, stress):
    sanitized = Sanitized("thread", tmp_path)
    check_cuda(sanitized, programs)
    # Only here: GCC's AddressSanitizer can leave a child with its own allocator locked.
    sanitized.check(stress, "forks_once_all_is_linked")
    done, _ = sanitized.run(stress, "races_on_an_argument")
    assert "data race" in done.stderr and "copy_argument" in done.stderr
