"""NVIDIA's run-time compiler, through cuda-python."""

from pathlib import Path
from typing import Any

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory

from graphreel.errors import GraphreelError


def compile_cuda(source: str, architecture: str, folder: Path) -> bytes:
    """A cubin. The source's own includes are looked for in `folder`."""
    try:
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
    except RuntimeError as error:
        raise GraphreelError(
            "this machine has no NVRTC to compile it with",
            "Run `pip install nvidia-cuda-nvrtc`, or pass the output of `nvcc -cubin`.",
        ) from error

    def fetch(what: str) -> bytes:
        size: Any = getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1]
        content = bytearray(size)
        getattr(nvrtc, f"nvrtcGet{what}")(program, content)
        return bytes(content)

    folders = filter(None, (folder, find_nvidia_header_directory("cudart")))
    words = [f"--gpu-architecture={architecture}", "-std=c++17", *(f"-I{each}" for each in folders)]
    options = [each.encode() for each in words]
    if int(nvrtc.nvrtcCompileProgram(program, len(options), options)[0]):
        log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
        raise GraphreelError(f"NVRTC cannot compile for {architecture}", log[:2000])
    return fetch("CUBIN")
