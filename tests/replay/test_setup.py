"""Installing the soft GPU. A copy of the installed runtime stands in for the download."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import rattler

from graphreel.errors import GraphreelError
from graphreel.replay.softgpu import install


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    real, made = install.set_up_soft_gpu(), []

    async def solve(*arguments, **options):
        return []

    async def link(records, prefix, *arguments, **options):
        made.append(prefix)
        prefix.mkdir()
        time.sleep(0.1)
        for name in "lib", "include":
            (prefix / name).symlink_to(real.prefix / name)

    def build(soft, compiler):
        shutil.copytree(real.library.parent, soft.library.parent, dirs_exist_ok=True)

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(rattler, "solve", solve)
    monkeypatch.setattr(rattler, "install", link)
    monkeypatch.setattr(install, "_build", build)
    return made


def test_two_at_once_download_once(downloads):
    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda _: install.set_up_soft_gpu(), range(2))
    assert first == second == install.installed_soft_gpu() and len(downloads) == 1


def test_a_half_installed_cache_is_named_and_then_mended(downloads):
    (install.set_up_soft_gpu().prefix / "lib").unlink()
    with pytest.raises(GraphreelError, match=r"half installed\s+Run `graphreel setup`"):
        install.installed_soft_gpu()
    assert install.set_up_soft_gpu() == install.installed_soft_gpu() and len(downloads) == 2


def test_a_failed_download_is_explained_and_leaves_nothing_that_looks_whole(downloads, monkeypatch):
    async def offline(*arguments, **options):
        raise RuntimeError("dns error")

    monkeypatch.setattr(rattler, "solve", offline)
    with pytest.raises(GraphreelError, match=r"conda-forge: dns error\s+Check the network"):
        install.set_up_soft_gpu()
    with pytest.raises(GraphreelError, match="not set up"):
        install.installed_soft_gpu()


def test_a_missing_compiler_is_named_before_any_download(downloads, monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(GraphreelError, match=r"no 'no-such-compiler'\s+Install g\+\+"):
        install.set_up_soft_gpu()
    assert not downloads


def test_another_processor_is_named(downloads, monkeypatch):
    monkeypatch.setattr(install.platform, "machine", lambda: "aarch64")
    with pytest.raises(GraphreelError, match="x86-64 processor, and this one is aarch64"):
        install.set_up_soft_gpu()
