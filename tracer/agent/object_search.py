"""Looks through the program's objects for tensors, without calling any of their methods."""

from collections.abc import Callable
from itertools import islice
from types import FunctionType, ModuleType
from typing import Any

from . import recorder
from .recorder import ATTRIBUTE, MODULE_STATE, VARIABLE

MAX_DEPTH = 6
"""Of members below a variable or a module."""
MAX_ITEMS = 256
"""Of one list or dictionary, other than a module's own."""
MAX_ENTRIES_WITH_TENSORS = 8192
"""Of a dictionary whose first items hold a tensor, such as all the weights of a model."""
MAX_OBJECTS = 200_000
"""Of one search outside modules, and as many inside."""
_OBJECTS_PER_TENSOR = 10

_PLAIN = (str, bytes, int, float, complex, type(None), type, FunctionType, ModuleType)


class Name:
    """A variable, or a member of what a variable holds. It outlives the values that it holds."""

    view = b""
    """The tensor that the trace last heard of."""
    is_current = False
    """Whether the trace would have heard of another tensor in the same place."""
    model: "Name | None" = None
    """If it holds a whole model: the nameless root of that model's own names."""
    owner: Callable[[], object] | None = None
    """A weak reference to the module whose parameter, buffer or child it is."""
    id = dict_id = assignments = 0

    def __init__(self, text: str, holder: int, key: object = None) -> None:
        self.text, self.holder, self.key = text, holder, key
        self.members: dict[object, Name] = {}


class Search:
    """One pass over the program's objects."""

    def __init__(self, flags: int = 0, only_modules: bool = False) -> None:
        self.flags, self.only_modules = flags, only_modules
        self.skips_known_models = False
        self.seen: set[int] = set()
        self.cost = self.found = 0
        self.most = MAX_OBJECTS
        self.tensors: list[tuple[Name, Any, bytes]] = []
        """Each with its view."""
        self.later: list[tuple[Name, Any]] = []
        """Objects that a framework's file names in its own way, such as modules."""
        self.cut: list[tuple[Any, int]] = []
        """What a limit kept it from reading, and from which item on."""

    def effort(self) -> int:
        return self.cost + _OBJECTS_PER_TENSOR * len(self.tensors)

    def put_off(self, name: Name, value: Any) -> None:
        self.later.append((name, value))
        self.found += 1


Visit = Callable[[Search, Name, Any, int], None]

tensor_readers: dict[type, Callable[[Any], bytes]] = {}
"""For each framework's tensor class. Frameworks' files add to this and the following."""
tensor_objects: dict[type, Callable[[Any], int]] = {}
"""The address of the native object, for tensors that can get other memory."""
special_types: dict[type, Visit] = {}

names_by_id: list[Name] = [Name("", VARIABLE)]
_tensor_types: dict[type, type] = {}


watches_dictionaries = recorder.add_dict_watcher()
"""Python can since 3.12. It costs nothing until a watched dictionary changes."""


def new_id(name: Name) -> int:
    name.id = len(names_by_id)
    names_by_id.append(name)
    return name.id


def visit_tensor(search: Search, name: Name, tensor: Any, depth: int) -> None:
    if search.only_modules:
        return
    view = tensor_readers[_tensor_types[type(tensor)]](tensor)
    search.tensors.append((name, tensor, view))
    search.found += 1
    # A quantized or a sharded tensor only wraps others.
    if not view and _has_plain_attributes(type(tensor)):
        _visit_object(search, name, tensor, depth)


def _enters(search: Search, value: Any, depth: int) -> bool:
    if id(value) in search.seen or search.cost > search.most:
        return False
    if depth >= MAX_DEPTH:
        search.cut.append((value, 0))
        return False
    search.seen.add(id(value))
    return True


def _visit_container(search: Search, name: Name, container: Any, depth: int) -> None:
    if (items := _items(container)) and _enters(search, container, depth):
        _visit_items(search, name, container, items, depth, "{}[{!r}]")


def _visit_object(search: Search, name: Name, value: Any, depth: int) -> None:
    if _enters(search, value, depth):
        attributes = attributes_of(value)
        _visit_items(search, name, attributes, _items(attributes), depth, "{}.{}")


def _visit_items(
    search: Search, name: Name, container: Any, items: list[tuple[Any, Any]], depth: int, form: str
) -> None:
    found_before = search.found
    visit_members(search, name, container, items, depth + 1, form)
    if (
        len(items) == MAX_ITEMS
        and search.found > found_before
        and issubclass(type(container), dict)
    ):
        rest = list(islice(dict.items(container), MAX_ITEMS, MAX_ENTRIES_WITH_TENSORS))
        visit_members(search, name, container, rest, depth + 1, form)
        if dict.__len__(container) > MAX_ENTRIES_WITH_TENSORS:
            most = f"{MAX_ENTRIES_WITH_TENSORS:,}"
            recorder.note(f"the tensors after the first {most} entries of a dictionary lack names")
    elif len(items) == MAX_ITEMS:
        search.cut.append((container, MAX_ITEMS))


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
            return visit_tensor
        if base in special_types:
            return special_types[base]
    # One logger leads to all the others, and to no tensor.
    if issubclass(kind, _PLAIN) or any(
        vars(base).get("__module__") == "logging" for base in kind.__mro__
    ):
        return None
    if issubclass(kind, (dict, list, tuple)):
        return _visit_container
    return _visit_object if _has_plain_attributes(kind) else None


class _Visits(dict[type, Visit | None]):
    def __missing__(self, kind: type) -> Visit | None:
        return self.setdefault(kind, _choose_visit(kind))


visits = _Visits()


def tensor_view(value: Any) -> bytes:
    """Empty if it is no tensor of a framework that the agent knows."""
    is_tensor = visits[type(value)] is visit_tensor
    return tensor_readers[_tensor_types[type(value)]](value) if is_tensor else b""


def native_object_of(tensor: Any) -> int:
    address_of = tensor_objects.get(_tensor_types[type(tensor)])
    return address_of(tensor) if address_of else 0


def _items(values: Any) -> list[tuple[Any, Any]]:
    """The base classes' methods, since a subclass's can do anything."""
    kind = type(values)
    if issubclass(kind, dict):
        return list(islice(dict.items(values), MAX_ITEMS))
    iterate: Any = list.__iter__ if issubclass(kind, list) else tuple.__iter__
    return list(enumerate(islice(iterate(values), MAX_ITEMS)))


def visit_members(
    search: Search,
    owner: Name,
    container: Any,
    items: list[tuple[Any, Any]],
    depth: int,
    form: str = "{}.{}",
    module: Callable[[], object] | None = None,
) -> None:
    """`form` makes a member's name. With `module`, the container holds that module's state."""
    search.cost += len(items) + 1
    for key, value in items:
        if not (visit := visits[type(value)]) or type(key) not in (str, int):
            continue
        if not (name := owner.members.get(key)):
            text = form.format(owner.text, key).removeprefix(".")
            name = Name(text, MODULE_STATE if module else ATTRIBUTE, key)
        name.owner, found_before = module, search.found
        visit(search, name, value, depth)
        if search.found > found_before:
            owner.members[key] = name
            if watches_dictionaries and type(key) is str:
                dict_id = recorder.follow_member(container, key, name.id or new_id(name))
                if dict_id != name.dict_id:
                    name.dict_id, name.is_current = dict_id, False
