"""Picks calls out of a trace, and finds the loops among them."""

import difflib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from graphreel.errors import GraphreelError
from graphreel.format.array_types import CallRows, Hashes, Mask
from graphreel.format.calls import IN_FLIGHT
from graphreel.format.totals import has_failed
from graphreel.model.address_ranges import AddressSet
from graphreel.model.allocations import Allocations
from graphreel.model.arrays import NEVER, distinct, hash_rows, take_or
from graphreel.model.facts import FactColumn, Facts
from graphreel.model.pointers import find_pointers
from graphreel.model.run import Run
from graphreel.model.scopes import CallScopes
from graphreel.model.tensors import Tensors
from graphreel.spec import OPERATIONS
from graphreel.spec.enums import RESULT
from graphreel.spec.fields import DEFAULT_STREAM

_FEWEST_ROUNDS = 3
_PERIODS_TRIED = 6
_DEEPEST_LOOP = 8


@dataclass(frozen=True)
class CallFilter:
    """A call must pass every test that is set, and any one value of each."""

    threads: tuple[int, ...] = ()
    streams: tuple[int, ...] = ()
    """0 stands for the default stream."""
    graphs: tuple[int, ...] = ()
    operations: tuple[str, ...] = ()
    """Names of operations or of the vendor's functions, in any case."""
    failed: bool = False
    """Only the calls that failed or never returned."""
    first: int | None = None
    last: int | None = None
    text: str = ""
    """Part of a function, kernel, module, op, tensor, range, result or stack; or an address."""


def _check_ids(noun: str, wanted: tuple[int, ...], first: int, stop: int) -> None:
    for handle_id in wanted:
        if not first <= handle_id < stop:
            known = f"It has {noun}s {first} to {stop - 1}." if stop > first + 1 else ""
            known = known or (f"It has only {noun} {first}." if stop > first else "It has none.")
            raise GraphreelError(f"the trace has no {noun} {handle_id}", known)


def _of_graphs(run: Run, graph_ids: tuple[int, ...]) -> Mask:
    """Calls on the graphs, on their nodes and inner graphs, and on executables that hold them."""
    calls, versions = run.calls, run.exec_versions
    wanted = np.isin(run.graphs.root, graph_ids) | np.isin(np.arange(len(run.graphs)), graph_ids)
    mask: Mask = wanted[calls["graph"]] | wanted[calls["source_graph"]]
    mask |= wanted[run.nodes.graph][calls["node"]]
    rows = np.flatnonzero(calls["executable"])
    mask[rows] |= wanted[
        take_or(versions.graph, versions.current(calls["executable"][rows], rows), 0)
    ]
    return mask


def _without_vendor(name: str) -> str:
    """One spelling for `cudaGraphLaunch`, `cuGraphLaunch_ptsz` and `GraphLaunch`."""
    return re.sub(r"^(cuda|cu|hip)|(_v\d|_pt[sd][zs]|_spt)+$", "", name.strip().lower())


def _of_operations(run: Run, names: tuple[str, ...]) -> Mask:
    calls, symbols = run.calls, run.trace.definitions.symbols
    mask = np.zeros(len(calls), bool)
    for name in names:
        plain = name.strip().lower().replace("-", "_")
        by_symbol = np.array(
            [_without_vendor(symbol) == _without_vendor(name) for symbol in symbols], bool
        )
        by_name = np.array([each.name == plain for each in OPERATIONS])
        if not by_symbol.any() and not by_name.any():
            there = sorted(OPERATIONS[code].name for code in distinct(calls["operation"]).tolist())
            close = difflib.get_close_matches(name, [*there, *symbols])
            advice = f"Did you mean {' or '.join(close)}?\n" if close else ""
            raise GraphreelError(
                f"the trace has no operation or function '{name}'",
                f"{advice}It has: {', '.join(there) or 'no calls'}.",
            )
        mask |= by_name[calls["operation"]] if by_name.any() else by_symbol[calls["symbol"]]
    return mask


def _with_address(run: Run, address: int) -> Mask:
    calls = run.calls
    begins = calls["address"]
    mask: Mask = (begins <= address) & (address < begins + np.maximum(calls["size"], 1))
    wanted = AddressSet(np.array([address]), np.array([address + 1]))
    mask[find_pointers(run, np.arange(len(calls)), wanted, dead=True).row] = True
    return mask


def _having(text: str, texts: Iterable[str]) -> Mask:
    # `serve.py:8` does not mean line 88, nor `layers.1` layer 12.
    text = text.strip()
    pattern = re.compile(
        re.escape(text) + (r"(?!\d)" if re.search(r"[:.]\d+$", text) else ""), re.I
    )
    return np.array([bool(pattern.search(each)) for each in texts], bool)


def _having_fact(text: str, column: FactColumn) -> Mask:
    return take_or(_having(text, column.labels), column.indices, False)


def rows_in_scope(run: Run, text: str) -> CallRows:
    """The calls with the text in their module, op or NVTX ranges."""
    scopes, rows = run.derived(CallScopes), np.arange(len(run.calls))
    texts = (
        " ".join((each.module, each.op, each.backward, *each.modules))
        for each in run.trace.definitions.scopes
    )
    in_range = _having_fact(text, scopes.range_paths(rows))
    return np.flatnonzero(_having(text, texts)[scopes.indices(rows)] | in_range)


