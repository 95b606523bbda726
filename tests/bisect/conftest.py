from pathlib import Path

import pytest

from graphreel.replay.stepping.bisection import BisectRequest, bisect_runs
from graphreel.replay.stepping.report import bisection_lines
from graphreel.replay.stepping.run_steps import TargetOptions
from support.fake import compile_c
from support.valued import Computation


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    source = Path(__file__).parent / "programs" / "stepping_driver.c"
    output = tmp_path_factory.mktemp("driver") / "stepping.so"
    return compile_c(source, output, "-O1", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-lm")


@pytest.fixture
def bisect(driver):
    def run(one, other=None, timeout=30, **request):
        runs = (each.launched() if isinstance(each, Computation) else each for each in (one, other))
        result = bisect_runs(
            *runs, BisectRequest(target=TargetOptions(driver=driver, timeout=timeout), **request)
        )
        result.text = "\n".join(bisection_lines(result))
        print(result.text)
        return result

    return run
