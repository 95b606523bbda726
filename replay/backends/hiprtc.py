"""AMD's run-time compiler."""

import ctypes
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

from graphreel.errors import GraphreelError


def _compiler(runtime: str) -> ctypes.CDLL:
    """The one beside the runtime's library, or else the system's."""
    folder, name = Path(runtime).parent, Path(runtime).name.replace("amdhip64", "hiprtc")
    # One folder can hold several releases, so the one with the runtime's own suffix comes first.
    beside = [*folder.glob(name), *sorted(folder.glob("libhiprtc.so*"))] if folder.name else []
    try:
        return ctypes.CDLL(str(beside[0]) if beside else name)
    except OSError as error:
        raise GraphreelError(
            f"there is no libhiprtc for {runtime}", "Install it, or pass --device soft."
        ) from error


def compile_hip(source: str, architecture: str, runtime: str, *more: str) -> bytes:
    """A code object. `runtime` is the path of the libamdhip64 that will load it."""
    hiprtc, program = _compiler(runtime), c_void_p()

    def fetch(what: str) -> bytes:
        size = c_size_t()
        getattr(hiprtc, f"hiprtcGet{what}Size")(program, byref(size))
        content = ctypes.create_string_buffer(size.value + 1)
        getattr(hiprtc, f"hiprtcGet{what}")(program, content)
        return content.raw[: size.value]

    hiprtc.hiprtcCreateProgram(byref(program), source.encode(), b"kernels.hip", 0, None, None)
    words = f"--offload-arch={architecture}", *more
    options = (c_char_p * len(words))(*(word.encode() for word in words))
    try:
        if hiprtc.hiprtcCompileProgram(program, len(options), options):
            log = fetch("ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise GraphreelError(f"hiprtc cannot compile for {architecture}", log[:2000])
        return fetch("Code")
    finally:
        hiprtc.hiprtcDestroyProgram(byref(program))
