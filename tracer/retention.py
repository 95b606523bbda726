"""--keep: drops a running process's oldest calls, except those that later ones depend on."""

import gc
import itertools
import mmap
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphreel.analysis.trimming.live_calls import rows_of_live_objects
from graphreel.analysis.trimming.subset import with_calls
from graphreel.errors import TraceError
from graphreel.files import output_file
from graphreel.format.container import is_journal, map_file
from graphreel.format.journal import layout
from graphreel.format.journal.incremental import IncrementalDefinitions
from graphreel.format.journal.part_reader import GatheredParts, PartSlots
from graphreel.format.journal.parts import RETAINED_FILE, JournalPart, list_parts, parts_folder
from graphreel.format.journal.reader import assemble_trace
from graphreel.format.journal.slots import view_slots
from graphreel.format.trace import Trace
from graphreel.model.run import Run

# Shares of the size limit. The rest is for calls that are made while others are dropped.
_DROP_ABOVE, _DROP_DOWN_TO = 1 / 2, 3 / 8
_MAX_DROPPED_AT_ONCE = 32 << 20


@dataclass(frozen=True)
class _PartSummary:
    part: JournalPart
    threads: list[int]
    size: int
    end: int
    """The index of the call after its last."""
    first_start: int
    last_start: int
    is_closed: bool


def _summarize_parts(journal: Path) -> list[_PartSummary]:
    parts, summaries = list_parts(journal), []
    closed = {part for part, after in itertools.pairwise(parts) if part.lane == after.lane}
    for part in parts:
        with suppress(TraceError):
            content = map_file(part.path)
            if (chunk := layout.chunk_at(content, 0)) and chunk.used:
                first, last = view_slots(chunk)["start"][[0, -1]].tolist()
                is_closed = part in closed or chunk.kind == layout.LAST_CALLS_CHUNK
                end = part.first + chunk.used
                summaries.append(
                    _PartSummary(
                        part,
                        [thread for thread, _ in chunk.threads()],
                        len(content),
                        end,
                        first,
                        last,
                        is_closed,
                    )
                )
    return summaries


class Retention:
    def __init__(self, journal: Path) -> None:
        self._journal, self._definitions = journal, IncrementalDefinitions(is_brief=True)
        self._retained_size = 0
        if not is_journal(data := map_file(journal)) or not layout.parse_header(data).keep:
            raise TraceError(f"{journal} is not a journal of a recording with --keep")
        with journal.open("r+b") as file:
            self._header = memoryview(mmap.mmap(file.fileno(), layout.HEADER.size))

    def _release(self, size: int) -> None:
        # One store, since the process reads the word at any time.
        self._header[layout.RELEASED_AT :][:8].cast("q")[0] += size

    def drop_old_calls(self) -> bool:
        """Whether it deleted anything."""
        header = layout.parse_header(self._header)
        if header.stopped or header.used <= _DROP_ABOVE * header.keep:
            return False
        summaries = _summarize_parts(self._journal)
        closed = sorted((g for g in summaries if g.is_closed), key=lambda each: each.last_start)
        # The newest calls stay even if little else fits, as long as the limit allows it.
        sizes = np.cumsum([each.size for each in closed])
        most = sizes[-1:].sum() * (1 if header.used > 3 / 4 * header.keep else 1 / 2)
        wanted = min(header.used - _DROP_DOWN_TO * header.keep, most, _MAX_DROPPED_AT_ONCE)
        if not (old := closed[: np.searchsorted(sizes, wanted) + 1]):
            return False
        through = self._retain_needed(summaries, old[-1].last_start)
        for each in old:
            # Whoever deletes a part gives its bytes back.
            with suppress(FileNotFoundError):
                if each.end <= through.get(each.part.lane, 0):
                    each.part.path.unlink()
                    self._release(each.size)
        # The model's objects refer to each other, and are too few to start the garbage collector.
        gc.collect()
        return True

    def _retain_needed(self, summaries: list[_PartSummary], until: int) -> dict[int, int]:
        parts = [each.part for each in summaries if each.first_start <= until]
        is_open = {each.part for each in summaries if not each.is_closed}
        gathered = GatheredParts(self._journal, parts, until, is_open)
        data = map_file(self._journal)
        self._definitions.extend(data)
        if not len(slots := PartSlots(gathered, self._definitions.schema)):
            return {}
        self._definitions.narrow(slots)
        run = Run(assemble_trace(self._journal, data, slots, self._definitions))
        is_running = np.isin(
            slots.threads, [thread for each in summaries for thread in each.threads]
        )
        lanes = {part.lane for part in list_parts(self._journal)}
        through = {lane: count for lane, count in gathered.through.items() if lane in lanes}
        content = slots.keep_only(rows_of_live_objects(run, is_running), through).to_bytes()
        # Twice, since it is written beside the old one.
        self._release(2 * (self._retained_size - len(content)))
        self._retained_size = len(content)
        with output_file(parts_folder(self._journal) / RETAINED_FILE, force=True) as file:
            file.write(content)
        return through


def without_partial_history(trace: Trace) -> Trace:
    """Before the last gap, keeps only the calls that made what is alive.

    The process deletes some parts by itself, and calls between such gaps would mislead.
    """
    calls = trace.calls
    if not (gap := calls.after_last_gap()):
        return trace
    older = Run(with_calls(trace, calls.take(np.arange(gap))))
    needed = rows_of_live_objects(older, np.ones(len(trace.definitions.threads), bool))
    return with_calls(trace, calls.take(np.append(needed, np.arange(gap, len(calls)))))
