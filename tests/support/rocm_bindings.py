"""A C header made from AMD's Python bindings, since no small package has ROCm 10's own headers."""

import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from graphreel.replay.softgpu.install import cache_folder

_REQUIREMENT = "rocm-bindings-hip==10.0.0.0.1.2"
# Cython's declarations leave the values of constants to the compiled module.
_PRINT_VALUES = """
import enum, json, sys
sys.path.insert(0, sys.argv[1])
from rocm.bindings import hip
values = {name: int(value) for name, value in vars(hip).items() if isinstance(value, int)}
for each in vars(hip).values():
    if isinstance(each, enum.EnumMeta):
        values |= {name: int(value) for name, value in each.__members__.items()}
print(json.dumps(values))
"""
# They also declare an anonymous union apart from its struct. This is the member that it follows.
_ANONYMOUS_UNIONS = {
    "hipMemAllocationProp": "type",
    "hipGraphNodeParams": "reserved0",
    "hipLaunchAttribute_st": "pad",
}
_BLOCK = re.compile(
    r"^( *)c(?:type)?def (struct|union|enum) ?(\w*).*:\n((?:\1 +.*\n)+)|^.*\n", re.M
)


def _members(name, body, bodies):
    lines = [f"{line};" for line in body if line != "pass"]
    if name in _ANONYMOUS_UNIONS:
        before = rf"\b{_ANONYMOUS_UNIONS[name]}(\[\d+\])?;"
        at = next(at for at, line in enumerate(lines) if re.search(before, line))
        lines.insert(at + 1, f"union {{ {bodies[f'{name}_union_0']} }};")
    return " ".join(lines)


def _declarations(pxd, values):
    text, bodies = re.sub(r"(?m)^\s*#.*\n|^\s*\n", "", pxd), {}
    yield "#include <stddef.h>\n#include <stdint.h>"
    for kind, name in re.findall(r"def (struct|union) (\w+)", text):
        yield f"typedef {kind} {name} {name};"
    for match in _BLOCK.finditer(text):
        kind, name, line = match[2], match[3], match[0].strip()
        body = [each.strip() for each in (match[4] or "").splitlines()]
        if kind == "enum":
            constants = ", ".join(f"{each} = {values[each]}" for each in body)
            yield f"typedef enum {{ {constants} }} {name};" if name else f"enum {{ {constants} }};"
        elif kind:
            bodies[name] = _members(name, body, bodies)
            yield f"{kind} {name} {{ {bodies[name]} }};"
        elif function := re.fullmatch(r"cdef (hipError_t \w+)\((.*)\) except.*", line):
            yield f"{function[1]}({function[2] or 'void'});"
        elif (macro := re.fullmatch(r"cdef int (\w+)", line)) and macro[1] in values:
            yield f"#define {macro[1]} {values[macro[1]] & 0xFFFFFFFF}"
        elif line.startswith("ctypedef") and "_Bool" not in line:
            yield f"{line[1:]};"


def rocm10_headers():
    """The include folder. It is made once, and kept in the user's cache."""
    folder = cache_folder() / "headers" / _REQUIREMENT.replace("==", "-")
    header = folder / "hip" / "hip_runtime_api.h"
    if not header.exists():
        header.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            install = "install", "--quiet", "--only-binary=:all:", "--target", scratch, _REQUIREMENT
            if subprocess.run([sys.executable, "-m", "pip", *install]).returncode:
                pytest.skip(f"pip cannot get {_REQUIREMENT} for this machine")
            values = json.loads(
                subprocess.check_output([sys.executable, "-c", _PRINT_VALUES, scratch])
            )
            pxd = Path(scratch, "rocm/bindings/cyhip.pxd").read_text()
            Path(scratch, "header").write_text("\n".join(_declarations(pxd, values)))
            Path(scratch, "header").replace(header)
    return folder
