"""A trace whose every name is something that some format would act on."""

from dataclasses import replace

from msgspec.structs import replace as changed

from graphreel.format.records import Device
from support.graphs import BUFFER, Program

NAMES = [
    'a"];x->y["b',
    "line\nbreak\r",
    "<img/src=x>&amp;",
    "=1+1",
    "@SUM",
    "`code`**bold**_it_",
    "```",
    "back\\",
    "*/#error??/",
    ')";#error',
    "$$x$$",
    "style:#f00;",
    "fa:fa-car",
    "[link]|%%",
    "\x1b[31m\u202e",
    "名前",
]


def hostile_trace():
    """It has a stale pointer, and a refused update that adds a node."""
    program = Program()
    program.header.devices = [Device("GPU\n# @everyone ``` \\")]
    program.header.environment = {"CUDA_VISIBLE_DEVICES": "0\n#error\\"}
    program.call("push_range", text=NAMES[3].encode())
    program.call("allocate", address=BUFFER, size=4096, file="```\n## title", line=1)
    steps = [(name, {"file": name, "line": 7}) for name in NAMES]
    executable = program.instantiate(program.capture(*steps))
    program.call("free", address=BUFFER, file="/my folder/[x](y)\n```#1?.cu", line=2)
    program.launch(executable, file="-2+3", line=3)
    program.update(executable, program.capture(*steps, steps[0]), "TOPOLOGY_CHANGED", line=4)
    program.call("pop_range")
    trace = program.build()
    frames = [changed(frame, text=f"{frame.file} \\") for frame in trace.definitions.frames]
    return replace(trace, definitions=changed(trace.definitions, frames=frames))
