"""Calls that can matter to a graph, and are recorded only by name, so that a replay counts them."""

from collections.abc import Sequence

from graphreel.spec.operation import Operation


def _named(name: str, why: str, cuda: Sequence[str], hip: Sequence[str] = ()) -> Operation:
    on_stream = any("stream" in line for line in (*cuda, *hip))
    return Operation(
        name,
        "stream" if on_stream else "",
        cuda=cuda,
        hip=hip,
        observers="capture" if on_stream else "",
        replay="skip",
        why_skipped=why,
    )


_GRAPHICS = "Graphics{}Resources{}(_:4, _, stream)"
_SEVERAL = "MultiDevice(_, _:4, _:4)"
_PREFETCHES = "BatchAsync{}(_, _, _, _, _, _, _, stream)"

NAME_ONLY_OPERATIONS = [
    _named(
        "legacy_launch",
        "its kernel and arguments are not recorded",
        [
            "cuLaunch(_)",
            "cuLaunchGrid(_, _:4, _:4)",
            "cuLaunchGridAsync(_, _:4, _:4, stream)",
            f"cuLaunchCooperativeKernel{_SEVERAL}",
        ],
        [
            f"hipLaunchCooperativeKernel{_SEVERAL}",
            f"hipModuleLaunchCooperativeKernel{_SEVERAL}",
            f"hipExtLaunchMultiKernel{_SEVERAL}",
        ],
    ),
    _named(
        "create_array",
        "an array is recorded only as part of a snapshot",
        ["cuArrayCreate_v2(_, _)", "cuArray3DCreate_v2(_, _)", "cuMipmappedArrayCreate(_, _, _:4)"],
        [
            "hipArrayCreate(_, _)",
            "hipArray3DCreate(_, _)",
            "hipMipmappedArrayCreate(_, _, _:4)",
            "hipMallocArray(_, _, _, _, _:4)",
            "hipMalloc3DArray(_, _, _:24, _:4)",
            "hipMallocMipmappedArray(_, _, _:24, _:4, _:4)",
        ],
    ),
    _named(
        "map_array",
        "arrays are not recorded",
        ["cuMemMapArrayAsync[_ptsz](_, _:4, stream)"],
        ["hipMemMapArrayAsync(_, _:4, stream)"],
    ),
    _named(
        "place_managed",
        "it changes only where managed memory lies",
        [
            "cuStreamAttachMemAsync[_ptsz](stream, _, _, _:4)",
            "cuMemPrefetch" + _PREFETCHES.format("[_ptsz]"),
            "cuMemDiscardAndPrefetch" + _PREFETCHES.format("[_ptsz]"),
            "cuMemDiscardBatchAsync[_ptsz](_, _, _, _, stream)",
        ],
        [
            "hipStreamAttachMemAsync(stream, _, _, _:4)",
            "hipMemPrefetch" + _PREFETCHES.format(""),
            "hipMemDiscardAndPrefetch" + _PREFETCHES.format(""),
            "hipDrvMemDiscardAndPrefetch" + _PREFETCHES.format(""),
            "hipMemDiscardBatchAsync(_, _, _, _, stream)",
            "hipDrvMemDiscardBatchAsync(_, _, _, _, stream)",
        ],
    ),
    _named(
        "share_with_graphics",
        "the resource belongs to a graphics library",
        [
            *(f"cu{_GRAPHICS.format(verb, '[_ptsz]')}" for verb in ("Map", "Unmap")),
            "cuStreamBeginCaptureToCig[_ptsz](stream, _)",
            "cuStreamEndCaptureToCig[_ptsz](stream)",
        ],
        [f"hip{_GRAPHICS.format(verb, '')}" for verb in ("Map", "Unmap")],
    ),
]
