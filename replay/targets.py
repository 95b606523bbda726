"""Where a replay can run: which runtime, on which device."""

import os
from collections.abc import Iterator
from ctypes.util import find_library
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.replay.softgpu.install import installed_soft_gpu
from graphreel.spec.enumeration import VENDORS, Vendor

SOFT = "soft"


@dataclass(frozen=True)
class Target:
    vendor: Vendor
    device: int = 0
    library: str = ""
    """The runtime's file. CUDA's is found by cuda-python if this is empty."""
    soft_gpu: str = ""
    """The library that stands in for AMD's hardware layer, if one does."""


def has_amd_gpu() -> bool:
    return os.path.exists("/dev/kfd")


def _system_hip() -> str:
    for root in os.environ.get("ROCM_PATH"), "/opt/rocm":
        if root and (found := sorted(Path(root).glob("lib/libamdhip64.so.?"))):
            return str(found[-1])
    return find_library("amdhip64") or ""


def soft_target(library: str = "") -> Target:
    installed = installed_soft_gpu()
    return Target("hip", 0, library or str(installed.hip), str(installed.library))


def _hip_targets(device: int | str | None, library: str) -> Iterator[Target | GraphreelError]:
    if device != SOFT:
        if has_amd_gpu() and (found := library or _system_hip()):
            yield Target("hip", int(device or 0), found)
        elif device:
            yield GraphreelError(
                f"this machine has no AMD GPU {device} with ROCm", "Pass --device soft."
            )
    if device in (None, 0, SOFT):
        try:
            yield soft_target(library)
        except GraphreelError as error:
            yield error


def candidate_targets(
    recorded: Vendor, on: Vendor | None, device: int | str | None, driver: Path | None
) -> Iterator[Target | GraphreelError]:
    """The targets to try, best first. An error says why one is not worth trying."""
    library = ""
    if driver:
        if not driver.is_file():
            raise GraphreelError(f"{driver} is not a file", "Give --driver a shared library.")
        library = str(driver.absolute())
        named = (each for each in VENDORS if each in driver.name.lower())
        on = on or next(named, "hip" if device == SOFT else recorded)
    if device == SOFT:
        if on == "cuda":
            raise GraphreelError("the soft GPU runs only HIP", "Pass --on hip, or a GPU's number.")
        on = "hip"
    for vendor in [on] if on else sorted(VENDORS, key=lambda each: each != recorded):
        if vendor == "cuda":
            yield Target("cuda", int(device or 0), library)
        else:
            yield from _hip_targets(device, library)
