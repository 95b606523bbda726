"""Which traces a folder holds, and which it lacks. It reads headers alone, without NumPy."""

import gc
import os
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from typing import Literal, TypeVar

from graphreel.errors import GraphreelError
from graphreel.files import TRACE_SUFFIXES
from graphreel.format.header import read_header
from graphreel.format.other_files import ARCHIVE_SUFFIXES
from graphreel.format.ranks import rank_in
from graphreel.format.records import Header

T = TypeVar("T")
Progress = Callable[[int, int], None]
"""Is told how many traces are done, and how many there are."""

_SPANS_SHOWN = 12
_CALLS_BETWEEN_COLLECTIONS = 100_000


@dataclass(frozen=True)
class JobProcess:
    """One process."""

    path: Path
    header: Header = field(repr=False)
    rank: int | None
    label: str
    """`rank 3`, with the file's name if no rank, or more than one trace, stands for it."""


@dataclass(frozen=True)
class JobProblem:
    kind: Literal["damaged", "incomplete", "missing"]
    message: str
    ranks: tuple[int, ...] = ()
    path: Path | None = None


@dataclass(frozen=True)
class Job:
    folder: Path
    members: list[JobProcess]
    """By rank, then those without one by name."""
    problems: list[JobProblem]


def ranks_of(members: Iterable[JobProcess]) -> list[int]:
    return sorted({each.rank for each in members if each.rank is not None})


def ranks_text(ranks: Iterable[int]) -> str:
    """`rank 3`, or `ranks 0-2, 5`."""
    ordered = sorted(set(ranks))
    runs = groupby(enumerate(ordered), lambda each: each[1] - each[0])
    spans = [[rank for _, rank in run] for _, run in runs]
    texts = [f"{span[0]}-{span[-1]}" if span[1:] else f"{span[0]}" for span in spans[:_SPANS_SHOWN]]
    rest = sum(map(len, spans[_SPANS_SHOWN:]))
    text = f"{'ranks' if len(ordered) > 1 else 'rank'} {', '.join(texts)}"
    return f"{text} and {rest:,} more" if rest else text


def processes_text(members: Sequence[JobProcess]) -> str:
    """`ranks 0-2`, and then the labels of those that a rank does not name."""
    ranks = ranks_of(each for each in members if each.label == f"rank {each.rank}")
    others = [each.label for each in members if each.label != f"rank {each.rank}"]
    rest = [f"{len(others) - 3:,} more"] if len(others) > 3 else []
    numbered = [ranks_text(ranks)] if ranks else []
    return ", ".join([*numbered, *others[:3], *rest])


def _damage(path: Path, rank: int | None, error: GraphreelError) -> JobProblem:
    who = path.name if rank is None else f"rank {rank}"
    ranks = () if rank is None else (rank,)
    return JobProblem("damaged", f"{who} cannot be read: {error.message}", ranks, path)


def early_stop_problem(member: JobProcess) -> JobProblem:
    message = f"the recording of {member.label} stopped early: {member.header.stopped}"
    return JobProblem("incomplete", message, (*ranks_of([member]),), member.path)


def _is_trace(name: str, names: Collection[str]) -> bool:
    """A compressed trace counts, so that it is named as unreadable, unless it has been unpacked."""
    stem, suffix = os.path.splitext(name)
    if suffix.lower() in ARCHIVE_SUFFIXES and stem not in names:
        name = stem
    return name.lower().endswith(TRACE_SUFFIXES)


def _trace_paths(folder: Path) -> list[Path]:
    try:
        names = dict.fromkeys(sorted(os.listdir(folder)))
    except OSError as error:
        raise GraphreelError(f"cannot read {folder}: {error.strerror}") from error
    # macOS leaves a hidden companion of each file in an archive.
    return [folder / name for name in names if name[0] != "." and _is_trace(name, names)]