def _rows_with_tensor(run: Run, text: str) -> CallRows:
    """The calls that allocate, free or point to a tensor with the text in its name."""
    if not _having(text, run.derived(Tensors).names).any():
        return np.zeros(0, np.int64)
    table = run.derived(Allocations)
    named = _having_fact(text, run.derived(Facts).of_allocations(np.arange(len(table)))["name"])
    found = find_pointers(run, np.arange(len(run.calls)), table.addresses_of(np.flatnonzero(named)))
    freed = table.freed[named & (table.freed != NEVER)]
    return np.concatenate([table.allocated[named], freed, found.row[named[found.allocation]]])


def _with_text(run: Run, text: str) -> Mask:
    calls, definitions, having = run.calls, run.trace.definitions, partial(_having, text)
    if re.fullmatch("0x[0-9a-f]{5,14}", text.strip().lower()):
        return _with_address(run, int(text, 16))
    frames = having(
        f"{f.file}:{f.line} {f.function} {f.text} {f.module}" for f in definitions.frames
    )
    found = set(np.flatnonzero(frames).tolist())
    stacks = np.array([not found.isdisjoint(stack) for stack in definitions.stacks])
    kernels = having(f"{kernel.name} {kernel.demangled}" for kernel in definitions.kernels)
    mask: Mask = stacks[calls["stack"]] | kernels[calls["kernel"]]
    mask |= having(definitions.symbols)[calls["symbol"]]
    mask |= having(each.name for each in OPERATIONS)[calls["operation"]]
    mask[rows_in_scope(run, text)] = mask[_rows_with_tensor(run, text)] = True
    results = np.array([*RESULT.codes.values()])[having(RESULT.codes)]
    return mask | np.isin(calls["result"], results[results != 0])


def select_calls(run: Run, wanted: CallFilter) -> CallRows:
    """The rows that pass. A thread, stream, graph or operation that does not exist is an error."""
    calls, trace = run.calls, run.trace
    _check_ids("thread", wanted.threads, 0, len(trace.definitions.threads))
    _check_ids("stream", tuple(filter(None, wanted.streams)), 1, len(trace.handles["stream"]))
    _check_ids("graph", wanted.graphs, 1, len(trace.handles["graph"]))
    mask = np.ones(len(calls), bool)
    if wanted.threads:
        mask &= np.isin(calls["thread"], wanted.threads)
    if wanted.streams:
        streams = np.isin(np.arange(len(trace.handles["stream"])), wanted.streams)
        streams |= streams[0] & (trace.handles["stream"] == DEFAULT_STREAM)
        mask &= streams[calls["stream"]] & (calls["stream"] != 0)
    if wanted.graphs:
        mask &= _of_graphs(run, wanted.graphs)
    if wanted.operations:
        mask &= _of_operations(run, wanted.operations)
    if wanted.failed:
        mask &= has_failed(calls["result"]) | (calls["result"] == IN_FLIGHT)
    if wanted.first is not None:
        mask &= calls["number"] >= wanted.first
    if wanted.last is not None:
        mask &= calls["number"] <= wanted.last
    if wanted.text:
        mask &= _with_text(run, wanted.text)
    return np.flatnonzero(mask)


class CallSpan(NamedTuple):
    """Indices into a list of rows. With a `period`, they repeat the calls that many before."""

    start: int
    stop: int
    period: int = 0


def _agreement(keys: Hashes, start: int, period: int, stop: int) -> int:
    """How many keys from `start + period` on equal the one a period before."""
    done, step, room = 0, 64, stop - start - period
    while done < room:
        size, at = min(step, room - done), start + done
        differ = keys[at : at + size] != keys[at + period : at + period + size]
        if differ[first := int(differ.argmax())]:
            return done + first
        done, step = done + size, 4 * step
    return done


def fold_repeats(run: Run, rows: CallRows) -> Iterator[CallSpan]:
    """Rounds of a loop are alike if their functions, kernels, stacks, threads and results are."""
    keys = hash_rows(
        *(run.calls[name][rows] for name in ("symbol", "kernel", "stack", "thread", "result"))
    )
    order = np.argsort(keys, kind="stable")
    following = np.full(len(keys) + 1, len(keys))
    same = keys[order[1:]] == keys[order[:-1]]
    following[order[:-1][same]] = order[1:][same]

    def best_loop(start: int, stop: int) -> tuple[int, int]:
        best, later = (0, 0), start
        for _ in range(_PERIODS_TRIED):
            later = int(following[later])
            period = later - start
            if start + _FEWEST_ROUNDS * period > stop:
                break
            if keys[later + period] != keys[start] or keys[later - 1] != keys[later + period - 1]:
                continue
            if best[0] and not period % best[0] and period < best[0] * best[1]:
                continue
            rounds = 1 + _agreement(keys, start, period, stop) // period
            if rounds >= _FEWEST_ROUNDS and rounds * period > best[0] * best[1]:
                best = period, rounds
        return best

    def fold(start: int, stop: int, depth: int) -> Iterator[CallSpan]:
        index = start
        while index < stop and depth < _DEEPEST_LOOP:
            period, rounds = best_loop(index, stop)
            if not period:
                index += 1
                if index - start < 4096:
                    continue
            if index > start:
                yield CallSpan(start, index)
            if period:
                yield from fold(index, index + period, depth + 1)
                yield CallSpan(index + period, index + rounds * period, period)
            start = index = index + rounds * period
        if stop > start:
            yield CallSpan(start, stop)

    return fold(0, len(keys), 0)
