"""Calls as lines of text, which have not yet passed through `plain`."""

from collections.abc import Iterator
from functools import cache
from itertools import compress, islice, tee

import numpy as np

from graphreel.analysis.call_filter import CallSpan
from graphreel.analysis.evidence_text import function_name
from graphreel.format.array_types import CallRows
from graphreel.format.calls import IN_FLIGHT, NOT_REPLAYED
from graphreel.format.ragged import spans
from graphreel.format.records import Frame
from graphreel.model.arrays import distinct
from graphreel.model.run import Run
from graphreel.report.call_facts import fact_phrases
from graphreel.report.call_values import CallValues, in_batches
from graphreel.spec import OPERATIONS, Operation
from graphreel.spec.effects import Effect
from graphreel.spec.enums import RESULT
from graphreel.text import counted, duration_text

_SPANS_AT_ONCE = 512
_Cells = tuple[int, int, str, str, str]


def result_text(result: int) -> str:
    special = {IN_FLIGHT: "IN_FLIGHT", NOT_REPLAYED: "NOT_REPLAYED"}
    return special.get(result) or RESULT.name_of(result)


def _function_label(symbol: str, operation: Operation) -> str:
    is_hook = operation.marks and not operation.has(Effect.RANGE | Effect.MARK)
    return operation.name if is_hook else symbol


def function_label(run: Run, row: int) -> str:
    """The vendor's function. A hook in a framework is named after its operation."""
    return _function_label(function_name(run, row), run.calls.operation(row))


def stack_lines(frames: list[Frame]) -> Iterator[str]:
    for frame in frames:
        location = f"{frame.file}:{frame.line}" if frame.line else frame.place
        yield f"{location} in {frame.function}" if frame.function else location
        if frame.text:
            yield f"    {frame.text.strip()}"


class CallText:
    def __init__(self, run: Run) -> None:
        self._run, self._definitions, self._values = run, run.trace.definitions, CallValues(run)
        self._location, self._function = cache(self._location_of), cache(self._function_of)

    def _location_of(self, stack: int) -> str:
        source = self._run.trace.source_of(stack)
        return source.place if source else ""

    def _function_of(self, symbol: int, operation: int) -> str:
        return _function_label(self._definitions.symbols[symbol], OPERATIONS[operation])

    def cells(self, rows: CallRows) -> Iterator[_Cells]:
        """For each call: its number, thread, location, function, and its values and result."""
        names = "number", "thread", "stack", "symbol", "operation"
        for batch in in_batches(rows):
            numbers, threads, stacks, *functions = (self._run.calls.values(n, batch) for n in names)
            details, results = self._values.texts(batch), self._run.calls.at("result", batch)
            phrases = fact_phrases(self._run, batch)
            for index in compress(range(len(batch)), phrases):
                details[index] = f"[{phrases[index]}]  {details[index]}".strip()
            for index in np.flatnonzero(results).tolist():
                details[index] = f"{details[index]}  = {result_text(int(results[index]))}".strip()
            locations = map(self._location, stacks)
            yield from zip(
                numbers, threads, locations, map(self._function, *functions), details, strict=True
            )

    def _loop_text(self, rows: CallRows, span: CallSpan) -> str:
        calls, (start, stop, period) = self._run.calls, span
        first, last = (calls.value("number", rows[each]) for each in (start, stop - 1))
        what = "the call before" if period == 1 else f"the {period:,} calls before"
        rounds = counted((stop - start) // period, "more time")
        took = calls.value("start", rows[stop - 1]) - calls.value("start", rows[start - 1])
        return f"… {what}, {rounds}: calls {first:,} to {last:,}, {duration_text(took)}"

    def _shown(
        self, rows: CallRows, call_spans: Iterator[CallSpan]
    ) -> Iterator[tuple[int, _Cells]]:
        """The stack and cells of each call that is not folded. Short spans share a batch."""
        while some := list(islice(call_spans, _SPANS_AT_ONCE)):
            starts, stops, periods = np.array(some).T
            for batch in in_batches(rows[spans(starts, np.where(periods, 0, stops - starts))]):
                yield from zip(
                    self._run.calls.values("stack", batch), self.cells(batch), strict=True
                )

    def lines(
        self, rows: CallRows, call_spans: Iterator[CallSpan], stacks: bool = False
    ) -> Iterator[str]:
        calls, frames_of = self._run.calls, self._run.trace.frames_of
        width = len(f"{calls.at('number', rows).max(initial=0):,}")
        used = distinct(calls.at("stack", rows)).tolist()
        location_width = min(max(map(len, map(self._location, used)), default=0), 32)
        has_threads, indent = len(self._definitions.threads) > 1, " " * (width + 2)
        below = cache(lambda stack: [f"{indent}  {line}" for line in stack_lines(frames_of(stack))])
        call_spans, ahead = tee(call_spans)
        shown = self._shown(rows, ahead)
        for span in call_spans:
            if span.period:
                yield indent + self._loop_text(rows, span)
                continue
            for stack, cells in islice(shown, span.stop - span.start):
                number, thread, location, function, details = cells
                who = f"thread {thread}  " if has_threads else ""
                where = f"{who}{location:{location_width}}"
                yield f"{number:>{width},}  {where}  {function}  {details}".rstrip()
                if stacks:
                    yield from below(stack)
