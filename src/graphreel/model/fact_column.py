"""One fact about many calls, nodes or allocations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from graphreel.format.array_types import Array, Indices
from graphreel.model.arrays import NONE


@dataclass(frozen=True)
class FactColumn:
    labels: Sequence[str]
    indices: Indices
    """For each subject an index into `labels`, or NONE where the fact is unknown."""
    numbers: Array | None = None
    """For a fact that is a quantity, such as a time: the value behind each label, for tables."""

    @classmethod
    def of(cls, texts: Sequence[str], indices: Indices) -> "FactColumn":
        """`texts[indices]`. Equal texts get one label, and an empty text is unknown."""
        labels = [text for text in dict.fromkeys(texts) if text]
        index_of = {label: index for index, label in enumerate(labels)}
        renumbered = np.array([*(index_of.get(text, NONE) for text in texts), NONE], np.int32)
        return cls(labels, renumbered[indices])

    def __len__(self) -> int:
        return len(self.indices)

    def text(self, subject: int) -> str:
        index = int(self.indices[subject])
        return "" if index == NONE else self.labels[index]

    def texts(self) -> list[str]:
        labels = [*self.labels, ""]
        return [labels[index] for index in self.indices.tolist()]

    def or_else(self, other: "FactColumn") -> "FactColumn":
        """The other column's texts where this one has none."""
        others = np.where(other.indices == NONE, NONE, other.indices + len(self.labels))
        indices = np.where(self.indices == NONE, others, self.indices)
        return FactColumn.of([*self.labels, *other.labels], indices)


def known(columns: Mapping[str, FactColumn], subject: int = 0) -> dict[str, str]:
    """The facts that one subject has."""
    return {name: text for name, column in columns.items() if (text := column.text(subject))}
