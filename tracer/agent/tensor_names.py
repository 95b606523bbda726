"""Records the names of tensors that a search finds, and later assignments to those names."""

import gc
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from . import recorder
from .object_search import (
    MAX_OBJECTS,
    Name,
    Search,
    attributes_of,
    names_by_id,
    native_object_of,
    new_id,
    visit_tensor,
    visits,
)
from .past_limits import note_unnamed_tensors
from .recorder import ASSIGNED, LAST_ASSIGNMENT, MODULE_STATE, VARIABLE
from .variables import is_program, local_variables, running_frames

MAX_ASSIGNMENTS = 64
"""To one name. After that it is no longer followed, so that a loop pays nothing."""


class _Allowance:
    """A search costs a fraction of a microsecond for each object. Thousands of captures share a
    number of objects, so that only the first few and then an occasional one search at all."""

    def __init__(self, at_first: int, for_each_capture: int) -> None:
        self._left, self._gain, self._last_effort = at_first, for_each_capture, 0

    def has_room(self) -> bool:
        self._left += self._gain
        return self._left >= self._last_effort

    def spend(self, effort: int) -> None:
        self._left, self._last_effort = self._left - effort, effort


finishers: list[Callable[[Search], None]] = []
"""They handle `Search.later`."""
guards: list[Callable[[], AbstractContextManager[object]]] = []
_variables: dict[object, Name] = {}
_for_variables = _Allowance(200_000, 300)
# Assignments to a known model are followed, so a new search finds only its new attributes.
_for_models = _Allowance(10_000, 200)
_past_limits = _Allowance(100_000, 100)


def _bind(name: Name, view: bytes, flags: int = 0, native_object: int = 0) -> None:
    if view != name.view or (view and not name.is_current) or flags & LAST_ASSIGNMENT:
        name.view, name.is_current = view, name.dict_id != 0 and not flags & LAST_ASSIGNMENT
        text, name_id = recorder.encoded(name.text), name.id or new_id(name)
        recorder.name_tensor(text, name_id, name.holder | flags, view or None, native_object)
    elif flags:
        recorder.follow_tensor(native_object, name.id)


def _bind_tensors(search: Search) -> None:
    """A tensor of a module needs no other name."""
    in_modules = {id(tensor) for name, tensor, _ in search.tensors if name.holder == MODULE_STATE}
    for name, tensor, view in search.tensors:
        if name.holder == MODULE_STATE or name.view or id(tensor) not in in_modules:
            _bind(
                name,
                view,
                search.flags,
                native_object_of(tensor) if name.dict_id or name.owner else 0,
            )


@contextmanager
def reading_tensors() -> Iterator[None]:
    with ExitStack() as stack:
        for guard in guards:
            stack.enter_context(guard())
        yield


@contextmanager
def _without_collection() -> Iterator[None]:
    """The search's objects would set off the collector, which is slow and runs finalizers."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@contextmanager
def searching(search: Search) -> Iterator[Search]:
    with _without_collection(), reading_tensors():
        yield search
        for finish in finishers:
            finish(search)
        if not search.only_modules:
            _bind_tensors(search)
            if search.cut and _past_limits.has_room():
                _past_limits.spend(note_unnamed_tensors(search))


def _visit_variables(search: Search, scope: object, variables: dict[str, Any]) -> None:
    search.cost += len(variables)
    for text, value in variables.items():
        if type(text) is str and not text.startswith("__") and (visit := visits[type(value)]):
            # An object keeps the name under which it was first found.
            key = (scope, text) if visit is visit_tensor else (id(value), type(value))
            shown = type(value).__name__ if text == "self" else text
            name, found_before = _variables.get(key) or Name(shown, VARIABLE), len(search.tensors)
            visit(search, name, value, 0)
            if name.members or len(search.tensors) > found_before:
                _variables[key] = name


def _visit_frames(search: Search) -> None:
    frames = list(filter(is_program, running_frames()))
    for frame in frames:
        _visit_variables(search, frame.f_code, local_variables(frame))
    for key, variables in {id(each.f_globals): each.f_globals for each in frames}.items():
        _visit_variables(search, key, dict(variables))
    if search.cost > search.most:
        recorder.note(f"some tensors may lack names: a search stops after {MAX_OBJECTS:,} objects")
    search.most = search.cost + MAX_OBJECTS


def search_frames(first: Iterable[object] = (), only_modules: bool = False) -> None:
    """Names what the running frames and `first` can reach, as far as the allowances go."""
    with searching(Search(only_modules=only_modules)) as search:
        search.later += [(Name("", VARIABLE), each) for each in first]
        search.skips_known_models = not _for_models.has_room()
        if _for_variables.has_room():
            _visit_frames(search)
            _for_variables.spend(search.effort())
        outside = search.effort()
    if not only_modules and (inside := search.effort() - outside):
        _for_models.spend(inside)


def _tensor_names_in(name: Name) -> Iterator[Name]:
    if name.view:
        yield name
    for member in (*name.members.values(), *filter(None, [name.model])):
        yield from _tensor_names_in(member)


def assign(name: Name, value: object) -> None:
    """Records what the name, and each name below it, means now."""
    name.assignments += 1
    if name.assignments > MAX_ASSIGNMENTS:
        return
    flags = ASSIGNED
    if name.assignments == MAX_ASSIGNMENTS:
        flags |= LAST_ASSIGNMENT
        recorder.unfollow(name.id)
    earlier = list(_tensor_names_in(name))
    with searching(Search(flags)) as search:
        if visit := visits[type(value)]:
            visit(search, name, value, 0)
    current = {each for each, _, _ in search.tensors}
    for each in earlier:
        if each not in current:
            _bind(each, b"", flags)


def _value_of(name: Name) -> object:
    if name.dict_id:
        return recorder.get_member(name.dict_id, name.key, None)
    if name.owner is None or (module := name.owner()) is None:
        return None
    state = [attributes_of(module).get(each, {}) for each in ("_parameters", "_buffers")]
    return next((each[name.key] for each in state if name.key in each), None)


def _on_member_assigned(name_id: int, _: int) -> None:
    # If the object that had the member has itself been replaced, this finds no change.
    assign(names_by_id[name_id], _value_of(names_by_id[name_id]))


def _on_tensor_changed(name_id: int, address: int) -> None:
    value = _value_of(names_by_id[name_id])
    # Another tensor's native object can have the address of one that is gone.
    if visits[type(value)] is visit_tensor and native_object_of(value) == address:
        assign(names_by_id[name_id], value)


recorder.handlers[recorder.MEMBER_ASSIGNED] = _on_member_assigned
recorder.handlers[recorder.TENSOR_CHANGED] = _on_tensor_changed
