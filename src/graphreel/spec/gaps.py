"""The vendors' functions that the recorder passes on without a record, and why."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Gap:
    title: str
    reason: str
    patterns: str
    """Regular expressions for a whole name, without its vendor's prefix or per-thread suffix."""


GAPS = (
    Gap(
        "CUDA's 32-bit interface",
        "CUDA 3.2 replaced these with the `_v2` functions, which are recorded.",
        r"""Mem(Alloc|AllocHost|AllocPitch|Free) Memset(D2)?D\d+ Array(3D)?Create
        Memcpy([23]D|[ADH]to[ADH])(Async|Unaligned)?""",
    ),
    Gap(
        "Queries",
        "They change nothing. A handle that one returns is named when a recorded call uses it.",
        r""".*(Get|Query|Occupancy|Enumerate).* StreamIsCapturing GraphNodeFindInClone
        GraphDebugDotPrint EventElapsedTime(_v2)? PeekAtLastError ChooseDevice.* FuncIsLoaded
        Device(CanAccessPeer|ComputeCapability|TotalMem(_v2)?)""",
    ),
    Gap(
        "Tuning",
        "They change speed or policy, but not what a graph does.",
        r""".*Set(CacheConfig|SharedMemConfig) (Ctx|DevicePrimaryCtx)SetFlags(_v2)? SetDeviceFlags
        SetValidDevices CtxResetPersistingL2Cache DeviceSetGraphMemAttribute FuncLoad
        MemAdvise(_v2)? MemPoolSet(Attribute|Access) MemSetMemPool PointerSetAttribute
        StreamCopyAttributes FlushGPUDirectRDMAWrites""",
    ),
    Gap(
        "Preparing a launch",
        "The launch itself is recorded. A tensor map reaches it as an argument.",
        r"""TensorMap.* Param.* FuncSet(BlockShape|SharedSize) ConfigureCall SetupArgument
        LaunchByPtr""",
    ),
    Gap("Linking", "The module that is loaded from the result is recorded.", r"Link.*"),
    Gap(
        "The rest of arrays, textures and surfaces",
        "With `--memory`, a snapshot holds CUDA's texture and surface objects, and their arrays.",
        r"(Tex|Surf)Ref.* (Bind|Unbind)Texture.*",
    ),
    Gap(
        "Handles of other processes and libraries",
        "The memory that is mapped from them, and each wait or signal, is recorded.",
        r"""(Import|Destroy)External.* Graphics(Unregister|Resource).* LogicalEndpoint.*
        MemPool(ExportTo|ImportFrom)ShareableHandle""",
    ),
    Gap(
        "OpenGL, EGL and VDPAU",
        "The mapping and unmapping of their resources is recorded by name.",
        r".*(GL|VDPAU).*",
    ),
    Gap(
        "Parts of a device",
        "Their streams and work are recorded, and a replay uses the whole device.",
        r"""GreenCtx(Create|Destroy) CtxFromGreenCtx ExecutionCtxDestroy Dev(Sm)?Resource.*
        Ctx(Attach|Detach)""",
    ),
    Gap(
        "Tools",
        "They serve profilers, checkpoints and logs.",
        r"""Profiler.* Checkpoint.* Coredump.* Logs.* Ext.*Logging.*
        Device(Unr|R)egisterAsyncNotification""",
    ),
)
UNKNOWN_NODE_KINDS = ("EXTERNAL_ENGINE", "FABRIC_CPY_BATCH")
"""CUDA 13.5 has these. A call that passes one is recorded as `unknown`, without its parameters."""


def gap_of(symbol: str) -> Gap | None:
    """Why a function that has no binding needs none."""
    stem = re.sub(r"^(cu|hip)|_(ptsz|ptds|spt)$", "", symbol)
    gaps = GAPS if symbol.startswith("cu") else GAPS[1:]
    return next((gap for gap in gaps if re.fullmatch("|".join(gap.patterns.split()), stem)), None)
