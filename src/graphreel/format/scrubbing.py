"""Takes out of a trace what tells of the machine, its user and their data."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import numpy as np
from msgspec.structs import replace as changed

from graphreel.format.calls import Calls, Column
from graphreel.format.ragged import Ragged, spans
from graphreel.format.records import Definitions, Frame, Header
from graphreel.format.replayed import Replayed, read_replayed
from graphreel.format.stacks import rewrite_stacks
from graphreel.format.trace import Trace
from graphreel.spec.environment import RECORDED_VARIABLES

# A path can hold spaces, so nothing tells where one ends.
_FROM_FIRST_PATH = re.compile(r"\S*/.*", re.DOTALL)
# Clang names a lambda by its file.
_FOLDERS_IN_NAME = re.compile(r"(?<= at )[^()]*/")


def _name(path: str) -> str:
    return PurePosixPath(path).name


def without_machine(trace: Trace) -> Trace:
    """Keeps file names but no folder, and no host name. Code and memory stay."""

    def without_folders(stack: list[Frame]) -> list[Frame]:
        return [changed(f, file=_name(f.file), module=_name(f.module)) for f in stack]

    header = trace.header
    header = changed(
        header,
        command=[_name(word) for word in header.command],
        directory="",
        host="",
        runtimes=[changed(runtime, path=_name(runtime.path)) for runtime in header.runtimes],
        notes=[" ".join(map(_name, note.split(" "))) for note in header.notes],
        origin=header.origin and changed(header.origin, trace=_name(header.origin.trace)),
    )
    return replace(
        trace, header=header, definitions=rewrite_stacks(trace.definitions, without_folders)
    )


def without_paths(message: str) -> str:
    return _FROM_FIRST_PATH.sub("…", message)


def _shared_header(header: Header) -> Header:
    """Built from what may stay, so that a field added later is private until it is listed."""
    variables = header.environment.items()
    return Header(
        vendor=header.vendor,
        recorder=header.recorder,
        started=header.started,
        environment={
            name: without_paths(text) for name, text in variables if name in RECORDED_VARIABLES
        },
        python=header.python,
        runtimes=[changed(runtime, path=_name(runtime.path)) for runtime in header.runtimes],
        devices=header.devices,
        ending=header.ending,
        stopped=without_paths(header.stopped),
        keep=header.keep,
        notes=[*map(without_paths, header.notes)],
        origin=header.origin
        and changed(header.origin, trace="", labels=[*map(without_paths, header.origin.labels)]),
        totals=changed(header.totals, snapshots=0),
    )


def _shared_frame(frame: Frame) -> Frame:
    function, file = _FOLDERS_IN_NAME.sub("", frame.function), _name(frame.file)
    return Frame(function, file, frame.line, "", _name(frame.module), frame.offset, frame.own)


def _shared_definitions(definitions: Definitions) -> Definitions:
    stacks = rewrite_stacks(definitions, lambda stack: map(_shared_frame, stack))
    threads = list(range(1, len(definitions.threads) + 1))
    return Definitions(definitions.kernels, stacks.frames, stacks.stacks, threads, stacks.symbols)


def _numbered_texts(calls: Calls, texts: Ragged) -> Ragged:
    """A program can put anything in a mark's name. Equal names stay equal."""
    rows = np.flatnonzero((texts.lengths > 0) & ~calls.mask("get_kernel"))
    content, numbers = texts.items.tobytes(), dict[bytes, int]()
    ends = zip(texts.offsets[rows].tolist(), texts.offsets[rows + 1].tolist(), strict=True)
    which = [numbers.setdefault(content[start:stop], len(numbers)) for start, stop in ends]
    names = Ragged.from_lists((f"name {each + 1}".encode() for each in numbers.values()), "u1")
    starts, lengths = texts.offsets[:-1].copy(), texts.lengths
    starts[rows], lengths[rows] = len(content) + names.offsets[which], names.lengths[which]
    return Ragged.from_lengths(lengths, np.append(texts.items, names.items)[spans(starts, lengths)])


def _numbered_hashes(hashes: Ragged) -> Ragged:
    """Checks only ask which are equal. Each list holds triples that end in a hash."""
    items, counts = hashes.items.copy(), hashes.lengths // 3
    places = spans(hashes.offsets[:-1], 3 * counts)[2::3]
    _, first, which = np.unique(items[places], return_index=True, return_inverse=True)
    items[places] = first[which] + 1
    return Ragged(hashes.offsets, items)


def _shared_calls(calls: Calls) -> Calls:
    columns: dict[str, Column | None] = {"small_copies": None}
    if isinstance(texts := calls.peek("text"), Ragged):
        columns["text"] = _numbered_texts(calls, texts)
    if isinstance(hashes := calls.peek("source_hashes"), Ragged):
        columns["source_hashes"] = _numbered_hashes(hashes)
    return calls.replace(**columns)


def _shared_account(trace: Trace) -> dict[str, bytes]:
    if (account := read_replayed(trace)) == Replayed():
        return {}
    for comparison in account.comparisons:
        comparison.differences = [
            changed(each, symbol="", recorded=b"", replayed=b"") for each in comparison.differences
        ]
    for fault in account.faults:
        fault.detail = without_paths(fault.detail)
    return account.as_blobs()


def for_sharing(trace: Trace) -> Trace:
    """Without memory, code, source text, command line, folders, and names of hosts or users."""
    header, definitions = _shared_header(trace.header), _shared_definitions(trace.definitions)
    calls = _shared_calls(trace.calls)
    return Trace(header, calls, definitions, trace.handles, _shared_account(trace))


@dataclass(frozen=True)
class SharedContents:
    """What a reader of a shared trace can still learn, beside its calls and their times."""

    kernels: list[str]
    files: list[str]
    functions: list[str]
    argument_bytes: int
    devices: list[str]
    versions: list[str]
    variables: dict[str, str]
    notes: list[str]


def _versions(header: Header) -> Iterator[str]:
    yield from (f"{runtime.release} ({runtime.path})" for runtime in header.runtimes)
    programs = {"Python": header.python, "graphreel": header.recorder}
    yield from (f"{name} {version}" for name, version in programs.items() if version)


def shared_contents(trace: Trace) -> SharedContents:
    header, frames, calls = trace.header, trace.definitions.frames, trace.calls
    kernels = {kernel.name: kernel.demangled for kernel in trace.definitions.kernels}
    for row in calls.rows("get_kernel").tolist():
        kernels.setdefault(calls.value("text", row).decode(errors="replace"), "")
    # The user's own come first, as those are what they will want to look over.
    frames = sorted(frames, key=lambda frame: not frame.own)
    files = [frame.file for frame in frames] + [frame.module for frame in frames]
    return SharedContents(
        [*dict.fromkeys(shown or name for name, shown in kernels.items() if name)],
        [*dict.fromkeys(filter(None, files))],
        [*dict.fromkeys(frame.function for frame in frames if frame.function)],
        len(calls.lists("arguments").items),
        [device.name for device in header.devices],
        [*_versions(header)],
        header.environment,
        header.notes,
    )
