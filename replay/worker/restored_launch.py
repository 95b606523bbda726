"""Runs a launch on its snapshot's memory, and judges the memory that it leaves."""

import time
from collections.abc import Callable

from graphreel.format.replayed import MemoryComparison
from graphreel.replay.backends.base import RuntimeCallError
from graphreel.replay.protocol import Label, Message
from graphreel.replay.worker.caller import CallStep, Skip
from graphreel.replay.worker.context import ReplayContext
from graphreel.replay.worker.memory_comparer import RegionDifference
from graphreel.replay.worker.snapshot_memory import has_own_address
from graphreel.replay.worker.textures import TextureError
from graphreel.spec.enums import DEVICE_FAULTS, RESULT

# Atomics can give the same sum many times in a row, so two launches would not show that it varies.
_MOST_REPEATS, _MOST_REPEAT_SECONDS = 64, 2.0
_USES_UNRECORDED_MEMORY = (
    "it used an address outside its snapshot (ILLEGAL_ADDRESS), so a kernel uses the "
    "malloc heap or another GPU's memory, or reads out of bounds"
)
_READS_UNRECORDED_MEMORY = (
    "they depend on memory outside its snapshot: a kernel reads out of bounds, or reads memory "
    "that was never written, or follows a pointer that is packed or encoded"
)
_FILLER = 0x55
_VARIES_BY_ROUNDING = (
    "not compared: floats that vary from launch to launch within rounding error, "
    "as sums of atomics do"
)


def not_compared(call: int, doubt: str) -> MemoryComparison:
    """For a difference that the replay itself may have caused."""
    return MemoryComparison(call, caveat=f"the replay left other bytes, but {doubt}")


def _digests(differences: list[RegionDifference]) -> dict[int, int]:
    return {each.region.address: each.digest for each in differences}


