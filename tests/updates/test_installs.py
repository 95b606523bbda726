"""Finding the releases of HIP on a machine, and trying one that is not known."""

import subprocess

import pytest

from graphreel.errors import GraphreelError
from graphreel.replay.softgpu.install import set_up_soft_gpu
from graphreel.replay.targets import soft_target
from support.fake import compile_c
from support.hip import build_hip_program, code_object, installed_hip, soft_environment
from support.release_rules import HIP_RELEASES
from support.replaying import on_soft, sample
from support.running import WORKLOADS, graphreel

NEEDS_NEW_FUNCTION = "int hsa_amd_novel(void); int hipInit(void) { return hsa_amd_novel(); }"
SAYS_IT_IS_9_0 = "int hipRuntimeGetVersion(int *version) { *version = 90000001; return 0; }"
USES_NEW_KERNEL = """
int hipModuleLoad(), hipModuleGetFunction(), hipModuleLaunchKernel();
int hipGraphLaunch(void *executable, void *stream) {
  void *module, *kernel;
  hipModuleLoad(&module, "FOLDER/novel.co");
  hipModuleGetFunction(&kernel, module, "__amd_rocclr_novel");
  return hipModuleLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, (void *)0, (void *)0);
}
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Builds a library from C source, as the HIP of a ROCm install or of a wheel."""
    real = set_up_soft_gpu().hip
    monkeypatch.delenv("GRAPHREEL_HIP")
    monkeypatch.setenv("ROCM_PATH", str(tmp_path))
    monkeypatch.syspath_prepend(tmp_path)

    def build(name, source):
        (tmp_path / "hip.c").write_text(source)
        (library := tmp_path / name).parent.mkdir(parents=True)
        (library.parent / "libhiprtc.so").symlink_to(real.with_name("libhiprtc.so"))
        link = f"-Wl,-z,now,--no-as-needed,--disable-new-dtags,-rpath,{real.parent}", real
        return compile_c(tmp_path / "hip.c", library, "-std=c11", "-shared", "-fPIC", *link)

    return build


def test_an_unknown_release_in_a_pytorch_wheel_is_found_and_tried(install):
    library = install("torch/lib/libamdhip64.so", SAYS_IT_IS_9_0)
    assert soft_target().library == str(library)
    replay = on_soft(sample("update-effects"))
    assert replay.runtime.release == "HIP 9.0" and replay.diff.compared_launches == 8
    assert replay.labels[0] == "HIP 9.0 has not been measured: what HIP 7.2 lacks is left out"


def test_a_missing_function_is_named_and_an_older_release_is_used(install):
    library = install("lib/libamdhip64.so.9.0.1", NEEDS_NEW_FUNCTION)
    cause = "needs the function hsa_amd_novel, which the soft GPU lacks"
    with pytest.raises(GraphreelError, match=rf"HIP 9.0 .* {cause}\s+.* --hip RELEASE"):
        soft_target("9.0")
    assert on_soft(sample("update-effects")).labels[0].endswith(cause)
    done = graphreel(
        "replay", sample("update-effects").path, "--driver", library, cwd=library.parent
    )
    assert done.returncode == 2 and cause in done.stderr


def test_a_missing_built_in_kernel_is_named_and_is_no_crash(install, tmp_path):
    (tmp_path / "novel.cu").write_text('extern "C" __global__ void __amd_rocclr_novel() {}')
    (tmp_path / "novel.co").write_bytes(code_object(tmp_path / "novel.cu"))
    source = SAYS_IT_IS_9_0 + USES_NEW_KERNEL.replace("FOLDER", str(tmp_path))
    install("lib/libamdhip64.so.9.0.1", source)
    with pytest.raises(GraphreelError, match=r"kernel __amd_rocclr_novel.* lacks\s+.* --hip"):
        on_soft(sample("update-effects"), version="9.0")


@pytest.mark.parametrize("release", HIP_RELEASES)
def test_programs_exit_cleanly(release, tmp_path):
    runtime, kernels = installed_hip(release), tmp_path / "kernels.co"
    kernels.write_bytes(code_object(WORKLOADS / "two_vendors_kernels.cu"))
    program = build_hip_program(WORKLOADS / "hip_update.c", tmp_path / "program", runtime=runtime)
    options = {"env": soft_environment(), "capture_output": True, "timeout": 60}
    assert [subprocess.run([program, kernels], **options).returncode for _ in range(5)] == [0] * 5
