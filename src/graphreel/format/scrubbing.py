"""Takes out of a trace what tells of the machine, its user and their data."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

import numpy as np
from msgspec.structs import replace as changed

from graphreel.format.calls import Calls, Column
from graphreel.format.gpu_times import gpu_times_blobs
from graphreel.format.ragged import Ragged, spans
from graphreel.format.records import Definitions, Frame, Header, Scope
from graphreel.format.replayed import Replayed, read_replayed
from graphreel.format.stacks import rewrite_stacks
from graphreel.format.trace import Trace
from graphreel.spec.environment import RECORDED_VARIABLES

# A path can hold spaces, so nothing tells where one ends.
_FROM_FIRST_PATH = re.compile(r"\S*[/\\].*", re.DOTALL)
_FROM_FIRST_ODD_KEY = re.compile(r"\[(?!(\d{1,6}|'[A-Za-z_][\w.]{0,79}')\]).*", re.DOTALL)
# Clang names a lambda by its file.
_FOLDERS_IN_NAME = re.compile(r"(?<= at )[^()]*[/\\]")


def _file_name(path: str) -> str:
    """Debug information keeps the paths of the machine that compiled, which can be Windows."""
    return PureWindowsPath(path).name


def _with_frames(definitions: Definitions, rewrite: Callable[[Frame], Frame]) -> Definitions:
    scopes = [changed(each, lines=tuple(map(rewrite, each.lines))) for each in definitions.scopes]
    return changed(rewrite_stacks(definitions, lambda stack: map(rewrite, stack)), scopes=scopes)


def without_machine(trace: Trace) -> Trace:
    """Keeps file names but no folder, and no host name. Code and memory stay."""

    def without_folders(frame: Frame) -> Frame:
        return changed(frame, file=_file_name(frame.file), module=_file_name(frame.module))

    header = trace.header
    header = changed(
        header,
        command=[_file_name(word) for word in header.command],
        directory="",
        host="",
        runtimes=[changed(runtime, path=_file_name(runtime.path)) for runtime in header.runtimes],
        notes=[" ".join(map(_file_name, note.split(" "))) for note in header.notes],
        origin=header.origin and changed(header.origin, trace=_file_name(header.origin.trace)),
    )
    return replace(
        trace, header=header, definitions=_with_frames(trace.definitions, without_folders)
    )


def without_paths(message: str) -> str:
    return _FROM_FIRST_PATH.sub("…", message)


def _shared_name(name: str) -> str:
    """A dictionary's key can be the user's data, such as a prompt or a request's id."""
    return without_paths(_FROM_FIRST_ODD_KEY.sub("[…]", name))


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
        frameworks={name: without_paths(text) for name, text in header.frameworks.items()},
        runtimes=[changed(runtime, path=_file_name(runtime.path)) for runtime in header.runtimes],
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
    function, file = _FOLDERS_IN_NAME.sub("", frame.function), _file_name(frame.file)
    return Frame(function, file, frame.line, "", _file_name(frame.module), frame.offset, frame.own)


def _shared_scope(scope: Scope) -> Scope:
    """A module's name can be a key of a dictionary, and so a path."""
    modules = tuple(map(without_paths, scope.modules))
    module = without_paths(scope.module)
    arguments = tuple(map(_shared_name, scope.arguments))
    return Scope(module, scope.op, scope.backward, modules, scope.lines, arguments)


def _shared_definitions(definitions: Definitions) -> Definitions:
    shared = _with_frames(definitions, _shared_frame)
    return Definitions(
        kernels=shared.kernels,
        frames=shared.frames,
        stacks=shared.stacks,
        threads=list(range(1, len(shared.threads) + 1)),
        symbols=shared.symbols,
        scopes=list(map(_shared_scope, shared.scopes)),
        tensor_types=shared.tensor_types,
    )


