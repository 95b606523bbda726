"""Looks past the limits of a search, to say whether they left a GPU's tensor without a name."""

from itertools import islice
from typing import Any

from . import recorder
from .object_search import (
    MAX_DEPTH,
    MAX_ENTRIES_WITH_TENSORS,
    MAX_ITEMS,
    Search,
    attributes_of,
    names_by_id,
    tensor_view,
    visit_tensor,
    visits,
)

_MAX_OBJECTS = 50_000
_TOO_DEEP = f"some tensors lack names: they lie more than {MAX_DEPTH} members below a variable"
_TOO_LATE = f"some tensors lack names: they come after {MAX_ITEMS} items of a list or dictionary"


def _members(value: Any, first: int) -> list[Any]:
    """The base classes' methods, since a subclass's can do anything."""
    kind = type(value)
    if issubclass(kind, (list, tuple)):
        iterate: Any = list.__iter__ if issubclass(kind, list) else tuple.__iter__
    else:
        iterate, value = dict.values, value if issubclass(kind, dict) else attributes_of(value)
    return list(islice(iterate(value), first, MAX_ENTRIES_WITH_TENSORS))


def _is_on_gpu(view: bytes) -> bool:
    return bool(view) and not recorder.TENSOR_VIEW.unpack(view)[2] & recorder.ON_HOST


def note_unnamed_tensors(search: Search) -> int:
    """Call it once the search's tensors have their names. Returns how many objects it read."""
    waiting = [(value, first, _TOO_LATE if first else _TOO_DEEP) for value, first in search.cut]
    views: dict[bytes, str] = {}
    cost = 0
    for value, first, note in waiting:
        if cost > _MAX_OBJECTS:
            break
        if not first and id(value) in search.seen:
            continue
        search.seen.add(id(value))
        members = _members(value, first)
        cost += len(members) + 1
        for member in members:
            if (visit := visits[type(member)]) is visit_tensor:
                views.setdefault(tensor_view(member), note)
            elif visit:
                waiting.append((member, 0, note))
    if views:
        cost += len(names_by_id)
        for name in names_by_id:
            views.pop(name.view, None)
    for view, note in views.items():
        if _is_on_gpu(view):
            recorder.note(note)
    return cost
