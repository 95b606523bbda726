"""Puts a reproducer together: its heading, helpers, variables and calls."""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.format.scrubbing import without_paths
from graphreel.format.trace import Trace
from graphreel.model.run import Run, recorded_release
from graphreel.replay.reproducer.calls import Body, by_thread, write_body
from graphreel.replay.reproducer.spelling import comment
from graphreel.replay.reproducer.variables import declaration
from graphreel.spec import Vendor
from graphreel.text import counted

MAX_CALLS = 100_000
# A compiler's time grows faster than a function's length.
_CALLS_IN_A_FUNCTION = 200
_HEADERS = "csignal cstdint cstdio cstdlib cstring initializer_list type_traits unistd.h".split()
_BUILD_LINES: dict[Vendor, str] = {
    "cuda": "nvcc -std=c++17 {} -o repro -lcuda",
    "hip": "hipcc -std=c++17 {} -o repro -lhiprtc",
}
_MAIN = """\
int main() {{
  setvbuf(stdout, nullptr, _IOLBF, 0);
  start();
  for (int number : {{SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL, SIGTERM}})
    signal(number, report_signal);
{steps}
  in_flight = "the last wait for the device", check({wait}(), OK);
  printf("finished: %d failed, %d not as recorded\\n", failures, differences);
  _exit(failures || differences);
}}"""


@dataclass(frozen=True)
class Reproducer:
    vendor: Vendor
    source: str
    build_line: str
    calls: int
    """How many of the trace's calls it makes. Contexts and modules are set up in its own way."""
    caveats: list[str]
    """What is left out or changed."""


def _caveats(body: Body) -> Iterator[str]:
    for verb, reasons in ("left out", body.left_out), ("changed", body.changed):
        yield from (f"{counted(n, 'call')} {verb}: {why}" for why, n in reasons.most_common())
    yield from body.labels


def _heading(trace: Trace, build_line: str, caveats: list[str]) -> Iterator[str]:
    header = trace.header
    devices = ", ".join(dict.fromkeys(device.name for device in header.devices)) or "an unknown GPU"
    how = "replayed" if header.origin else "recorded"
    yield f"Written by graphreel from calls {how} with {recorded_release(Run(trace))} on {devices}."
    if header.environment:
        yield f"Variables then: {' '.join(f'{k}={v}' for k, v in header.environment.items())}"
    yield from ("", f"    {build_line} && ./repro", "")
    yield "It prints each update's verdict, and each call that fails or is not as recorded."
    yield "It exits with 1 if there is such a call, and with 2 if it cannot start."
    yield from (f"- {caveat}" for caveat in caveats)
    yield from (f"- note: {without_paths(note)}" for note in header.notes)


def _helpers(vendor: Vendor, code: str) -> Iterator[str]:
    """Each piece of the two files starts with a line that lists what it defines."""
    own, shared = (
        re.findall(
            r"^//: (.*)\n((?:(?!//:).*\n)*)", Path(__file__).with_name(name).read_text(), re.M
        )
        for name in (f"{vendor}.inc", "helpers.inc")
    )
    pieces = [own[0], *shared, *own[1:]]
    used, words = set[str](), set(re.findall(r"[A-Za-z_]\w*", re.sub("//.*", "", code)))
    while fresh := [text for keys, text in pieces if text not in used and words & {*keys.split()}]:
        used.update(fresh)
        words.update(re.findall(r"\w+", re.sub("//.*", "", "".join(fresh))))
    return (text.strip() + "\n" for _, text in pieces if text in used)


def _functions(body: Body) -> Iterator[str]:
    scope, steps, workers = body.scope, [], dict[str, None]()
    set_up = [*scope.kernels.set_up, *scope.handles.set_up, *scope.memory.set_up]
    functions = {"prepare": set_up} if set_up else {}
    if set_up:
        steps.append("prepare();")
    for number, (thread, lines) in enumerate(by_thread(body.blocks, _CALLS_IN_A_FUNCTION), 1):
        functions[f"part{number}"] = lines
        if thread == body.blocks[0].thread:
            steps.append(f"part{number}();")
        else:
            workers[f"thread{thread}"] = None
            steps.append(f"on_thread(thread{thread}, part{number});")
    yield from declaration("Worker", [*workers])
    for name, lines in functions.items():
        yield from ("", f"static void {name}() {{", *(f"  {line}" for line in lines), "}")
    captures = scope.run.captures
    # Waiting for the device is an error while a capture is open.
    waits = not (captures.result < 0).any()
    wait = "cuCtxSynchronize" if scope.vendor == "cuda" else "hipDeviceSynchronize"
    main = _MAIN.format(steps="\n".join(f"  {step}" for step in steps), wait=wait)
    yield ""
    yield from (line for line in main.splitlines() if waits or wait not in line)


def _variables(body: Body) -> Iterator[str]:
    scope = body.scope
    yield from scope.kernels.declarations()
    yield from scope.handles.declarations()
    yield from scope.memory.declarations()


def write_reproducer(trace: Trace, vendor: Vendor, file_name: str = "repro.cpp") -> Reproducer:
    if len(trace.calls) > MAX_CALLS:
        raise GraphreelError(
            f"the trace has {len(trace.calls):,} calls, and a reproducer at most {MAX_CALLS:,}",
            "Make it smaller with `graphreel trim` or `graphreel reduce` first.",
        )
    body = write_body(trace, vendor)
    code = "\n".join([*_variables(body), *_functions(body)])
    build_line, caveats = _BUILD_LINES[vendor].format(shlex.quote(file_name)), [*_caveats(body)]
    lines = [
        *map(comment, _heading(trace, build_line, caveats)),
        "",
        *(f"#include <{name}>" for name in _HEADERS),
        *_helpers(vendor, code),
        code,
    ]
    return Reproducer(vendor, "\n".join(lines) + "\n", build_line, body.made, caveats)