class RestoredLaunch:
    def __init__(self, context: ReplayContext, row: int, send: Callable[[Message], None]) -> None:
        self._context, self._send = context, send
        self._launch = context.restorer.launches[row]
        self._snapshot = context.restorer.snapshot_of(self._launch)
        self._comparer, self._backend = context.restorer.comparer, context.backend
        self._exec_id = context.trace.calls.value("executable", row)

    def _why_not_now(self) -> str:
        tables = self._context.handles.tables
        if tables["executable"][self._exec_id] is None:
            return "its executable graph does not exist in the replay"
        if self._context.captures.open:
            return "another stream was capturing"
        recorded = self._context.trace.handles["condition"]
        if any(tables["condition"][each] != recorded[each] for each in self._launch.conditions):
            return "a conditional handle, which its kernels hold, has another value here"
        return ""

    def _decline(self, why: str) -> None:
        self._send(MemoryComparison(self._snapshot.call, caveat=why))

    def _restore(self) -> None:
        self._backend.synchronize()
        self._comparer.restore(self._snapshot)
        self._backend.synchronize()

    def _wait_and_free(self) -> None:
        self._backend.synchronize()
        self._context.allocator.free_graph_memory(self._launch.unfreed_allocations)

    def _doubt(self, differences: list[RegionDifference], has_run: bool) -> str:
        memory = self._context.restorer.memory
        if self._launch.doubt:
            return self._launch.doubt
        regions = filter(has_own_address, self._snapshot.regions)
        if any(memory.actual(region) != region.address for region in regions):
            return "its memory is relocated, and a scan can miss a pointer"
        on_host = (each for each in differences if each.region.on_host)
        if has_run and any(map(self._comparer.lacks_a_write, on_host)):
            return "a thread of the program may have written to host memory during the launch"
        return ""

    def _compare(self) -> tuple[list[RegionDifference], int]:
        """Also returns how many bytes were compared."""
        differences = self._comparer.compare(self._snapshot)
        size = sum(region.size for region in self._snapshot.regions if region.after)
        if self._launch.has_host_function and any(each.region.on_host for each in differences):
            self._send(Label("not compared: host memory that a host function may have written"))
            size -= sum(each.region.size for each in differences if each.region.on_host)
            differences = [each for each in differences if not each.region.on_host]
        return differences, size

    def _run_again(self) -> list[RegionDifference]:
        self._restore()
        self._backend.call(
            "GraphLaunch", self._context.handles.tables["executable"][self._exec_id], 0
        )
        self._wait_and_free()
        return self._compare()[0]

    def _reads_outside_snapshot(self, differences: list[RegionDifference]) -> bool:
        """Memory is mapped in large pages, so reading a neighbour of a region need not fault."""
        # The recent launches of other graphs still need what they left there.
        if self._context.restorer.recent:
            return False
        self._comparer.fill_outside(self._snapshot, _FILLER)
        return _digests(self._run_again()) != _digests(differences)

    def _repeat(self, first: list[RegionDifference]) -> tuple[list[RegionDifference], set[int]]:
        """The differences of a later launch, and the addresses of the regions that vary."""
        digests = _digests(first)
        latest, varying, deadline = first, set[int](), time.monotonic() + _MOST_REPEAT_SECONDS
        for _ in range(_MOST_REPEATS):
            now = _digests(latest := self._run_again())
            varying |= {address for address, _ in now.items() ^ digests.items()}
            if varying >= now.keys() or time.monotonic() > deadline:
                break
        # One that has come out as recorded can vary by more than rounding, and still counts.
        matching = [each for each in first if each.region.address not in now]
        return [*latest, *matching], varying

    def _judge(self, has_run: bool) -> MemoryComparison:
        (differences, size), call = self._compare(), self._snapshot.call
        if differences and (doubt := self._doubt(differences, has_run)):
            return not_compared(call, doubt)
        caveat = ""
        if differences and has_run:
            large = {e.region.address for e in differences if not self._comparer.is_rounding(e)}
            differences, varying = self._repeat(differences)
            if not varying and self._reads_outside_snapshot(differences):
                return not_compared(call, _READS_UNRECORDED_MEMORY)
            rounded = [each for each in differences if each.region.address in varying - large]
            if rounded:
                self._send(Label(_VARIES_BY_ROUNDING))
                size -= sum(each.summary.count for each in rounded)
            differences = [e for e in differences if e.region.address not in varying - large]
            if varying & large:
                caveat = "two replays of it differ from each other too"
        return MemoryComparison(call, size, [each.summary for each in differences], caveat)

    def run(self, launch: CallStep | None, row: int) -> int:
        """Without `launch`, it compares the memory as it was restored."""
        try:
            if not (why := self._why_not_now()):
                self._restore()
        except TextureError as error:
            why = error.message
        if why:
            self._decline(why)
            raise Skip("skipped", why)
        self._context.restorer.restored_execs.add(self._exec_id)
        try:
            if not (result := launch(row) if launch else 0):
                self._wait_and_free()
                if fault := self._launch.recorded_fault:
                    name = RESULT.name_of(fault)
                    raise Skip("skipped", f"it faulted in the recording ({name}), and not here")
                self._send(self._judge(has_run=launch is not None))
                if self._launch.unfreed_allocations:
                    self._send(Label("not compared: memory that a launch allocates and keeps"))
                return 0
        except RuntimeCallError as error:
            result = error.result
        except Skip as skip:
            self._decline(skip.text)
            raise
        if self._launch.recorded_fault and result in DEVICE_FAULTS:
            text = f"call {self._snapshot.call:,} faults here too, with {RESULT.name_of(result)}"
            self._send(Label(f"{text}: `graphreel bisect` finds the node"))
            raise Skip("skipped", "it faulted, as in the recording", has_faulted=True)
        if result == RESULT["ILLEGAL_ADDRESS"]:
            self._decline(_USES_UNRECORDED_MEMORY)
            raise Skip("skipped", _USES_UNRECORDED_MEMORY, has_faulted=True)
        self._decline("it failed in the replay")
        return result
