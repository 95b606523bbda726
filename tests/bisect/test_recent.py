"""`bisect` on a recent launch of a --keep recording, which has no snapshot of its own."""

import numpy as np

from graphreel.analysis.values.stepped import final_memory
from graphreel.format.records import PAGE_SIZE
from graphreel.model.run import Run
from graphreel.replay.stepping.bisection import BisectRequest, bisect_runs
from graphreel.replay.stepping.run_steps import TargetOptions
from support.valued import Computation, ramp


def test_the_bad_request_is_stepped_through_with_its_own_upload(driver):
    program = Computation()
    # The request lies across two pages.
    request, out = program.buffer(ramp(PAGE_SIZE)) + PAGE_SIZE - 128, program.buffer(64)
    program.node("logarithm", request, out)
    program.launched({})
    program.header.keep = 1 << 20
    for values in ramp(), -ramp(), 2 * ramp():
        words = [request, values.nbytes, 0, 0, *values.view("<u8").tolist()]
        program.call("memcpy", destination=request, width=values.nbytes, small_copies=words)
        program.launch(program.executable)
    run = Run(program.build())
    bad, good = (
        bisect_runs(run, None, BisectRequest(launch, nan=True, target=TargetOptions(driver=driver)))
        for launch in (3, 4)
    )
    assert bad.has_errors and not good.findings
    answer = final_memory(good.launches[0][0]).read((out, out + 256)).view("f4")
    assert np.allclose(answer, np.log(2 * ramp()))
    assert "launch 4 on its own inputs" in good.missed[0]
