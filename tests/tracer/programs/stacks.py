"""Allocates from many Python stacks, and prints each as the interpreter itself sees it."""

import ctypes
import itertools
import json
import sys
import threading

driver = ctypes.CDLL(sys.argv[1])
sizes, stacks = itertools.count(1), {}


def allocate():
    size, address, frame = next(sizes), ctypes.c_uint64(), sys._getframe()
    stacks[size] = lines = []
    caller = frame.f_back
    while caller:
        lines.append([caller.f_code.co_filename, caller.f_lineno])
        caller = caller.f_back
    driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(size))


def größe_层(depth):
    return größe_层(depth - 1) if depth else allocate()


class Layer:
    def __init__(self):
        allocate()


def generator():
    yield allocate()
    yield allocate()


def work():
    for step in range(40):
        größe_层(step % 5)
        Layer()
        list(generator())
        # Each of these code objects is freed, and the next takes its address.
        exec(compile("\n" * step + "allocate()", f"made{step}.py", "exec"))


threads = [threading.Thread(target=work) for _ in range(3)]
for thread in threads:
    thread.start()
work()
for thread in threads:
    thread.join()
print(json.dumps(stacks))
