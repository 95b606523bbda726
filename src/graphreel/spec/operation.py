"""A vendor-neutral operation, and the functions that mean it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from graphreel.spec.effects import Effect
from graphreel.spec.enumeration import VENDORS, Vendor
from graphreel.spec.notation import Binding, parse_bindings

Verb = Literal["run", "add", "set", "update"]
MemoryKind = Literal["device", "pinned", "managed", "mapped", "pooled", "shared", "graph", "block"]


@dataclass(frozen=True)
class Observer:
    """Something that the recorder finds out or keeps track of around a call."""

    hooks: str
    """Which of the C functions `NAME_before` and `NAME_after` exist."""
    fields: str = ""
    creates: str = ""
    only_if: str = ""
    """A C condition, so that a recording which has no use for the hooks does not call them."""


OBSERVERS = {
    # Whether the stream was capturing before the call, and the graph that it captures into.
    "capture": Observer("before after", "capture graph scope"),
    # The node that a captured call made, with its dependencies in the driver's order.
    "captured_node": Observer("after", "node dependencies edge_data tensors", creates="node"),
    "capture_begin": Observer("before after", "graph"),
    "capture_end": Observer("after"),
    # The graphs and nodes that a call copied, nested ones too, paired by position.
    "copies": Observer(
        "after",
        "original_graphs copied_graphs original_nodes copied_nodes",
        creates="copied_graphs copied_nodes",
    ),
    "allocation": Observer("after", "device size"),
    "release": Observer("before after"),
    "physical": Observer("after"),
    "device_reset": Observer("before after"),
    "module": Observer("before after"),
    # What a node can reach: its kernel, the words that may be pointers, the graphs inside it.
    "contents": Observer("after"),
    "executable": Observer("before after", only_if="chosen.memory || !call.kernel"),
    "source_hash": Observer("before", "source_hashes"),
    "snapshot": Observer("before after", only_if="chosen.memory"),
    "texture": Observer("before after", only_if="chosen.memory"),
    "timing": Observer("before after", only_if="chosen.timing"),
    "local": Observer("before", "dead_locals", only_if="any_locals"),
    # Which kernel nodes have lent their arguments to the program. See csrc/borrowed.c.
    "loan": Observer("after", only_if="any_loans || call.operation == OP_get_kernel_node"),
    # Records the writes through lent arguments, ahead of a call that uses their graph.
    "loans": Observer("ahead", only_if="any_loans"),
    "small_copy": Observer("before after", "small_copies", only_if="chosen.small_copy"),
}


@dataclass(frozen=True, eq=False)
class Operation:
    name: str
    inputs: str = ""
    creates: str = ""
    """Outputs that are new handles."""
    finds: str = ""
    """Outputs that are handles of objects that may exist already."""
    outputs: str = ""
    cuda: str | Sequence[str] = ()
    hip: str | Sequence[str] = ()
    marks: Sequence[str] = ()
    """Functions of other libraries, which have hand-written front ends."""
    observers: str = ""
    kind: str | None = None
    """The kind of node that it describes, or makes when it is captured."""
    verb: Verb | None = None
    """Whether it runs work on a stream, adds a node, sets one, or updates an executable's."""
    allocates: MemoryKind | None = None
    """What `size` bytes at `address` are after the call."""
    frees: bool = False
    """It frees the memory at `address`."""
    destroys: str | None = None
    """The field whose object it destroys, or drops a reference to."""
    effects: Effect = Effect.NONE
    no_wait_for: tuple[MemoryKind, ...] = ()
    """The kinds of memory that it frees without waiting for the device."""
    replay: Literal["call", "setup", "skip"] = "call"
    """Replay makes the call, does the job in its own way, or counts it as skipped."""
    why_skipped: str = ""

    def __repr__(self) -> str:
        return f"<operation {self.name}>"

    @cached_property
    def is_droppable(self) -> bool:
        """Whether no later call needs it, as long as it succeeds outside a capture."""
        is_work = self.verb == "run" and not (self.allocates or self.frees)
        return is_work or self.has(Effect.HINT | Effect.MARK) or self.orders

    @cached_property
    def orders(self) -> bool:
        """Whether all that it does is to wait, to ask, or to make work wait for other work."""
        events = Effect.STREAM_EVENTS | Effect.RECORDS_DEVICE_EVENT
        return self.has(Effect.SYNCHRONIZES_OR_QUERIES | events | Effect.STREAM_WAITS)

    @cached_property
    def edits_graph(self) -> bool:
        """Whether it can change a graph. Work on a stream does, while the stream is capturing."""
        edits = Effect.EDITS_TOPOLOGY | Effect.EDITS_ATTRIBUTES
        return self.verb in ("run", "add", "set") or self.has(edits)

    def has(self, effects: Effect) -> bool:
        """Whether it has any of these."""
        return bool(self.effects & effects)

    @cached_property
    def observed(self) -> tuple[str, ...]:
        own = f"{self.inputs} {self.creates} {self.finds} {self.outputs}".split()
        seen = (name for each in self.observers.split() for name in OBSERVERS[each].fields.split())
        observed = tuple(dict.fromkeys(name for name in seen if name not in own))
        bindings = (binding for each in self.bindings.values() for binding in each)
        if self.replay == "call" and any(binding.unrecorded_terms for binding in bindings):
            return (*observed, "bad_argument")
        return observed

    @cached_property
    def created(self) -> frozenset[str]:
        observed = (OBSERVERS[each].creates for each in self.observers.split())
        return frozenset(" ".join((self.creates, *observed)).split())

    @cached_property
    def returned(self) -> tuple[str, ...]:
        """The fields that the function itself writes."""
        return tuple(f"{self.creates} {self.finds} {self.outputs}".split())

    @cached_property
    def fields(self) -> tuple[str, ...]:
        return (*self.inputs.split(), *self.returned, *self.observed)

    @cached_property
    def bindings(self) -> dict[Vendor, tuple[Binding, ...]]:
        """For each vendor, in replay's order of preference."""

        def parse(vendor: Vendor, texts: str | Sequence[str]) -> tuple[Binding, ...]:
            lines = [texts] if isinstance(texts, str) else texts
            return tuple(binding for line in lines for binding in parse_bindings(vendor, line))

        return {vendor: parse(vendor, getattr(self, vendor)) for vendor in VENDORS}
