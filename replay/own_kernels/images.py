"""What a device can load, from any file that holds kernels."""

import re
import struct
import zlib
from collections.abc import Iterable
from pathlib import Path

import zstandard

from graphreel.errors import GraphreelError
from graphreel.format.records import Kernel
from graphreel.model.kernels import short_name
from graphreel.replay.backends.base import Backend
from graphreel.replay.own_kernels import containers
from graphreel.replay.own_kernels.containers import AMD, BUNDLE, COMPRESSED_BUNDLE, ELF, FATBIN

# A run-time compiler has these built in, and cannot find them as files.
_BUILT_IN = re.compile(
    r'^[ \t]*#[ \t]*include[ \t]*[<"](hip/hip_runtime|cuda_runtime|cuda|device_launch_parameters)'
    r'(_api)?\.h[>"]',
    re.MULTILINE,
)
_PTX = re.compile(r"^\s*\.version\s+\d", re.MULTILINE)
_MALFORMED = (struct.error, ValueError, LookupError, zlib.error, zstandard.ZstdError)


def _instances(source: str, wanted: Iterable[Kernel]) -> str:
    """Host code instantiates a kernel's template, and a run-time compiler gets none."""
    lines = {
        f"template __global__ {each.demangled};\n"
        for each in wanted
        if each.demangled.startswith("void ")
        and re.search(rf"__global__[^;{{]*\b{re.escape(short_name(each))}\s*\(", source)
    }
    return "".join(sorted(lines))


def _compiled(path: Path, source: str, wanted: Iterable[Kernel], backend: Backend) -> bytes:
    source = f"#line 1 {_quoted(path.name)}\n{_BUILT_IN.sub('', source)}\n"
    try:
        if instances := _instances(source, wanted):
            return backend.compile(source + instances, path.parent)
    except GraphreelError:
        pass  # The source instantiates them itself, or its error shows below.
    try:
        return backend.compile(source, path.parent)
    except GraphreelError as error:
        raise GraphreelError(f"{path}: {error.message}", error.advice) from error


def _quoted(name: str) -> str:
    return '"' + re.sub(r"[^\w .+-]", "_", name) + '"'


def _unwrapped(content: bytes, backend: Backend) -> list[bytes]:
    is_cuda = backend.vendor == "cuda"
    if content.startswith(ELF):
        if containers.machine(content) in (containers.NVIDIA, AMD):
            return [content] if (containers.machine(content) != AMD) == is_cuda else []
        name = b".nv_fatbin" if is_cuda else b".hip_fatbin"
        content = b"".join(each for n, _, each in containers.sections(content) if n == name)
    if is_cuda:
        return list(containers.fatbins(content)) if content.startswith(FATBIN) else []
    return list(containers.code_objects(content, backend.device.architecture))


def images_of(path: Path, wanted: Iterable[Kernel], backend: Backend) -> list[bytes]:
    content = path.read_bytes()
    if content.startswith((ELF, FATBIN, BUNDLE, COMPRESSED_BUNDLE)):
        try:
            images = _unwrapped(content, backend)
        except _MALFORMED as error:
            raise GraphreelError(f"{path} is damaged or cut short") from error
    elif b"\0" in content.rstrip(b"\0"):
        raise GraphreelError(
            f"{path} holds no kernels that graphreel can read",
            "Give source in UTF-8, PTX, a cubin, a fatbin, a code object or a shared library.",
        )
    elif _PTX.search(source := content.decode("utf-8-sig", "replace").rstrip("\0")):
        images = [source.encode()] if backend.vendor == "cuda" else []
    else:
        images = [_compiled(path, source, wanted, backend)]
    if not images:
        device = backend.device
        raise GraphreelError(
            f"{path} has no code for {device.name} ({device.architecture})",
            "Build it for this GPU, or give the kernels' source.",
        )
    return images
