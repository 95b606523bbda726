"""Installing the soft GPU. A copy of the installed runtime stands in for the download."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest
import rattler
from rattler import PackageName, Version, VersionSpec
from rattler.exceptions import SolverError

from graphreel.errors import GraphreelError
from graphreel.replay.softgpu import install

OFFERED = [
    SimpleNamespace(name=PackageName("hip-runtime-amd"), version=Version(version))
    for version in ("6.1.0", "6.3.3", "6.4.2", "9.0.0")
]


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    real, made = install.set_up_soft_gpu(), []

    async def solve(channels, specs, **options):
        fitting = [
            each for each in OFFERED if VersionSpec(specs[0].split()[1]).matches(each.version)
        ]
        if not fitting:
            raise SolverError("no candidates")
        return [max(fitting, key=lambda each: each.version)]

    async def link(records, prefix, *arguments, **options):
        made.append(prefix)
        prefix.mkdir()
        time.sleep(0.1)
        for name in "lib", "include":
            (prefix / name).symlink_to(real.runtime.prefix / name)

    def build(soft, compiler):
        shutil.copytree(real.library.parent, soft.library.parent, dirs_exist_ok=True)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("GRAPHREEL_HIP", raising=False)
    monkeypatch.setattr(install, "users_hip_libraries", list)
    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", link)
    monkeypatch.setattr(install, "_build", build)
    return made


def test_two_at_once_download_once(downloads):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: install.set_up_soft_gpu(), range(2))
    assert first == second and first.library == install.soft_gpu_library()
    assert len(downloads) == 1


def test_the_newest_measured_release_on_offer_is_taken(downloads):
    assert install.set_up_soft_gpu(release="6.3").runtime.prefix.name == "hip-6.3.3"
    assert install.set_up_soft_gpu().runtime.number == (6, 3)
    assert install.set_up_soft_gpu(upgrade=True).runtime.prefix.name == "hip-6.4.2"
    assert install.set_up_soft_gpu(upgrade=True).runtime.number == (6, 4) and len(downloads) == 2
    assert [each.number for each in install.downloaded_runtimes()] == [(6, 4), (6, 3)]


def test_a_release_that_is_not_on_offer_is_named(downloads):
    with pytest.raises(GraphreelError, match=r"offers no HIP 7.2 .*\s+Install that release"):
        install.set_up_soft_gpu(release="7.2")


def test_a_release_that_the_user_has_need_not_be_on_offer(downloads, monkeypatch):
    monkeypatch.setattr(install, "users_hip_libraries", lambda: [Path("libamdhip64.so.7.2.1")])
    assert install.set_up_soft_gpu(release="7.2").library.exists()


def test_a_half_installed_cache_is_named_and_then_repaired(downloads):
    (install.set_up_soft_gpu().runtime.prefix / "lib").unlink()
    with pytest.raises(GraphreelError, match=r"half installed\s+Run `graphreel setup`"):
        install.soft_gpu_library()
    assert install.set_up_soft_gpu().library == install.soft_gpu_library() and len(downloads) == 2


def test_a_failed_download_is_explained_and_leaves_nothing_that_looks_whole(downloads, monkeypatch):
    async def offline(*arguments, **options):
        raise RuntimeError("dns error")

    monkeypatch.setattr(rattler, "solve", offline)
    with pytest.raises(GraphreelError, match=r"conda-forge: dns error\s+Check the network"):
        install.set_up_soft_gpu()
    with pytest.raises(GraphreelError, match="not set up"):
        install.soft_gpu_library()


def test_a_missing_compiler_is_named_before_any_download(downloads, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(GraphreelError, match=r"no 'no-such-compiler'\s+Install g\+\+"):
        install.set_up_soft_gpu()
    assert not downloads


def test_another_processor_is_named(downloads, monkeypatch):
    monkeypatch.setattr(install.platform, "machine", lambda: "aarch64")
    with pytest.raises(GraphreelError, match="x86-64 processor, and this one is aarch64"):
        install.set_up_soft_gpu()
