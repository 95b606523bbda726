"""The file in which a worker leaves each step's changes, so that a fault loses none."""

import mmap
import struct
from collections.abc import Iterator, Mapping
from pathlib import Path

from graphreel.format.values import Changes, Values, changes_label, pack_changes

_HEAD = struct.Struct("<QQ")
_CHUNKS_PER_PART = 1 << 15


class ChangeWriter:
    def __init__(self, path: Path) -> None:
        self._file = path.open("wb")

    def write(self, step: int, changes: Changes) -> None:
        for start in range(0, len(changes[0]), _CHUNKS_PER_PART):
            part = slice(start, start + _CHUNKS_PER_PART)
            content = pack_changes((changes[0][part], changes[1][part]))
            self._file.writelines((_HEAD.pack(step, len(content)), content))
        self._file.flush()


class ChangeBlobs(Mapping[str, bytes]):
    """Outlives the file. It sets the `parts` of the steps."""

    def __init__(self, path: Path, values: Values) -> None:
        self._places: dict[str, slice] = {}
        self._content: bytes | mmap.mmap = b""
        if path.exists() and path.stat().st_size:
            with path.open("rb") as file:
                self._content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        at = 0
        while at + _HEAD.size <= len(self._content):
            step, size = _HEAD.unpack_from(self._content, at)
            at += _HEAD.size + size
            label = changes_label(values.call, step, values.steps[step].parts)
            self._places[label] = slice(at - size, at)
            values.steps[step].parts += 1

    def __getitem__(self, label: str) -> bytes:
        return self._content[self._places[label]]

    def __contains__(self, label: object) -> bool:
        return label in self._places

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
