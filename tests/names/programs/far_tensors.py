"""usage: far_tensors.py DRIVER CASE. Holds an array at or past a limit of the search for names."""

import sys
from os.path import dirname

sys.path.insert(0, dirname(__file__))
import cupy
import driver


def nested(value, depth):
    return nested([value], depth - 1) if depth else value


CASES = {
    "at_limits": lambda: (nested(cupy.ndarray(), 5), [*[None] * 255, cupy.ndarray()]),
    "no_arrays": lambda: (nested(1, 20), [[n] for n in range(1000)]),
    "named_too": lambda: (nested(near, 20), [near] * 1000),
    "deep": lambda: nested(cupy.ndarray(), 7),
    "long": lambda: [*[None] * 256, {"cache": cupy.ndarray()}],
}
driver.start()
near = cupy.ndarray()
held = CASES[sys.argv[2]]()
driver.begin_capture()
driver.add_one(near.data.ptr)
cupy.cuda.Stream().end_capture()()
