"""What tests/workloads/pipeline.c computes, and its recordings on both vendors."""

import numpy as np

from graphreel.analysis.values.stepped import StepCursor
from support.fake import line_with
from support.running import WORKLOADS

SOURCE, KERNELS = WORKLOADS / "pipeline.c", WORKLOADS / "pipeline_kernels.cu"
COUNT = 5000


def line(comment):
    return line_with(SOURCE, comment)


def reference():
    """The outputs of its four kernels, in order."""
    index = np.arange(COUNT)
    h = (
        (index % 97 - 48).astype("f4")
        / np.float32(7)
        * ((index % 13 + 1).astype("f4") / np.float32(9))
    )
    return [h, h * h, h + np.float32(0.5), h * h - (h + np.float32(0.5))]


def outputs(stepped):
    """What each kernel that ran left behind its last pointer."""
    cursor, steps = StepCursor(stepped), enumerate(stepped.values.steps)
    kernels = [(n, s.pointers[-1].address) for n, s in steps if n > 1 and s.outcome == "ran"]
    return [
        cursor.move_to(n).after.read((at, at + 4 * COUNT)).view("f4").copy() for n, at in kernels
    ]
