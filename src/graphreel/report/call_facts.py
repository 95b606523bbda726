"""The framework's names for calls, in one phrase each."""

import numpy as np

from graphreel.format.array_types import CallRows, Indices
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NONE, find_sorted
from graphreel.model.facts import Facts
from graphreel.model.run import Run
from graphreel.model.tensors import Tensors, shape_text
from graphreel.spec.frameworks import WRITTEN


def tensor_texts(run: Run, allocations: Indices) -> list[str]:
    """`layers.3.mlp.down.weight bf16[512, 1408]` for each allocation, or as much as is known."""
    facts = run.derived(Facts).of_allocations(allocations)
    columns = (facts[name].texts() for name in ("name", "dtype", "shape"))
    return [f"{name} {dtype}{shape}".strip() for name, dtype, shape in zip(*columns, strict=True)]


def _outputs(run: Run, rows: CallRows) -> dict[int, str]:
    """By index into `rows`: the tensor that the call's op writes, or that the call allocates."""
    tensors = run.derived(Tensors)
    if len(tensors.types) == 1:
        return {}
    found = tensors.entries(rows)
    written = np.flatnonzero(found.access & WRITTEN)[::-1]
    types = (tensors.types[index] for index in found.type_index[written].tolist())
    texts = (f"{each.dtype}{shape_text(each)}" for each in types)
    outputs = dict(zip(found.owner[written].tolist(), texts, strict=True))
    allocations = find_sorted(run.derived(Allocations).allocated, rows)
    own = np.flatnonzero(allocations != NONE)
    return outputs | dict(zip(own.tolist(), tensor_texts(run, allocations[own]), strict=True))


def fact_phrases(run: Run, rows: CallRows) -> list[str]:
    """`layers.4.mlp, aten::mul: bf16[8, 512]`. Without a framework, the NVTX ranges."""
    phrases = run.derived(Facts).scope_texts(rows).texts()
    for index, output in _outputs(run, rows).items():
        phrases[index] = ": ".join(filter(None, (phrases[index], output)))
    return phrases
