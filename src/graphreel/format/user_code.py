"""Which frames are the user's own, judged by their paths alone."""

import re
from collections.abc import Sequence

from graphreel.format.records import Frame

_INSTALLED_PACKAGE = re.compile(r"/(?:site|dist)-packages/([^/]+)")
_STANDARD_LIBRARY = r"/lib(64)?/python3[.\d]*t?/"
# Users and vLLM move Inductor's cache, but its files are always named by a hash in base 32.
_INDUCTOR_CODE = r"/torchinductor_[^/]+/|/[a-z2-7]{2}/c[a-z2-7]{51}\.py$"
# Frozen and standard modules, the code that torch.compile generates, and packages' start scripts.
_PYTHON_SUPPORT = re.compile(rf"^<|{_STANDARD_LIBRARY}|{_INDUCTOR_CODE}|/bin/[^/.]+$")
_FRAMEWORKS = frozenset({"torch", "jax", "jaxlib", "cupy", "triton", "cuda", "numba", "tensorflow"})
_OWN_WRAPPERS = "<graphreel"

_INSTALLED_LIBRARY = re.compile(r"/(site|dist)-packages/|^/(usr/)?lib(64)?/|^/opt/rocm")
_LIBRARY_SOURCE = re.compile(
    r"^/usr/(include/|lib(64)?/|local/cuda[-/])|^/opt/rocm|/include/(c\+\+|crt|hip)/|/sysdeps/"
    r"|/targets/[^/]+/include/|/(site|dist)-packages/|\.cudafe1\.(stub\.c|cpp)$"
)
# The interpreter, its standard extension modules, and the libraries through which it calls C. A
# trace that was made ready for sharing has only the last part of each path.
_INTERPRETER_BINARY = re.compile(
    rf"{_STANDARD_LIBRARY}lib-dynload/"
    r"|(^|/)(python[.\d]*[dt]*|lib(python3[.\d]*[dt]*|ffi(-\w+)?)\.so[.\d]*)$"
    r"|(^|/)_(ctypes|cffi_backend)\.[^/]*so$"
)


def is_installed_library(binary: str) -> bool:
    return bool(_INSTALLED_LIBRARY.search(binary))


def is_library_source(file: str) -> bool:
    """A system's or a vendor's header, an installed package's file, or one that nvcc generated."""
    return bool(_LIBRARY_SOURCE.search(file))


def is_interpreter(binary: str) -> bool:
    """A Python that was built on this machine has debug lines, which are not the user's."""
    return bool(_INTERPRETER_BINARY.search(binary))


def python_frames(locations: Sequence[tuple[str, str, int]]) -> list[Frame]:
    """Makes frames of (file, function, line), innermost first.

    A program that is itself an installed package, as a server often is, has no frame outside
    site-packages. Then the outermost package that is no framework counts as the user's.
    """
    locations = [each for each in locations if each[2] and not each[0].startswith(_OWN_WRAPPERS)]
    files = [file for file, _, _ in locations]
    packages = [match[1] if (match := _INSTALLED_PACKAGE.search(file)) else "" for file in files]
    own = [
        not package and not _PYTHON_SUPPORT.search(file)
        for package, file in zip(packages, files, strict=True)
    ]
    if not any(own):
        programs = [package for package in packages if package and package not in _FRAMEWORKS]
        own = [package in programs[-1:] for package in packages]
    return [
        Frame(function, file, line, own=is_own)
        for (file, function, line), is_own in zip(locations, own, strict=True)
    ]
