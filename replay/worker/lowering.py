"""Changes a trace's calls into ones that this runtime can safely be given, and says how."""

import ctypes
from collections.abc import Iterator
from dataclasses import replace
from typing import Protocol

import numpy as np

from graphreel.format.array_types import CallRows, Mask, Words
from graphreel.format.calls import Column
from graphreel.format.ragged import Ragged, spans
from graphreel.format.trace import Trace
from graphreel.replay.protocol import Label, SkipReason
from graphreel.spec import CODES, FIELDS
from graphreel.spec.enums import (
    CONDITION,
    INSTANTIATE_FLAGS,
    KERNEL_ATTRIBUTE,
    LAUNCH_ATTRIBUTE,
    LAUNCH_ATTRIBUTE_SIZES,
    LOCATION,
)
from graphreel.spec.list_items import ACCESS, ATTRIBUTE
from graphreel.spec.releases import Feature, ReleaseRules
from graphreel.text import size_text

_LONGEST_EAGER_TRANSFER = 64 << 10
_ASSIGN_DEFAULT = 1
_REGISTER_IO_MEMORY = 4


class DeviceLimits(Protocol):
    """What lowering asks of a backend."""

    @property
    def rules(self) -> ReleaseRules: ...

    @property
    def ordinal(self) -> int: ...

    @property
    def shared_limit(self) -> int: ...


