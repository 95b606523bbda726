"""usage: weights.py DRIVER COUNT. The last of many weights in a dictionary is replaced."""

import sys
from os.path import dirname

sys.path.insert(0, dirname(__file__))
import cupy
import driver

driver.start()
weights = {f"w{number}": None for number in range(int(sys.argv[2]))}
first, *_, last = weights
weights[first], weights[last] = cupy.ndarray(), cupy.ndarray()
driver.begin_capture()
driver.add_one(weights[last].data.ptr)
launch = cupy.cuda.Stream().end_capture()
parked, weights[last] = weights[last], cupy.ndarray()
launch()
