"""Which frames are the user's own, judged by their paths alone."""

import re
from collections.abc import Sequence

from graphreel.format.records import Frame

_INSTALLED = re.compile(r"/(?:site|dist)-packages/([^/]+)")
_SUPPORT = re.compile(r"^<frozen |/lib(64)?/python3[.\d]*t?/|/torchinductor_|/bin/[^/.]+$")
_FRAMEWORKS = frozenset({"torch", "jax", "jaxlib", "cupy", "triton", "cuda", "numba", "tensorflow"})


def python_frames(places: Sequence[tuple[str, str, int]]) -> list[Frame]:
    """Makes frames of (file, function, line), innermost first.

    A program that is itself an installed package, as a server often is, has no frame outside
    site-packages. Then the outermost package that is no framework counts as the user's.
    """
    places = [place for place in places if place[2] and not place[0].startswith("<graphreel")]
    packages = [match[1] if (match := _INSTALLED.search(file)) else "" for file, _, _ in places]
    own = [
        not package and not _SUPPORT.search(file) and not file.startswith("<")
        for package, (file, _, _) in zip(packages, places, strict=True)
    ]
    if not any(own):
        programs = [package for package in packages if package and package not in _FRAMEWORKS]
        own = [package in programs[-1:] for package in packages]
    return [
        Frame(function, file, line, own=is_own)
        for (file, function, line), is_own in zip(places, own, strict=True)
    ]