class Lowering:
    def __init__(
        self, trace: Trace, backend: DeviceLimits, has_real_code: bool, is_soft: bool = False
    ) -> None:
        self._calls, self._backend = trace.calls, backend
        self._columns: dict[str, Column] = {}
        self._rules, self._release = backend.rules, backend.rules.name
        self._is_other_vendor = trace.header.vendor != self._rules.vendor
        self.notes: list[SkipReason | Label] = []
        self._move_onto_one_device()
        self._replace_host_pointers()
        self._shorten_eager_transfers()
        self._narrow_values()
        self._keep_pitches(is_soft)
        self._lower_attributes()
        self._lower_flags()
        self._limit_shared_memory()
        if Feature.EDGE_DATA in self._rules.lacks:
            self._drop_edge_data()
        if not has_real_code and Feature.CONDITIONAL_NODES not in self._rules.lacks:
            self._run_loops_once()
        self.trace = replace(trace, calls=trace.calls.replace(**self._columns))

    def _set(self, name: str, where: Mask, values: Words | int) -> None:
        if where.any():
            column = self._columns.get(name)
            column = self._calls[name] if column is None else column
            assert not isinstance(column, Ragged)
            self._columns[name] = np.where(where, values, column).astype(column.dtype)

    def _report_dropped(self, text: str, rows: CallRows) -> None:
        self.notes.append(SkipReason("dropped", text, rows))

    def _move_onto_one_device(self) -> None:
        calls, ordinal = self._calls, self._backend.ordinal
        named = calls.where(lambda op: op.replay == "call" and "device" in op.fields)
        named &= calls["location"] <= LOCATION["DEVICE"]
        if len(devices := np.unique(calls["device"][named & (calls["device"] >= 0)])) > 1:
            self.notes.append(Label(f"the work of {len(devices)} GPUs is replayed on one"))
        self._set("device", named, ordinal)
        self._set("handle_types", (calls["handle_types"] != 0) & (calls["result"] <= 0), 0)
        self._set("wanted_address", calls["wanted_address"] != 0, 0)
        access = calls.lists("access")
        if len(access.items) and not np.any(access.lengths % ACCESS.size):
            rules = access.items.copy().view("<i4").reshape(-1, 3)
            rules[rules[:, 0] == LOCATION["DEVICE"], 1] = ordinal
            self._columns["access"] = Ragged(access.offsets, rules.view("u1").reshape(-1))

    def _replace_host_pointers(self) -> None:
        calls = self._calls
        harmless = ctypes.cast(ctypes.CDLL(None).getpid, ctypes.c_void_p).value or 0
        self._set("callback", calls["callback"] != 0, harmless)
        self._set("user_data", calls["user_data"] != 0, 0)
        registers = calls.mask("register_host")
        self._set("flags", registers, calls["flags"] & ~np.uint64(_REGISTER_IO_MEMORY))
        if calls.where(lambda op: op.kind == "host").any():
            self.notes.append(Label("host functions are stand-ins that do nothing"))

    def _shorten_eager_transfers(self) -> None:
        """Their bytes are not in the trace, and moving gigabytes of nothing shows nothing."""
        calls = self._calls
        eager = calls.mask("memcpy", "memset") & (calls["node"] == 0) & (calls["result"] == 0)
        long = eager & (calls["height"] == 1) & (calls["width"] > _LONGEST_EAGER_TRANSFER)
        self._set("width", long, _LONGEST_EAGER_TRANSFER)
        if long.any():
            self.notes.append(Label("long copies and fills outside graphs are shortened"))

    def _narrow_values(self) -> None:
        """A runtime reads only the low bytes of these."""
        calls = self._calls
        narrow = calls.where(lambda op: op.kind == "memset") & (calls["result"] == 0)
        narrow &= calls["element_size"] == 1
        self._set("value", narrow & self._is_other_vendor, calls["value"] & 0xFF)
        self._set("value", calls.mask("set_kernel_attribute"), calls["value"] & 0xFFFFFFFF)

    def _keep_pitches(self, is_soft: bool) -> None:
        """Later calls use the recorded pitch. HIP's own depends on the hardware's images."""
        calls = self._calls
        pitched = calls.mask("allocate_pitched") & (calls["result"] == 0)
        self._set("width", pitched, calls["pitch"])
        self._set("size", pitched, calls["pitch"] * calls["height"])
        self._set("operation", pitched & is_soft, CODES["allocate"])

    def _lower_attributes(self) -> None:
        calls, lists = self._calls, self._calls.lists("attributes")
        if not len(lists.items):
            return
        counts = lists.lengths // ATTRIBUTE.size
        rows = np.repeat(np.arange(len(counts)), counts)
        records = lists.items[spans(lists.offsets[:-1], counts * ATTRIBUTE.size)].reshape(
            -1, ATTRIBUTE.size
        )
        codes, keep = records.view("<u8")[:, 0], np.ones(len(rows), bool)
        launches, of_nodes = calls.mask("launch_kernel")[rows], calls.at("node", rows) != 0
        for code in np.unique(codes).tolist():
            name, these = LAUNCH_ATTRIBUTE.name_of(code), codes == code
            records[these, 8 + LAUNCH_ATTRIBUTE_SIZES.get(name, 4) :] = 0
            if name == "ACCESS_POLICY_WINDOW":
                # An empty window: the range is only a hint to the cache.
                records[these, 8:24] = 0
            lacking = LAUNCH_ATTRIBUTE.to_vendor(code, self._rules.vendor) is None
            gone = these & (lacking | launches & (Feature.LAUNCH_ATTRIBUTES in self._rules.lacks))
            if self._is_other_vendor and not self._rules.has_node_attribute(name):
                gone |= these & (of_nodes | (name in self._rules.lacking_constants))
            keep &= ~gone
            is_set = gone & (records[:, 8:].any(axis=1) | ~launches)
            if name == "COOPERATIVE":
                self._set("cooperative", np.bincount(rows[is_set], minlength=len(calls)) > 0, 1)
            else:
                self._report_dropped(
                    f"{self._release} has no launch attribute {name}", rows[is_set]
                )
        lengths = np.bincount(rows[keep], minlength=len(calls)) * ATTRIBUTE.size
        self._columns["attributes"] = Ragged.from_lengths(lengths, records[keep].reshape(-1))

    def _lacking_flags(self, name: str) -> Iterator[tuple[str, int]]:
        enum, vendor = FIELDS[name].enum, self._rules.vendor
        assert enum
        for flag, bit in enum.codes.items():
            # A header can have the flag, and the runtime still refuse it.
            is_refused = flag == "DEVICE_LAUNCH" and Feature.DEVICE_LAUNCH in self._rules.lacks
            if flag not in enum.numbers(vendor) or is_refused:
                yield flag, bit

    def _lower_flags(self) -> None:
        if not self._is_other_vendor:
            return
        takes_one_flag = Feature.COMBINED_INSTANTIATE_FLAGS in self._rules.lacks
        for name in (name for name, field in FIELDS.items() if field.enum and field.enum.is_mask):
            values = self._calls[name].astype(np.uint64)
            for flag, bit in self._lacking_flags(name):
                rows = np.flatnonzero(values & np.uint64(bit))
                self._report_dropped(f"{self._release} does not take the flag {flag}", rows)
                values &= ~np.uint64(bit)
            if name == "instantiate_flags" and takes_one_flag:
                self._keep_lowest_flag(values)
            self._set(name, values != self._calls[name], values)
        moved = self._calls["ownership"] != 0
        self._report_dropped(f"{self._release} cannot move a child graph", np.flatnonzero(moved))
        self._set("ownership", moved, 0)

    def _keep_lowest_flag(self, values: Words) -> None:
        """The lowest matters most, as it frees memory."""
        others = values & (values - np.uint64(1))
        for flags in np.unique(others[others != 0]).tolist():
            name = INSTANTIATE_FLAGS.name_of(flags)
            text = f"{self._release} does not take {name} beside another flag"
            self._report_dropped(text, np.flatnonzero(others == flags))
        values ^= others

    def _limit_shared_memory(self) -> None:
        calls, limit = self._calls, self._backend.shared_limit
        accepted = calls["result"] == 0
        asked = calls["kernel_attribute"] == KERNEL_ATTRIBUTE["MAX_DYNAMIC_SHARED_SIZE_BYTES"]
        self._set("value", accepted & asked & (calls["value"] > limit), limit)
        over = accepted & (calls["shared_bytes"] > limit)
        self._set("shared_bytes", over, limit)
        text = f"a block on this device has at most {size_text(limit)} of shared memory"
        self._report_dropped(text, np.flatnonzero(over))

    def _drop_edge_data(self) -> None:
        data = self._calls.lists("edge_data")
        if len(data.items):
            given = self._calls.where(lambda op: "edge_data" in op.inputs.split())
            rows = np.unique(data.owners[data.items != 0])
            self._report_dropped(
                f"{self._release} has no edge data, so the edge is a plain one", rows[given[rows]]
            )
            self._columns["edge_data"] = Ragged(np.zeros_like(data.offsets), data.items[:0])

    def _run_loops_once(self) -> None:
        """No stand-in would ever end a loop. One that starts out false needs no change."""
        calls = self._calls
        starts_false = calls.mask("create_condition") & (calls["value"] == 0)
        starts_false &= calls["flags"] & _ASSIGN_DEFAULT != 0
        loops = calls["condition_type"] == CONDITION["WHILE"]
        loops &= ~np.isin(calls["condition"], calls["condition"][starts_false])
        if loops.any() and calls.mask("launch_graph").any():
            self._set("condition_type", loops, CONDITION["IF"])
            self.notes.append(Label("a loop of stand-ins runs at most once"))
