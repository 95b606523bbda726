import pytest

from support.fake import PROGRAMS, build_driver, build_program


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    return build_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(scope="session")
def cases(driver):
    return build_program(PROGRAMS / "cases.c", driver)
