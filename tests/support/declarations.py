"""What a release's header declares, as the C compiler sees it."""

import re
import subprocess
import tempfile
from pathlib import Path

from support.headers import headers

_PRELUDES = {
    # This makes it declare every old version and per-thread twin under its exported name.
    "cuda": "#define __CUDA_API_VERSION_INTERNAL\n#include <cuda.h>\n",
    "hip": "#define __HIP_PLATFORM_AMD__\n#include <hip/hip_runtime_api.h>\n",
}


class Header:
    def __init__(self, release):
        self.release, self.vendor = release, release.rstrip("0123456789")
        self.major = int(release.removeprefix(self.vendor))
        self._prelude = _PRELUDES[self.vendor]
        self.words = set(re.findall(r"\w+", self._compile("", "-E", "-dD").decode()))
        listing = self._compile("", "-fsyntax-only", "-aux-info").decode()
        pattern = r"extern (?:CUresult|hipError_t) ((?:cu|hip)\w+) \((.*)\);"
        self.functions = {
            name: [] if types == "void" else re.split(r", (?![^(]*\))", types)
            for name, types in re.findall(pattern, listing)
        }

    def _compile(self, code, *options):
        """The last option takes the output's path."""
        with tempfile.TemporaryDirectory() as folder:
            output = Path(folder, "output")
            last = [*options] if options[-1] == "-aux-info" else [*options, "-o"]
            command = ["gcc", "-w", f"-I{headers(self.release)}", "-xc", "-", *last, output]
            subprocess.run(command, input=self._prelude + code, text=True, check=True)
            return output.read_bytes()

    def evaluate(self, expressions):
        """The value of each constant expression."""
        expressions = list(dict.fromkeys(expressions))
        code = "".join(
            f"long value{at}[] = {{1, {each}}};\n" for at, each in enumerate(expressions)
        )
        values = re.findall(r"\.quad\s+1\n\s*\.quad\s+(-?\d+)", self._compile(code, "-S").decode())
        return dict(zip(expressions, map(int, values), strict=True))
