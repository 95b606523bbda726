"""What this machine can do."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from graphreel.errors import GraphreelError
from graphreel.replay.process import probe
from graphreel.replay.report import device_text
from graphreel.replay.softgpu.install import check_system, soft_gpu_library
from graphreel.replay.targets import SOFT, Target, candidate_targets, hip_installs, why_unusable
from graphreel.tracer.environment import find_recorder


@dataclass(frozen=True)
class Ability:
    name: str
    works: bool
    detail: str
    advice: str = ""


def _replaying(name: str, target: Target | GraphreelError) -> Ability:
    try:
        if isinstance(target, GraphreelError):
            raise target
        started = probe(target)
    except GraphreelError as error:
        return Ability(name, False, error.message, " ".join(error.advice.splitlines()))
    return Ability(name, True, device_text(started.runtime, started.device))


def _recording() -> Ability:
    try:
        return Ability("record", True, str(find_recorder()))
    except GraphreelError as error:
        return Ability("record", False, error.message, error.advice)


def _source_lines() -> Ability:
    name = "source lines of native code"
    if path := shutil.which("addr2line"):
        return Ability(name, True, path)
    return Ability(name, False, "there is no addr2line", "Install binutils.")


def _hip_releases() -> dict[str, Target | GraphreelError]:
    """Each HIP on this machine, on the soft GPU. One alone needs no line of its own."""
    try:
        soft_gpu = str(soft_gpu_library())
    except GraphreelError:
        return {}
    installs = list(hip_installs(soft_gpu))
    targets: dict[str, Target | GraphreelError] = {}
    for install in installs if len(installs) > 1 else ():
        target = why_unusable(install) or Target("hip", 0, str(install.library), soft_gpu)
        targets[f"{install.name} in {install.library.parent}"] = target
    return targets


def examine_machine() -> list[Ability]:
    try:
        check_system()
    except GraphreelError as error:
        return [_recording(), Ability("replay", False, error.message, error.advice)]
    hardware = next(candidate_targets("hip", "hip", None, None))
    if isinstance(hardware, GraphreelError) or hardware.soft_gpu:
        hardware = GraphreelError("this machine has no AMD GPU with ROCm")
    targets = {
        "replay on CUDA": next(candidate_targets("cuda", "cuda", None, None)),
        "replay on an AMD GPU": hardware,
        "replay on the soft GPU": next(candidate_targets("hip", "hip", SOFT, None)),
        **_hip_releases(),
    }
    with ThreadPoolExecutor() as pool:
        return [_recording(), _source_lines(), *pool.map(_replaying, targets, targets.values())]
