from pathlib import Path

import pytest

from support.fake import compile_c


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    source = Path(__file__).parent / "programs" / "stepping_driver.c"
    output = tmp_path_factory.mktemp("driver") / "stepping.so"
    return compile_c(source, output, "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-lm")
