"""What a framework says about a call, a node or an allocation."""

from collections.abc import Iterator, Mapping

import numpy as np

from graphreel.model.allocations import Allocations
from graphreel.model.facts import FactColumn, Facts, known
from graphreel.model.run import Run
from graphreel.model.scopes import CallScopes
from graphreel.spec.frameworks import WRITTEN
from graphreel.tui.details.sources import frame_text, source_text
from graphreel.tui.links import AtAllocation
from graphreel.tui.rows.document import Item, and_more

_TENSORS_SHOWN = 12
_LABELS = {"gpu_time_ns": "GPU time"}


def fact_items(columns: Mapping[str, FactColumn]) -> Iterator[Item]:
    for name, text in known(columns).items():
        yield Item(
            (text, "module" if name == "module" else "text"), (_LABELS.get(name, name), "dim")
        )


def scope_items(run: Run, row: int) -> Iterator[Item]:
    """The call's NVTX ranges, the parts of a fused kernel, and the tensors of its op."""
    facts = run.derived(Facts)
    scope, tensors = facts.scope(row), facts.tensors(row)
    if path := run.derived(CallScopes).range_paths(np.array([row])).text(0):
        yield Item((path, "module"), ("in range", "dim"))
    if len(scope.modules) > 1:
        yield Item((", ".join(scope.modules), "module"), ("fuses", "dim"))
    for index, frame in enumerate(scope.lines if len(scope.lines) > 1 else ()):
        label = " " if index else "from lines"
        yield Item(frame_text(frame, "dim"), (label, "dim"), below=source_text(frame))
    tensors.sort(key=lambda each: not each.access & WRITTEN)
    for tensor in tensors[:_TENSORS_SHOWN]:
        allocation = int(
            run.derived(Allocations).at(np.array([tensor.address]), np.array([row]))[0]
        )
        link = AtAllocation(allocation) if allocation >= 0 else None
        role = "writes" if tensor.access & WRITTEN else "reads" if tensor.access else "tensor"
        yield Item((tensor.text, "link" if link else "text"), (role, "dim"), link)
    yield from and_more(len(tensors) - _TENSORS_SHOWN, "tensors")
