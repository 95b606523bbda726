"""Runs each step once, and writes down what it changed."""

import filecmp
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphreel.analysis.values.memory import Span
from graphreel.format.array_types import Indices, Mask
from graphreel.format.values import LaunchValues
from graphreel.replay.stepping.change_file import ChangeWriter
from graphreel.replay.stepping.step_plan import StepPlan
from graphreel.replay.stepping.stepper import Stepper

_REPEATS = 2
_TRIES_TO_FIND_THE_NODE = 4


def leave_out(values: LaunchValues, unreplayable: dict[int, str]) -> None:
    """Real code runs only on real values, so all that waits for these steps is left out too."""
    for index, step in enumerate(values.steps):
        is_behind = any(values.steps[each].outcome == "not run" for each in step.after)
        if index in unreplayable or (is_behind and step.outcome != "not run"):
            step.outcome, step.why, step.rewritten = "not run", unreplayable.get(index, ""), []


class _IndirectWrite(Exception):
    """Some step wrote where none of its arguments point, so each needs a scan of all memory."""


class ValuePass:
    """A step that cannot run gets its output from the recording, if that lasts to the end."""

    def __init__(self, stepper: Stepper, plan: StepPlan) -> None:
        self._stepper, self._plan, self._values = stepper, plan, plan.values
        self.unchanged_kernels: set[int] = set()
        """The steps whose kernel ran and changed nothing."""
        self.varies = False

    def _recorded_output(self, index: int) -> list[Span]:
        """What a step that cannot run may have written. A host function writes host memory."""
        values, kind = self._values, self._plan.groups[index][-1].kind
        if kind == "empty":
            # A copy whose destination is no recorded buffer, such as a CUDA array.
            return []
        if kind == "host":
            own = [(r.address, r.size) for r in values.regions if r.on_host and r.after]
        else:
            pointed = (values.buffers[each.buffer] for each in values.steps[index].pointers)
            own = sorted({(each.address, each.size) for each in pointed})
        layout = self._stepper.layout
        return [
            (address, address + size)
            for address, size in own
            if values.regions[layout.region_at(address) or 0].after
        ]

    def _find_recorded_outputs(self) -> None:
        unreplayable = {}
        for index, step in enumerate(self._values.steps):
            if step.outcome == "recorded":
                self._stepper.recorded_outputs[index] = spans = self._recorded_output(index)
                if not spans and self._plan.groups[index][-1].kind != "host":
                    unreplayable[index] = f"{step.why}, and the trace lacks its output"
        leave_out(self._values, unreplayable)

    def _try_pass(self, path: Path) -> int | None:
        """Returns a step whose recorded output proved to be a later node's, if one did."""
        stepper, writer = self._stepper, ChangeWriter(path)
        self.unchanged_kernels = set()
        restored, overwritten = dict[int, tuple[Indices, Mask]](), list[int]()
        for index, step in enumerate(self._values.steps):
            if step.outcome not in ("ran", "recorded"):
                continue
            if not stepper.scans_all_memory and len(stepper.scan(index).chunks):
                raise _IndirectWrite
            effect = stepper.run(index)
            writer.write(index, (effect.chunks, effect.new))
            if not len(effect.chunks):
                if step.outcome == "ran" and self._plan.groups[index][-1].kind == "kernel":
                    self.unchanged_kernels.add(index)
            elif step.outcome == "recorded":
                restored[index] = effect.chunks, effect.old != effect.new
            else:
                for earlier, (chunks, mask) in restored.items():
                    _, own, other = np.intersect1d(effect.chunks, chunks, True, True)
                    if np.any((effect.old[own] != effect.new[own]) & mask[other]):
                        overwritten.append(earlier)
        if not stepper.scans_all_memory and len(stepper.scan().chunks):
            raise _IndirectWrite
        if restored and not overwritten:
            overwritten = self._unconfirmed(list(restored))
        return min(overwritten, default=None)

    def _pass(self, path: Path) -> int | None:
        if not self._stepper.scans_all_memory:
            with suppress(_IndirectWrite):
                return self._try_pass(path)
            self._stepper.scans_all_memory = True
            self._stepper.start_over()
        return self._try_pass(path)

    def _unconfirmed(self, restored: list[int]) -> list[int]:
        """A node that did not run may have overwritten whatever it points to."""
        steps = self._values.steps
        if missing := [step for step in steps if step.outcome == "not run"]:
            reached = {each.buffer for step in missing for each in step.pointers}
            return [n for n in restored if any(p.buffer in reached for p in steps[n].pointers)]
        return [] if self._wrote_as_recorded() else restored

    def _wrote_as_recorded(self) -> bool:
        stepper = self._stepper
        spans = stepper.layout.spans(np.flatnonzero(stepper.is_dirty))
        return all(
            np.array_equal(stepper.now.read(span), stepper.recorded.read(span))
            for span in spans
            if self._values.regions[stepper.layout.region_at(span[0]) or 0].after
        )

    def run(self, path: Path, save: Callable[[], None]) -> None:
        self._find_recorded_outputs()
        while True:
            save()
            started = time.perf_counter()
            overwritten = self._pass(path)
            self._values.seconds = time.perf_counter() - started
            if overwritten is None:
                self._values.ends_as_recorded = self._stepper.ends_as_recorded()
                return
            why = f"{self._values.steps[overwritten].why}, and its output does not last to the end"
            leave_out(self._values, {overwritten: why})
            self._stepper.start_over()

    def repeat(self, path: Path, first_path: Path) -> None:
        """Makes a second pass only if the launch does not always end the same."""
        self._stepper.go_to_end()
        self.varies = any(len(self._stepper.rerun({}).chunks) for _ in range(_REPEATS))
        if not self.varies:
            return
        for _ in range(_TRIES_TO_FIND_THE_NODE):
            self._stepper.start_over()
            self._pass(path)
            filecmp.clear_cache()
            if not filecmp.cmp(path, first_path, shallow=False):
                return
        self._values.notes.append("which node makes the launch end differently now and then")
