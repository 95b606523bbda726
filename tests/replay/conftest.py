from pathlib import Path

import pytest

from support.fake import compile_c


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    """Its name is not libcuda's, and its folder's name has a space."""
    source = Path(__file__).parent / "programs" / "replay_driver.c"
    output = tmp_path_factory.mktemp("a driver") / "translator.so"
    return compile_c(source, output, "-shared", "-fPIC", "-Wl,-Bsymbolic")
