"""Graphs from Python on the fake driver, whose path is in FAKE_DRIVER."""

import ctypes
import os
from ctypes import byref, c_float, c_size_t, c_void_p

driver = ctypes.CDLL(os.environ["FAKE_DRIVER"])


def _made(function, *arguments):
    handle = c_void_p()
    assert function(byref(handle), *arguments) == 0
    return handle


driver.cuInit(0)
stream = _made(driver.cuStreamCreate, 1)
# It raises the signal that it is given, so with 0 it does nothing, and freed memory is safe.
_kernel = _made(driver.cuModuleGetFunction, _made(driver.cuModuleLoadData, b"code"), b"crash")


def allocate():
    return _made(driver.cuMemAlloc_v2, c_size_t(4096))


def free(buffer):
    driver.cuMemFree_v2(buffer)


def work(buffer, signal=0):
    value = c_float(signal)
    arguments = (c_void_p * 2)(ctypes.addressof(buffer), ctypes.addressof(value))
    driver.cuLaunchKernel(_kernel, 1, 1, 1, 32, 1, 1, 0, stream, arguments, None)


def capture(step):
    graph = c_void_p()
    driver.cuStreamBeginCapture_v2(stream, 0)
    step()
    driver.cuStreamEndCapture(stream, byref(graph))
    return graph


def build(buffer, signal=0):
    graph = capture(lambda: work(buffer, signal))
    executable = instantiate(graph)
    driver.cuGraphDestroy(graph)
    return executable


def instantiate(graph):
    return _made(driver.cuGraphInstantiateWithFlags, graph, c_size_t(0))


def update(executable, graph):
    return driver.cuGraphExecUpdate_v2(executable, graph, (c_void_p * 3)())


def launch(executable):
    driver.cuGraphLaunch(executable, stream)
    wait()


def wait():
    driver.cuStreamSynchronize(stream)


def destroy(executable):
    driver.cuGraphExecDestroy(executable)
