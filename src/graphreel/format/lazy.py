"""Large things by their labels, each read only when it is asked for."""

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial


class LazyBlobs(Mapping[str, bytes]):
    def __init__(
        self,
        labels: Iterable[str],
        read: Callable[[str], bytes | memoryview],
        read_compressed: Callable[[str], bytes | None] = lambda label: None,
    ) -> None:
        self._labels, self._read = dict.fromkeys(labels), read
        self.read_compressed = read_compressed

    def __getitem__(self, label: str) -> bytes:
        return bytes(self.view(label))

    def view(self, label: str) -> bytes | memoryview:
        if label not in self._labels:
            raise KeyError(label)
        return self._read(label)

    def __contains__(self, label: object) -> bool:
        return label in self._labels

    def __iter__(self) -> Iterator[str]:
        return iter(self._labels)

    def __len__(self) -> int:
        return len(self._labels)


def zero_copy_reader(blobs: Mapping[str, bytes]) -> Callable[[str], bytes | memoryview]:
    """Reads blobs without copying those that lie in a mapped file."""
    return blobs.view if isinstance(blobs, LazyBlobs) else blobs.__getitem__


def compressed_blob(blobs: Mapping[str, bytes], label: str) -> bytes | None:
    """As a finished trace stores it, if it comes from one. Writing it again then costs little."""
    if isinstance(blobs, ChainMap):
        return compressed_blob(next(each for each in blobs.maps if label in each), label)
    return blobs.read_compressed(label) if isinstance(blobs, LazyBlobs) else None


def select_blobs(blobs: Mapping[str, bytes], labels: Iterable[str]) -> LazyBlobs:
    return LazyBlobs(labels, zero_copy_reader(blobs), partial(compressed_blob, blobs))
