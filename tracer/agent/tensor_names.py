"""Finds the names of tensors by a search from the program's variables, and follows assignments."""

import ctypes
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from . import recorder
from .recorder import ASSIGNED, ATTRIBUTE, LAST_ASSIGNMENT, MODULE_STATE, VARIABLE
from .variables import is_program, local_variables, running_frames

MAX_DEPTH = 6
"""Of members below a variable or a module."""
MAX_ITEMS = 256
"""Of one list or dictionary, other than a module's own."""
MAX_ASSIGNMENTS = 64
"""To one name. After that it is no longer followed, so that a loop pays nothing."""
# A search costs a fraction of a microsecond for each object. Thousands of captures share this many
# objects, so that only the first few and then an occasional one search at all.
OBJECTS_AT_FIRST, OBJECTS_FOR_EACH_CAPTURE = 200_000, 300

_PLAIN = (str, bytes, int, float, complex, type(None), type, FunctionType, ModuleType)


class Name:
    """A variable, or a member of what a variable holds. It outlives the values that it holds."""

    def __init__(self, text: str, holder: int) -> None:
        self.text, self.holder = text, holder
        self.members: dict[object, Name] = {}
        self.view = b""
        """The tensor that the trace last heard of."""
        self.is_current = False
        """Whether the trace would have heard of another tensor in the same place."""
        self.model: Name | None = None
        """If it holds a whole model: the nameless root of that model's own names."""
        self.value: Callable[[], object] | None = None
        """Gives what it holds now, if assignments to it are followed."""
        self.id = self.dict_id = self.assignments = 0


class Members(NamedTuple):
    values: Any
    """A dictionary, a list or a tuple."""
    are_attributes: bool = False
    holder: int = ATTRIBUTE
    items: Iterable[tuple[Any, Any]] | None = None
    """If only some of them count."""
    get: Callable[[str], object] | None = None
    """For a Python without dictionary watchers, if the framework reports assignments itself."""


class Search:
    """One pass over the program's objects."""

    def __init__(self, flags: int = 0, only_modules: bool = False) -> None:
        self.flags, self.only_modules = flags, only_modules
        self.seen: set[int] = set()
        self.cost = 0
        self.tensors: list[tuple[Name, Any]] = []
        self.later: list[tuple[Name, Any]] = []
        """Objects that a framework's file names in its own way, such as modules."""


Visit = Callable[[Search, Name, Any, int], None]

tensor_readers: dict[type, Callable[[Any], bytes]] = {}
"""For each framework's tensor class. Frameworks' files add to this and the following."""
tensor_objects: dict[type, Callable[[Any], int]] = {}
"""The address of the native object, for tensors that can get other memory."""
special_types: dict[type, Visit] = {}
finishers: list[Callable[[Search], None]] = []
"""They handle `Search.later`."""
guards: list[Callable[[], AbstractContextManager[object]]] = []

_names: list[Name] = [Name("", VARIABLE)]
_variables: dict[object, Name] = {}
_visits: dict[type, Visit | None] = {}
_tensor_types: dict[type, type] = {}
_allowance, _last_cost = OBJECTS_AT_FIRST, 0


def _number(name: Name) -> int:
    if not name.id:
        name.id = len(_names)
        _names.append(name)
    return name.id


def _visit_tensor(search: Search, name: Name, tensor: Any, depth: int) -> None:
    search.tensors.append((name, tensor))
    # A quantized or a sharded tensor only wraps others.
    kind = type(tensor)
    is_wrapper = kind not in tensor_readers and not tensor_view(tensor)
    if is_wrapper and depth < MAX_DEPTH and _has_plain_attributes(kind):
        visit_members(search, name, Members(attributes_of(tensor), True, name.holder), depth + 1)


def _visit_container(search: Search, name: Name, container: Any, depth: int) -> None:
    if depth < MAX_DEPTH and id(container) not in search.seen:
        search.seen.add(id(container))
        visit_members(search, name, Members(container), depth + 1)


def _visit_object(search: Search, name: Name, value: Any, depth: int) -> None:
    if depth < MAX_DEPTH and id(value) not in search.seen:
        search.seen.add(id(value))
        visit_members(search, name, Members(attributes_of(value), True), depth + 1)


def attributes_of(value: Any) -> dict[str, Any]:
    """Without a call of the class's own `__getattribute__` or `__getattr__`."""
    attributes: dict[str, Any] = object.__getattribute__(value, "__dict__")
    return attributes


def _has_plain_attributes(kind: type) -> bool:
    """A proxy class computes `__dict__` in a property."""
    found = (vars(base)["__dict__"] for base in kind.__mro__ if "__dict__" in vars(base))
    return type(next(found, None)).__name__ in ("getset_descriptor", "member_descriptor")


def _choose_visit(kind: type) -> Visit | None:
    for base in kind.__mro__:
        if base in tensor_readers:
            _tensor_types[kind] = base
            return _visit_tensor
        if base in special_types:
            return special_types[base]
    if issubclass(kind, _PLAIN):
        return None
    if issubclass(kind, (dict, list, tuple)):
        return _visit_container
    return _visit_object if _has_plain_attributes(kind) else None


def _visit_for(value: Any) -> Visit | None:
    kind = type(value)
    if kind not in _visits:
        _visits[kind] = _choose_visit(kind)
    return _visits[kind]


def tensor_view(value: Any) -> bytes:
    """Empty if it is no tensor of a framework that the agent knows."""
    is_tensor = _visit_for(value) is _visit_tensor
    return tensor_readers[_tensor_types[type(value)]](value) if is_tensor else b""


