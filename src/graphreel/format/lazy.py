"""Large things by their labels, each read only when it is asked for."""

from collections.abc import Callable, Iterable, Iterator, Mapping


class LazyBlobs(Mapping[str, bytes]):
    def __init__(self, labels: Iterable[str], read: Callable[[str], bytes | memoryview]) -> None:
        self._labels, self._read = dict.fromkeys(labels), read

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


def select_blobs(blobs: Mapping[str, bytes], labels: Iterable[str]) -> LazyBlobs:
    return LazyBlobs(labels, zero_copy_reader(blobs))