def _shared_texts(calls: Calls, texts: Ragged) -> Ragged:
    """Kernels and tensors keep their names. Any other text becomes a number, equal for equal texts.

    A program can put anything in the name of an NVTX range.
    """
    rows = np.flatnonzero((texts.lengths > 0) & ~calls.mask("get_kernel"))
    content, numbers = texts.items.tobytes(), dict[bytes, int]()
    ends = zip(texts.offsets[rows].tolist(), texts.offsets[rows + 1].tolist(), strict=True)
    which = [numbers.setdefault(content[start:stop], len(numbers)) for start, stop in ends]
    shared = [f"name {each + 1}".encode() for each in numbers.values()]
    for index in np.flatnonzero(calls.mask("name_tensor")[rows]).tolist():
        which[index] = len(shared)
        shared.append(_shared_name(texts[rows[index]].tobytes().decode(errors="replace")).encode())
    names = Ragged.from_lists(shared, "u1")
    starts, lengths = texts.offsets[:-1].copy(), texts.lengths
    starts[rows], lengths[rows] = len(content) + names.offsets[which], names.lengths[which]
    return Ragged.from_lengths(lengths, np.append(texts.items, names.items)[spans(starts, lengths)])


def _numbered_hashes(hashes: Ragged) -> Ragged:
    """Checks only ask which are equal. Each list holds triples that end in a hash."""
    items, counts = hashes.items.copy(), hashes.lengths // 3
    indices = spans(hashes.offsets[:-1], 3 * counts)[2::3]
    _, first, which = np.unique(items[indices], return_index=True, return_inverse=True)
    items[indices] = first[which] + 1
    return Ragged(hashes.offsets, items)


def _shared_calls(calls: Calls) -> Calls:
    columns: dict[str, Column | None] = {"small_copies": None}
    if isinstance(texts := calls.peek("text"), Ragged):
        columns["text"] = _shared_texts(calls, texts)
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
    blobs = _shared_account(trace) | gpu_times_blobs(trace, calls["number"])
    return Trace(header, calls, definitions, trace.handles, blobs)


@dataclass(frozen=True)
class SharedContents:
    """What a reader of a shared trace can still learn, beside its calls and their times."""

    kernels: list[str]
    files: list[str]
    functions: list[str]
    modules: list[str]
    ops: list[str]
    tensors: list[str]
    argument_names: list[str]
    argument_bytes: int
    devices: list[str]
    versions: list[str]
    variables: dict[str, str]
    notes: list[str]


def _versions(header: Header) -> Iterator[str]:
    yield from (f"{runtime.release} ({runtime.path})" for runtime in header.runtimes)
    programs = {"Python": header.python, **header.frameworks, "graphreel": header.recorder}
    yield from (f"{name} {version}" for name, version in programs.items() if version)


def _each_once(names: Iterable[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if name]


def shared_contents(trace: Trace) -> SharedContents:
    header, frames, calls = trace.header, trace.definitions.frames, trace.calls
    kernels = {kernel.name: kernel.demangled for kernel in trace.definitions.kernels}
    for row in calls.rows("get_kernel").tolist():
        kernels.setdefault(calls.value("text", row).decode(errors="replace"), "")
    # The user's own come first, as those are what they will want to look over.
    scopes = trace.definitions.scopes
    frames = sorted(
        [*frames, *(line for each in scopes for line in each.lines)],
        key=lambda frame: not frame.own,
    )
    files = [frame.file for frame in frames] + [frame.module for frame in frames]
    tensor_names = calls.values("text", calls.rows("name_tensor"))
    return SharedContents(
        _each_once(shown or name for name, shown in kernels.items() if name),
        _each_once(files),
        _each_once(frame.function for frame in frames),
        _each_once(name for each in scopes for name in (each.module, *each.modules)),
        _each_once(name for each in scopes for name in (each.op, each.backward)),
        _each_once(name.decode(errors="replace") for name in tensor_names),
        _each_once(name for each in scopes for name in each.arguments),
        len(calls.lists("arguments").items),
        [device.name for device in header.devices],
        [*_versions(header)],
        header.environment,
        header.notes,
    )
