"""The vendors' headers, taken from the wheels that carry them and kept in the user's cache."""

from importlib.metadata import distribution
from pathlib import Path

from graphreel.replay.reproducer.headers import WHEELS, wheel_headers
from support.rocm_bindings import rocm10_headers

_WHEELS = {
    "cuda12": WHEELS["cuda"],
    "hip6": WHEELS["hip"],
    "hip7": ("triton==3.9.0", WHEELS["hip"][1]),
}


def headers(release):
    """The include folder of cuda12, cuda13, hip6, hip7 or hip10."""
    if release == "hip10":
        return rocm10_headers()
    if release == "cuda13":
        return Path(distribution("nvidia-cuda-runtime").locate_file("nvidia/cu13/include"))
    return wheel_headers(*_WHEELS[release])
