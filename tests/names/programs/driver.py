"""The fake driver, whose path is the program's first argument."""

import sys
from contextlib import suppress
from ctypes import CDLL, addressof, byref, c_float, c_void_p
from importlib.machinery import ExtensionFileLoader, ModuleSpec

cuda, stream, module, kernel = CDLL(sys.argv[1]), c_void_p(), c_void_p(), c_void_p()


def load_extension():
    """As each framework does while it is imported. This library has no such entry point."""
    with suppress(ImportError):
        loader = ExtensionFileLoader("core", sys.argv[1])
        loader.create_module(ModuleSpec("core", loader, origin=sys.argv[1]))


def start():
    cuda.cuStreamCreate(byref(stream), 0)
    cuda.cuModuleLoadData(byref(module), bytes(64))
    cuda.cuModuleGetFunction(byref(kernel), module, b"_Z3addPff")


def allocate(size):
    cuda.cuMemAlloc_v2(byref(address := c_void_p()), size)
    return address.value


def add_one(address):
    pointer, one = c_void_p(address), c_float(1)
    arguments = (c_void_p * 2)(addressof(pointer), addressof(one))
    cuda.cuLaunchKernel(kernel, 1, 1, 1, 1, 1, 1, 0, stream, arguments, None)


def begin_capture():
    cuda.cuStreamBeginCapture_v2(stream, 0)


def end_capture():
    """Returns a function that launches the graph."""
    graph, executable = c_void_p(), c_void_p()
    cuda.cuStreamEndCapture(stream, byref(graph))
    cuda.cuGraphInstantiateWithFlags(byref(executable), graph, 0)
    return lambda: cuda.cuGraphLaunch(executable, stream)
