import pytest

from support.fake import PROGRAMS, build_driver, build_program
from support.fat_binaries import bundled, compressed
from support.hip import build_hip_program, code_object


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="session")
def cases(driver):
    return build_program(PROGRAMS / "cases.c", driver)


@pytest.fixture(scope="session")
def stress(driver):
    return build_program(PROGRAMS / "stress.c", driver)


@pytest.fixture(scope="session")
def server(driver):
    return build_program(PROGRAMS / "server.c", driver)


@pytest.fixture(scope="session")
def hip_built(tmp_path_factory):
    """A folder with the program, and its kernels in each form."""
    folder = tmp_path_factory.mktemp("hip")
    build_hip_program(PROGRAMS / "hip_cases.c", folder / "cases")
    ours, other = (code_object(PROGRAMS / "hip_kernels.hip", each) for each in ("gfx942", "gfx90a"))
    bundle = bundled({"gfx90a": other, "gfx942": ours, "gfx1100": other})
    forms = {"bare": ours, "bundle": bundle} | {
        f"{method}{version}": compressed(bundle, version, method)
        for method in ("zlib", "zstd")
        for version in (1, 2, 3)
    }
    for name, content in forms.items():
        (folder / name).write_bytes(content)
    return folder
