"""Where a replay can run: which runtime, on which device."""

import importlib.util
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from graphreel.errors import GraphreelError
from graphreel.replay.hip_installs import (
    HipInstall,
    number_in_file_name,
    try_loading,
    users_hip_libraries,
)
from graphreel.replay.softgpu.diagnosis import load_failure
from graphreel.replay.softgpu.install import (
    check_system,
    downloaded_runtimes,
    soft_gpu_library,
    wanted_release,
)
from graphreel.spec.enumeration import VENDORS, Vendor
from graphreel.spec.releases import MEASURED, OLDEST_USABLE_HIP, ReleaseNumber, release_name

SOFT = "soft"


@dataclass(frozen=True)
class Target:
    vendor: Vendor
    device: int = 0
    library: str = ""
    """The runtime's file. CUDA's is found by cuda-python if this is empty."""
    soft_gpu: str = ""
    """The library that stands in for AMD's hardware layer, if one does."""
    notes: tuple[str, ...] = ()
    """Why each newer HIP release on this machine is not used."""


def has_amd_gpu() -> bool:
    return os.path.exists("/dev/kfd")


def hip_installs(soft_gpu: str, release: ReleaseNumber | None = None) -> Iterator[HipInstall]:
    """Newest first. What `graphreel setup` downloaded is only for the soft GPU."""
    own = {each.hip: each.number for each in downloaded_runtimes()} if soft_gpu else {}
    numbers: dict[Path, ReleaseNumber | None] = {**own}
    for path in users_hip_libraries():
        numbers.setdefault(path, number_in_file_name(path) or try_loading(path, soft_gpu).number)
    # One whose release is unknown cannot be loaded. It comes first, so that it is mentioned.
    for path in sorted(numbers, key=lambda path: numbers[path] or (1000, 0), reverse=True):
        if release in (None, numbers[path]):
            yield HipInstall(path, own[path]) if path in own else try_loading(path, soft_gpu)


def why_unusable(install: HipInstall) -> GraphreelError | None:
    runtime = f"{install.name} in {install.library.parent}"
    if install.number and install.number < OLDEST_USABLE_HIP:
        oldest = release_name("hip", OLDEST_USABLE_HIP)
        return GraphreelError(f"{runtime} is older than {oldest}", "Run `graphreel setup`.")
    return load_failure(runtime, install.load_error) if install.load_error else None


def _not_installed(release: ReleaseNumber, soft_gpu: str) -> GraphreelError:
    names = dict.fromkeys(each.name for each in hip_installs(soft_gpu) if not why_unusable(each))
    advice = "Install that release of ROCm, and set ROCM_PATH to it."
    if any(rules.number == release for rules in MEASURED["hip"]):
        advice += f" Or try `graphreel setup --hip {release[0]}.{release[1]}`."
    found = ", ".join(names) or "none"
    return GraphreelError(
        f"{release_name('hip', release)} is not installed; found: {found}", advice
    )


def _installed_targets(
    device: int, soft_gpu: str, release: ReleaseNumber | None
) -> Iterator[Target | GraphreelError]:
    """A target for each HIP that loads, and then why the others do not."""
    errors: list[GraphreelError] = []
    for install in hip_installs(soft_gpu, release):
        if error := why_unusable(install):
            errors.append(error)
        else:
            notes = tuple(f"not used: {each.message}" for each in errors)
            yield Target("hip", device, str(install.library), soft_gpu, notes)
    yield from errors


def _targets_on(
    device: int, soft_gpu: str, library: str, release: ReleaseNumber | None
) -> Iterator[Target | GraphreelError]:
    if not library:
        return _installed_targets(device, soft_gpu, release)
    error = try_loading(Path(library), soft_gpu).load_error if soft_gpu else ""
    return iter(
        [load_failure(library, error) if error else Target("hip", device, library, soft_gpu)]
    )


def _soft_targets(library: str, release: ReleaseNumber | None) -> Iterator[Target | GraphreelError]:
    try:
        soft_gpu = str(soft_gpu_library())
    except GraphreelError as error:
        yield error
        return
    targets = _targets_on(0, soft_gpu, library, release)
    if first := next(targets, None):
        yield first
        yield from targets
    elif release:
        yield _not_installed(release, soft_gpu)
    else:
        yield GraphreelError("the soft GPU has no HIP runtime to run", "Run `graphreel setup`.")


def soft_target(release: str | None = None) -> Target:
    """The best HIP on the soft GPU."""
    target = next(_soft_targets("", wanted_release(release)))
    if isinstance(target, GraphreelError):
        raise target
    return target


def _hip_targets(
    device: int | str | None, library: str, release: ReleaseNumber | None
) -> Iterator[Target | GraphreelError]:
    if device != SOFT:
        found = list(_targets_on(int(device or 0), "", library, release)) if has_amd_gpu() else []
        yield from found
        if device and not found:
            yield GraphreelError(
                f"this machine has no AMD GPU {device} with ROCm", "Pass --device soft."
            )
    if device in (None, 0, SOFT):
        yield from _soft_targets(library, release)


def _cuda_target(device: int, library: str) -> Target | GraphreelError:
    if importlib.util.find_spec("cuda"):
        return Target("cuda", device, library)
    return GraphreelError(
        "replay on CUDA needs the package cuda-bindings, which is not installed",
        "NVIDIA builds it for x86-64 and aarch64. Install it, or replay on such a machine.",
    )


def candidate_targets(
    recorded: Vendor,
    on: Vendor | None,
    device: int | str | None,
    driver: Path | None,
    hip: str | None = None,
) -> Iterator[Target | GraphreelError]:
    """The targets to try, best first. An error says why one is not worth trying.

    `hip` names a release of HIP, such as "7.2", and so implies that vendor.
    """
    check_system()
    library = ""
    if hip is not None:
        if on == "cuda" or driver:
            other = "--driver" if driver else "--on cuda"
            raise GraphreelError(f"--hip and {other} name two runtimes", "Pass only one of them.")
        on = "hip"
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
            yield _cuda_target(int(device or 0), library)
        else:
            yield from _hip_targets(device, library, wanted_release(hip))
