"""Which of a vendor's functions makes each call."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from graphreel.format.array_types import CallRows, Counts, Indices, Mask, Words
from graphreel.format.calls import Calls
from graphreel.format.trace import Trace
from graphreel.spec import FIELDS, OPERATIONS, Operation, Vendor
from graphreel.spec.enumeration import Enumeration
from graphreel.spec.enums import INSTANTIATE_FLAGS, NODE_KIND
from graphreel.spec.fields import PER_THREAD_STREAM
from graphreel.spec.notation import Binding
from graphreel.spec.releases import ReleaseRules

NO_NUMBER = (1 << 64) - 1


@cache
def symbols_of(vendor: Vendor) -> list[str]:
    """A worker reports the function that it chose as one more than its index here."""
    return sorted({each.symbol for operation in OPERATIONS for each in operation.bindings[vendor]})


def vendor_numbers(enum: Enumeration, codes: Indices, vendor: Vendor) -> Words:
    """Converts by name. NO_NUMBER stands for a constant that the vendor lacks."""
    distinct, indices = np.unique(codes, return_inverse=True)
    numbers = (enum.to_vendor(code, vendor) for code in distinct.tolist())
    return np.array([NO_NUMBER if each is None else each for each in numbers], np.uint64)[indices]


def _lengths(calls: Calls, name: str, rows: CallRows) -> Counts:
    offsets = calls.lists(name).offsets
    lengths: Counts = offsets[rows + 1] - offsets[rows]
    return lengths


def _fits(binding: Binding, calls: Calls, name: str, rows: CallRows) -> Mask:
    """Whether the function can be given each row's value of a field."""
    field = FIELDS[name]
    if field.is_list:
        lengths = _lengths(calls, name, rows)
        if name not in binding.carried:
            return np.asarray(lengths == 0)
        if name in ("dependents", "edge_data"):
            paired = lengths == _lengths(calls, "dependencies", rows)
            return np.asarray(paired | (lengths == 0) & (name == "edge_data"))
        return np.asarray(lengths % (field.width if field.dtype == "u1" else 1) == 0)
    values = calls[name][rows]
    if name not in binding.carried:
        return np.asarray(values == binding.constants.get(name, 0))
    if field.enum:
        return np.asarray(vendor_numbers(field.enum, values, binding.vendor) != NO_NUMBER)
    widths = (term.width for term in binding.terms() if (term.form, term.name) == ("value", name))
    if (width := min(widths, default=field.width)) < field.width:
        return np.asarray(values >> 8 * width == 0)
    return np.ones(len(rows), bool)


def _unfit_fields(
    operation: Operation, binding: Binding, calls: Calls, rows: CallRows, lacking: frozenset[str]
) -> dict[str, Mask]:
    """For each field, the rows whose value the function cannot take."""
    inputs = [name for name in operation.inputs.split() if name not in binding.irrelevant]
    unfit = {name: ~_fits(binding, calls, name, rows) for name in inputs}
    for name in inputs:
        if (enum := FIELDS[name].enum) and (names := lacking & enum.codes.keys()):
            unfit[name] |= np.isin(calls[name][rows], [enum[each] for each in names])
    if operation.name == "instantiate" and "stream" not in binding.carried:
        uploads = calls["instantiate_flags"][rows] & INSTANTIATE_FLAGS["UPLOAD"] != 0
        unfit["instantiate_flags"] |= uploads & (calls["result"][rows] == 0)
    return unfit


def _usable(binding: Binding, exists: Callable[[str], bool]) -> bool:
    tags = (term.name for term in binding.terms() if term.form == "tag")
    known = all(tag in NODE_KIND.numbers(binding.vendor) for tag in tags)
    return binding.replays and known and exists(binding.symbol)


def choose_bindings(
    trace: Trace,
    operation: Operation,
    rows: CallRows,
    rules: ReleaseRules,
    exists: Callable[[str], bool],
) -> tuple[dict[Binding, CallRows], dict[str, CallRows]]:
    """The rows for each function, and the rows that none can make, by what stands in the way.

    The recorded function is the first choice. What is in the way is a field, or ""
    for the whole operation.
    """
    calls, vendor = trace.calls, rules.vendor
    # A trace of the same vendor can come from a release that has these.
    lacking = frozenset() if trace.header.vendor == vendor else rules.lacking_constants
    bindings = [each for each in operation.bindings[vendor] if _usable(each, exists)]
    if not bindings:
        return {}, {"": rows}
    per_thread = trace.handles["stream"][calls["stream"][rows]] == PER_THREAD_STREAM
    recorded = np.array(
        [each.removesuffix(_per_thread_suffix(each)) for each in trace.definitions.symbols]
    )
    # A blocking fill breaks a capture that its asynchronous twin would not, on either vendor.
    all_bindings = (each for own in operation.bindings.values() for each in own)
    blocking = [each.symbol for each in all_bindings if "stream" in each.irrelevant]
    was_blocking = np.isin(trace.definitions.symbols, blocking)[calls["symbol"][rows]]
    best, choice = np.zeros(len(rows), int), np.zeros(len(rows), int)
    fewest, worst_field = np.full(len(rows), len(FIELDS)), np.full(len(rows), "", object)
    for index, binding in enumerate(bindings):
        unfit = _unfit_fields(operation, binding, calls, rows, lacking)
        count = sum(unfit.values(), np.zeros(len(rows), int))
        for name, blocked in unfit.items():
            worst_field[blocked & (count < fewest)] = name
        fewest = np.minimum(fewest, count)
        same = (recorded == binding.symbol.removesuffix(_per_thread_suffix(binding.symbol)))[
            calls["symbol"][rows]
        ]
        # A per-thread function reads a null stream as the thread's own, so it suits only that one.
        suits = (count == 0) & (per_thread | (not binding.per_thread))
        blocks_alike = was_blocking == ("stream" in binding.irrelevant)
        score = np.where(suits, 1 + binding.per_thread + 2 * same + 4 * blocks_alike, 0)
        choice[score > best], best = index, np.maximum(best, score)
    chosen = {bindings[each]: rows[(best > 0) & (choice == each)] for each in set(choice[best > 0])}
    return chosen, {
        name: rows[(best == 0) & (worst_field == name)] for name in set(worst_field[best == 0])
    }


def unsupported_texts(
    calls: Calls, operation: Operation, name: str, rows: CallRows
) -> Iterator[tuple[str, CallRows]]:
    """What the vendor has none of, as `choose_bindings` found it, with the rows for each."""
    what = operation.name.replace("_", " ")
    if not name:
        yield f'function for "{what}"', rows
    elif enum := FIELDS[name].enum:
        for code in np.unique(calls[name][rows]).tolist():
            yield (
                f"{enum.name.replace('_', ' ')} {enum.name_of(code)}",
                rows[calls[name][rows] == code],
            )
    else:
        yield f'function for "{what}" that takes this {name.replace("_", " ")}', rows


def _per_thread_suffix(symbol: str) -> str:
    return next((end for end in ("_ptsz", "_ptds", "_spt") if symbol.endswith(end)), "")