def _labelled(members: list[JobProcess]) -> list[JobProcess]:
    shared = Counter(each.rank for each in members)

    def label(member: JobProcess) -> str:
        if member.rank is None:
            return member.path.stem
        if shared[member.rank] > 1:
            return f"rank {member.rank} ({member.path.stem})"
        return f"rank {member.rank}"

    members = sorted(members, key=lambda each: (each.rank is None, each.rank or 0))
    return [replace(each, label=label(each)) for each in members]


def _missing(members: list[JobProcess], damaged: list[JobProblem]) -> Iterator[JobProblem]:
    job_ranks = [job_rank for each in members if (job_rank := rank_in(each.header.environment))]
    present = {job_rank.number for job_rank in job_ranks}.union(*(each.ranks for each in damaged))
    expected = max((job_rank.world_size or job_rank.number for job_rank in job_ranks), default=0)
    if ranks := tuple(rank for rank in range(expected) if rank not in present):
        yield JobProblem("missing", f"there is no trace of {ranks_text(ranks)}", ranks)


def _job_of(folder: Path, paths: Iterable[Path]) -> Job:
    members, problems = [], []
    for path in paths:
        try:
            header = read_header(path)
        except GraphreelError as error:
            named = re.findall(r"[.-]rank(\d{1,7})(?!\d)", path.name)
            problems.append(_damage(path, int(named[-1]) if named else None, error))
        else:
            job_rank = rank_in(header.environment)
            members.append(JobProcess(path, header, job_rank.number if job_rank else None, ""))
    if not members:
        raise GraphreelError(f"no trace in {folder} is readable", problems[0].message)
    members = _labelled(members)
    stops = (early_stop_problem(each) for each in members if each.header.stopped)
    return Job(folder, members, [*problems, *stops, *_missing(members, problems)])


def read_job(folder: Path) -> Job:
    if not (paths := _trace_paths(folder)):
        raise GraphreelError(
            f"the folder {folder} holds no trace",
            f"Record a job into it: graphreel record -o {folder}/ -- COMMAND",
        )
    return _job_of(folder, paths)


def other_processes(header: Header) -> int:
    """How many other processes of its run a trace stands for, as far as its header can tell."""
    if not header.stands_for_run:
        return 0
    job_rank = rank_in(header.environment)
    return max(header.processes, job_rank.world_size if job_rank else 0, 1) - 1


def read_run(path: Path, header: Header) -> Job:
    """The FILE of `record -o FILE`, with the traces of the same run that lie beside it."""
    found = {(header.host, header.pid, header.started): path}
    # A finished trace goes before its own journal, and before a dump of it, whose name is longer.
    for each in sorted(_trace_paths(path.parent), key=lambda each: len(each.name)):
        with suppress(GraphreelError):
            if (other := read_header(each)).run == header.run:
                found.setdefault((other.host, other.pid, other.started), each)
    return _job_of(path.parent, found.values())


def read_whole_run(path: Path) -> Job:
    """A trace, with those of the other processes that it stands for."""
    header = read_header(path)
    if other_processes(header):
        return read_run(path, header)
    return Job(path, [JobProcess(path, header, None, path.stem)], [])


def each_process(
    members: Sequence[JobProcess],
    work: Callable[[JobProcess], T],
    problems: list[JobProblem],
    progress: Progress | None = None,
) -> Iterator[tuple[JobProcess, T]]:
    """`work` for one member after another. Those that turn out damaged are added to `problems`."""
    uncollected = 0
    for done, member in enumerate(members):
        if progress:
            progress(done, len(members))
        try:
            result = work(member)
        except GraphreelError as error:
            problems.append(_damage(member.path, member.rank, error))
        else:
            yield member, result
        # A model's parts refer to each other, and the collector does not weigh their arrays.
        if (uncollected := uncollected + member.header.totals.calls) > _CALLS_BETWEEN_COLLECTIONS:
            gc.collect()
            uncollected = 0
