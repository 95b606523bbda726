"""Prints the processor time of each kind of call on the fake driver, under Python's frames.

usage: python_calls.py LIBRARY CALLS FRAMES...
"""

import ctypes
import sys

library, calls, *depths = sys.argv[1:]


def descend(frames):
    if frames > 2:
        return descend(frames - 1)
    ctypes.CDLL(library).time_each_kind(int(calls))


for depth in depths:
    descend(int(depth))
