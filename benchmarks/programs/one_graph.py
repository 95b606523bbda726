"""Launches one graph on the fake driver.

usage: one_graph.py LAUNCHES
"""

import sys

import fake_gpu as gpu

executable = gpu.build(gpu.allocate())
for _ in range(int(sys.argv[1])):
    gpu.driver.cuGraphLaunch(executable, gpu.stream)
gpu.wait()
