"""The file in which a worker leaves each step's changes, so that a fault loses none."""

import mmap
import struct
from pathlib import Path

from graphreel.format.lazy import LazyBlobs
from graphreel.format.values import Changes, LaunchValues, changes_label, pack_changes

_HEAD = struct.Struct("<QQ")
_CHUNKS_PER_PART = 1 << 15
# A mapping holds a file descriptor, and a server has thousands of small launches.
_WORTH_MAPPING = 1 << 20


class ChangeWriter:
    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")

    def write(self, step: int, changes: Changes) -> None:
        for start in range(0, len(changes[0]), _CHUNKS_PER_PART):
            part = slice(start, start + _CHUNKS_PER_PART)
            content = pack_changes((changes[0][part], changes[1][part]))
            self._file.writelines((_HEAD.pack(step, len(content)), content))
        self._file.flush()


def read_changes(path: Path, values: LaunchValues) -> LazyBlobs:
    """The result outlives the file. This sets the `parts` of the steps."""
    slices: dict[str, slice] = {}
    content: bytes | mmap.mmap = b""
    if path.exists():
        with path.open("rb") as file:
            is_small = path.stat().st_size < _WORTH_MAPPING
            content = (
                file.read() if is_small else mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            )
    at = 0
    while at + _HEAD.size <= len(content):
        step, size = _HEAD.unpack_from(content, at)
        at += _HEAD.size + size
        slices[changes_label(values.call, step, values.steps[step].parts)] = slice(at - size, at)
        values.steps[step].parts += 1
    return LazyBlobs(slices, lambda label: content[slices[label]])