def _native_object(tensor: Any) -> int:
    address_of = tensor_objects.get(_tensor_types[type(tensor)])
    return address_of(tensor) if address_of else 0


def _items(values: Any) -> list[tuple[Any, Any]]:
    """The base classes' methods, since a subclass's can do anything."""
    kind = type(values)
    if issubclass(kind, dict):
        return list(islice(dict.items(values), MAX_ITEMS))
    iterate: Any = list.__iter__ if issubclass(kind, list) else tuple.__iter__
    return list(enumerate(islice(iterate(values), MAX_ITEMS)))


def visit_members(search: Search, owner: Name, members: Members, depth: int) -> None:
    items = _items(members.values) if members.items is None else list(members.items)
    search.cost += len(items) + 1
    for key, value in items:
        if not (visit := _visit_for(value)) or type(key) not in (str, int):
            continue
        if not (name := owner.members.get(key)):
            text = f"{owner.text}.{key}" if members.are_attributes else f"{owner.text}[{key!r}]"
            name = Name(text.removeprefix("."), members.holder)
        found_before = len(search.tensors) + len(search.later)
        visit(search, name, value, depth)
        if len(search.tensors) + len(search.later) > found_before:
            owner.members[key] = name
            if type(key) is str:
                _follow(name, members, key)


def _follow(name: Name, members: Members, key: str) -> None:
    if _watch_dict:
        _watch_dict(_watcher_id, members.values)
        dict_id = recorder.follow_member(members.values, key, _number(name))
        if dict_id != name.dict_id:
            name.dict_id, name.is_current = dict_id, False
            name.value = partial(recorder.get_member, dict_id, key, None)
    elif members.get:
        name.value = partial(members.get, key)


def _bind(name: Name, view: bytes, flags: int = 0) -> None:
    if view != name.view or (view and not name.is_current) or flags & LAST_ASSIGNMENT:
        name.view, name.is_current = view, name.dict_id != 0 and not flags & LAST_ASSIGNMENT
        text = recorder.encoded(name.text)
        recorder.name_tensor(text, _number(name), name.holder | flags, view or None)


def _bind_tensors(search: Search) -> None:
    """A tensor of a module needs no other name."""
    in_modules = {id(tensor) for name, tensor in search.tensors if name.holder == MODULE_STATE}
    for name, tensor in search.tensors:
        if name.holder != MODULE_STATE and id(tensor) in in_modules and not name.view:
            continue
        _bind(name, tensor_view(tensor), search.flags)
        if name.value and (address := _native_object(tensor)):
            recorder.follow_tensor(address, _number(name))


@contextmanager
def reading_tensors() -> Iterator[None]:
    with ExitStack() as stack:
        for guard in guards:
            stack.enter_context(guard())
        yield


@contextmanager
def searching(search: Search) -> Iterator[Search]:
    with reading_tensors():
        yield search
        for finish in finishers:
            finish(search)
        if not search.only_modules:
            _bind_tensors(search)


def _visit_variables(search: Search, scope: object, variables: dict[str, Any]) -> None:
    search.cost += len(variables)
    for text, value in variables.items():
        if type(text) is str and not text.startswith("__") and (visit := _visit_for(value)):
            # An object keeps the name under which it was first found.
            key = (scope, text) if visit is _visit_tensor else (id(value), type(value))
            shown = type(value).__name__ if text == "self" else text
            name, found_before = _variables.get(key) or Name(shown, VARIABLE), len(search.tensors)
            visit(search, name, value, 0)
            if name.members or len(search.tensors) > found_before:
                _variables[key] = name


def search_frames(first: Iterable[object] = (), only_modules: bool = False) -> None:
    """Names what the running frames can reach, if the allowance has room. `first` always counts."""
    global _allowance, _last_cost
    _allowance += OBJECTS_FOR_EACH_CAPTURE
    with searching(Search(only_modules=only_modules)) as search:
        search.later += [(Name("", VARIABLE), each) for each in first]
        if _allowance < _last_cost:
            return
        frames = list(filter(is_program, running_frames()))
        for frame in frames:
            _visit_variables(search, frame.f_code, local_variables(frame))
        for key, variables in {id(each.f_globals): each.f_globals for each in frames}.items():
            _visit_variables(search, key, dict(variables))
    _last_cost = search.cost + 10 * len(search.tensors)
    _allowance -= _last_cost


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
        if visit := _visit_for(value):
            visit(search, name, value, 0)
    current = {each for each, _ in search.tensors}
    for each in earlier:
        if each not in current:
            _bind(each, b"", flags)


def _on_member_assigned(name_id: int, _: int) -> None:
    # If the object that had the member has itself been replaced, this finds no change.
    if (name := _names[name_id]).value:
        assign(name, name.value())


def _on_tensor_changed(name_id: int, address: int) -> None:
    name = _names[name_id]
    value = name.value() if name.value else None
    # Another tensor's native object can have the address of one that is gone.
    if _visit_for(value) is _visit_tensor and _native_object(value) == address:
        assign(name, value)


def _add_dict_watcher() -> tuple[Any, int]:
    """Python has these since 3.12. They cost nothing until a watched dictionary changes."""
    if sys.version_info < (3, 12):
        return None, 0
    else:
        api = ctypes.pythonapi
        add = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(("PyDict_AddWatcher", api))
        watch = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.py_object)
        return watch(("PyDict_Watch", api)), add(recorder.library.graphreel_on_dict_change)


_watch_dict, _watcher_id = _add_dict_watcher()
watches_dictionaries = _watch_dict is not None
recorder.handlers[recorder.MEMBER_ASSIGNED] = _on_member_assigned
recorder.handlers[recorder.TENSOR_CHANGED] = _on_tensor_changed
