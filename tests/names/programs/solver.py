"""usage: solver.py DRIVER FRAMEWORK [unused]"""

import sys
from os.path import dirname

sys.path.insert(0, dirname(__file__))
import driver

touched = []


class Touchy:
    def __getattribute__(self, name):
        touched.append(name)
        raise RuntimeError(name)


class Solver:
    def __init__(self, cupy):
        self.fields = {"heat": cupy.ndarray(), "dear SECRET, hello": cupy.ndarray()}
        self.others = [Touchy(), self]


def solve(cupy):
    solver, scratch = Solver(cupy), cupy.ndarray()
    driver.begin_capture()
    for array in (*solver.fields.values(), scratch):
        driver.add_one(array.data.ptr)
    launch = cupy.cuda.Stream().end_capture()
    parked, solver.fields["heat"] = solver.fields["heat"], cupy.ndarray()
    del array, scratch
    cupy.ndarray()
    launch()
    return parked


framework = __import__(sys.argv[2])
if not sys.argv[3:]:
    driver.start()
    if sys.argv[2] == "cupy":
        solve(framework)
    else:
        driver.add_one(driver.allocate(4))
print(touched, getattr(sys, "customized", False))
