"""A function for each of a trace's kernels: a stand-in, and the real one where that will run."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphreel.errors import TraceError
from graphreel.format.array_types import Addresses, CallRows, KernelIds, Mask, Sizes
from graphreel.format.calls import Calls
from graphreel.format.ragged import Ragged
from graphreel.format.records import MAX_ARGUMENT_BYTES
from graphreel.format.trace import Trace
from graphreel.replay.backends.base import Backend, RuntimeCallError, address_of
from graphreel.replay.backends.stand_ins import DEFAULT_SHARED_LIMIT, StandIn
from graphreel.replay.worker.caller import CallArguments, Caller
from graphreel.spec.enums import KERNEL_ATTRIBUTE


def _largest(count: int, kernel_ids: KernelIds, values: Sizes) -> Sizes:
    largest = np.zeros(count, np.int64)
    np.maximum.at(largest, kernel_ids, values)
    return largest


def _with_distinct_names(kernels: list[StandIn]) -> list[list[StandIn]]:
    """Kernels of different images can share a name, and those of one module cannot."""
    modules: list[dict[str, StandIn]] = []
    for kernel in kernels:
        if (free := next((each for each in modules if kernel.name not in each), None)) is None:
            modules.append(free := {})
        free[kernel.name] = kernel
    return [list(module.values()) for module in modules]


class KernelLoader:
    """By the kernel's index in the trace. A function of 0 is none."""

    def __init__(self, trace: Trace, backend: Backend) -> None:
        self._trace, self._backend = trace, backend
        calls, kernels = trace.calls, trace.definitions.kernels
        used = calls.where(lambda op: op.kind == "kernel")
        used &= (calls["kernel"] != 0) | (calls["result"] == 0)
        kernel_ids = calls["kernel"][used]
        longest = _largest(len(kernels), kernel_ids, calls.lists("arguments").lengths[used])
        self.stand_ins = {
            kernel_id: StandIn.like(kernel_id, kernels[kernel_id], int(longest[kernel_id]))
            for kernel_id in np.unique(kernel_ids).tolist()
        }
        if any(each.size > MAX_ARGUMENT_BYTES for each in self.stand_ins.values()):
            raise TraceError(f"a kernel's arguments are larger than {MAX_ARGUMENT_BYTES:,} bytes")
        accepted = used & (calls["result"] == 0)
        self._shared = _largest(
            len(kernels), calls["kernel"][accepted], calls["shared_bytes"][accepted]
        )
        self.stand_in_functions = np.zeros(len(kernels), np.uint64)
        self.real_functions = np.zeros(len(kernels), np.uint64)
        self._modules: dict[int, int] = {}
        # A recorded kernel's first argument need not start at 0, where a stand-in's does.
        own = (
            self.stand_ins[n].arg_offsets[:-1] if n in self.stand_ins else ()
            for n in range(len(kernels))
        )
        real = ([offset for offset, _ in kernel.parameters or ()] for kernel in kernels)
        self._starts = Ragged.from_lists([*own, *real], np.int64)
        lists = calls.lists("arguments")
        self.arguments = Ragged(
            lists.offsets, np.concatenate([lists.items, np.zeros(MAX_ARGUMENT_BYTES, "u1")])
        )
        """A copy that relocation may patch, with room for a call that has too few bytes."""

    def _function(self, module: int, kernel_id: int, name: str) -> int:
        """A trimmed trace can lack the call that allowed a kernel its shared memory."""
        function = self._backend.function(module, name)
        if self._shared[kernel_id] > DEFAULT_SHARED_LIMIT:
            size = min(int(self._shared[kernel_id]), self._backend.shared_limit)
            self._set_attribute(function, KERNEL_ATTRIBUTE["MAX_DYNAMIC_SHARED_SIZE_BYTES"], size)
        return function

    def _set_attribute(self, function: int, attribute: int, value: int) -> None:
        # What a refusal does to the kernel shows in the result of the call that uses it.
        with suppress(RuntimeCallError):
            self._backend.set_function_attribute(function, attribute, value)

    def load_stand_ins(self, log: int, cache: Path) -> None:
        """`cache` is a folder that spares the worker after a crash from compiling again."""
        for kernels in _with_distinct_names(list(self.stand_ins.values())):
            path = cache / hashlib.sha256(repr((kernels, log)).encode()).hexdigest()
            if not path.exists():
                path.write_bytes(self._backend.stand_in_image(kernels, log))
            module = self._backend.load_module(path.read_bytes())
            for each in kernels:
                self.stand_in_functions[each.kernel_id] = self._function(
                    module, each.kernel_id, each.name
                )

    def module(self, image: int) -> int:
        """The recorded image, loaded."""
        if image not in self._modules:
            self._modules[image] = self._backend.load_module(self._trace.image(image) or bytes(64))
        return self._modules[image]

    def load_real(self, kernel_id: int) -> None:
        if not self.real_functions[kernel_id]:
            kernel = self._trace.definitions.kernels[kernel_id]
            module = self.module(kernel.image)
            self.real_functions[kernel_id] = self._function(module, kernel_id, kernel.name)

    def runs_real_code(self, calls: Calls, rows: CallRows) -> Mask:
        """Only nodes get real code, and only a launch on restored memory runs them."""
        in_graph = (calls["node"][rows] != 0) | (calls["executable"][rows] != 0)
        return np.asarray(in_graph & (self.real_functions[calls["kernel"][rows]] != 0))

    def add_hooks(self, caller: Caller) -> None:
        calls = caller.calls
        held: list[Addresses] = []

        def functions(rows: CallRows) -> Addresses:
            kernel_ids = calls["kernel"][rows]
            real = self.runs_real_code(calls, rows)
            return np.where(
                real, self.real_functions[kernel_ids], self.stand_in_functions[kernel_ids]
            )

        def parameters(rows: CallRows) -> Addresses:
            """For each row, the address of its array of pointers to the arguments."""
            skip = np.where(self.runs_real_code(calls, rows), len(self.real_functions), 0)
            starts = self._starts.take(calls["kernel"][rows] + skip)
            firsts = address_of(self.arguments.items) + self.arguments.offsets[rows]
            held[:] = [np.append(firsts[starts.owners] + starts.items, 0)]
            return np.asarray(address_of(held[0]) + 8 * starts.offsets[:-1])

        def set_real_attribute(values: CallArguments, row: int) -> None:
            if function := int(self.real_functions[calls.value("kernel", row)]):
                attribute, value = (
                    calls.value(name, row) for name in ("kernel_attribute", "value")
                )
                self._set_attribute(function, attribute, value)

        caller.computed |= {"function": functions, "parameters": parameters}
        if caller.operation.name == "set_kernel_attribute":
            caller.after.append(set_real_attribute)
