"""The paths of PyTorch's modules, and the names of what modules and optimizers hold."""

import ctypes
import struct
import weakref
from collections.abc import Iterator
from typing import Any

from . import object_search, recorder, tensor_names
from .object_search import Name, Search, attributes_of, visit_members, visits
from .recorder import MODULE_STATE, VARIABLE
from .variables import local_variables, running_frames


class KnownModule(weakref.ref[Any]):
    __slots__ = "address", "name", "path", "root"
    address: int
    path: str
    root: "weakref.ref[Any]"
    """The model whose `named_modules` gives that path."""
    name: Name | None
    """Below it are the names of what the module holds."""


# torch.compile wraps a model in a module with only this child.
_COMPILED_CHILD = "_orig_mod"
_STATE = "_parameters", "_buffers", "_modules"


def _entries(state: Any) -> list[tuple[str, Any]]:
    return list(dict.items(state)) if issubclass(type(state), dict) else []


def _tree(top: Any, top_path: str) -> list[tuple[Any, str]]:
    """As `named_modules`, which a subclass can override."""
    found: dict[int, tuple[Any, str]] = {}
    waiting = [(top, top_path)]
    while waiting:
        module, path = entry = waiting.pop()
        if module is not None and found.setdefault(id(module), entry) is entry:
            prefix = f"{path}." if path else ""
            for key, child in reversed(_entries(attributes_of(module).get("_modules"))):
                waiting.append((child, path if key == _COMPILED_CHILD else prefix + key))
    return list(found.values())


class TorchModules:
    def __init__(self, torch: Any) -> None:
        self._module_type, self._optimizer_type = torch.nn.Module, torch.optim.Optimizer
        self._call_code = torch.nn.Module._wrapped_call_impl.__code__
        self._own_attributes = frozenset(vars(torch.nn.Module()))
        self._known: dict[int, KnownModule] = {}
        self._models: dict[int, Name] = {}
        # A subclass can override these attributes.
        self._grad, self._is_leaf = torch._C.TensorBase.grad, torch._C.TensorBase.is_leaf
        object_search.special_types[self._module_type] = self._visit_module
        object_search.special_types[self._optimizer_type] = self._visit_optimizer
        tensor_names.finishers.append(self._finish)
        recorder.handlers[recorder.NAME_MODULE] = self._name_running_module
        recorder.set_module_call(self._call_code)
        if not object_search.watches_dictionaries:
            self._add_registration_hooks(torch)

    def _add_registration_hooks(self, torch: Any) -> None:
        @recorder.guarded("some assignments to modules")
        def record(module: Any, key: str, value: Any) -> None:
            owner = self._known[id(module)].name if id(module) in self._known else None
            if owner and (name := owner.members.get(key)):
                tensor_names.assign(name, value)

        @recorder.entry_point
        def on_registration(module: Any, key: str, value: Any) -> None:
            # torch.compile traces this function with the program's, and must find nothing in it.
            if not is_compiling():
                record(module, key, value)

        is_compiling, hooks = torch.compiler.is_compiling, torch.nn.modules.module
        hooks.register_module_parameter_registration_hook(on_registration)
        hooks.register_module_buffer_registration_hook(on_registration)
        hooks.register_module_module_registration_hook(on_registration)

    # Paths

    @recorder.entry_point
    def _forget(self, known: KnownModule) -> None:
        self._known.pop(known.address, None)
        self._models.pop(known.address, None)
        recorder.forget_module(known.address)

    def _tell(self, modules: list[KnownModule]) -> None:
        addresses = struct.pack(f"{len(modules)}Q", *(each.address for each in modules))
        paths = "\0".join(each.path.partition("\0")[0] for each in modules)
        recorder.name_modules(len(modules), addresses, recorder.encoded(paths))

    def _remember_tree(self, tree: list[tuple[Any, str]], root: "weakref.ref[Any]") -> None:
        """A model that has become a part of a larger one gets its paths anew."""
        inside = {id(module) for module, _ in tree} - {id(root())}
        added, forget = [], self._forget
        for module, path in tree:
            known = self._known.get(address := id(module))
            if known is None or known.root() is None or id(known.root()) in inside:
                known = self._known[address] = KnownModule(module, forget)
                known.address, known.path, known.root, known.name = address, path, root, None
                added.append(known)
        self._tell(added)

    def adopt(self, modules: list[Any]) -> None:
        """Gives a path to each module. The largest trees go first, as the others may be in them."""
        new = {id(each): each for each in modules if id(each) not in self._known}
        for tree in sorted((_tree(each, "") for each in new.values()), key=len)[::-1]:
            if id(tree[0][0]) not in self._known:
                self._remember_tree(tree, weakref.ref(tree[0][0]))

    def _running(self) -> Iterator[Any]:
        frames = (each for each in running_frames() if each.f_code is self._call_code)
        return (local_variables(frame)["self"] for frame in frames)

    def running_modules(self) -> list[Any]:
        """Innermost first."""
        return list(self._running())

    def _name_running_module(self, address: int, _: int) -> None:
        # It got its path before the process had a journal.
        if address in self._known:
            self._tell([self._known[address]])
            return
        module = ctypes.cast(address, ctypes.py_object).value
        outer = next((each for each in self._running() if id(each) in self._known), None)
        if outer is None:
            running = [module, *self._running()]
            tensor_names.search_frames(running, only_modules=not recorder.records_values)
            return
        # It was added after the model got its paths, or is no child of the module that calls it.
        known = self._known[id(outer)]
        self._remember_tree([*_tree(outer, known.path), (module, known.path)], known.root)

    def path_at(self, address: int) -> str | None:
        return self._known[address].path if address in self._known else None

    # Tensors

    def _visit_module(self, search: Search, name: Name, module: Any, depth: int) -> None:
        if name.owner:
            if search.flags and (parent := self._known.get(id(name.owner()))):
                self._remember_tree(_tree(module, name.text), parent.root)
            self._visit_state(search, name, module)
        elif name.model and search.flags:
            self._visit_state(search, name.model, module)
        else:
            search.put_off(name, module)

    def _visit_optimizer(self, search: Search, name: Name, optimizer: Any, depth: int) -> None:
        search.put_off(name, optimizer)

    def _visit_state(self, search: Search, name: Name, module: Any) -> None:
        if id(module) in search.seen:
            return
        search.seen.add(id(module))
        attributes, reference = attributes_of(module), weakref.ref(module)
        if id(module) in self._known:
            self._known[id(module)].name = name
        for state in map(attributes.get, _STATE):
            if entries := _entries(state):
                if entries[0][0] == _COMPILED_CHILD:
                    return self._visit_state(search, name, entries[0][1])
                visit_members(search, name, state, entries, 0, module=reference)
        own = self._own_attributes
        items = list(attributes.items())
        if others := [each for each in items if each[0] not in own and visits[type(each[1])]]:
            visit_members(search, name, attributes, others, 1)

    def _name_optimizer_state(self, search: Search, name: Name, optimizer: Any) -> None:
        parameter_names = {id(tensor): each.text for each, tensor, _ in reversed(search.tensors)}
        attributes = attributes_of(optimizer)
        groups, state = attributes.get("param_groups", ()), attributes.get("state", {})
        for number, parameter in enumerate(each for group in groups for each in group["params"]):
            text = parameter_names.get(id(parameter), f"parameter {number}")
            is_leaf = self._is_leaf.__get__(parameter)
            held = {f"{text}.grad": self._grad.__get__(parameter) if is_leaf else None}
            for key, value in dict.get(state, parameter, {}).items():
                held[f"{name.text or 'optimizer'}.state[{text}].{key}"] = value
            for key, value in held.items():
                if view := object_search.tensor_view(value):
                    member = name.members.setdefault(key, Name(key, MODULE_STATE))
                    search.tensors.append((member, value, view))

    def _finish(self, search: Search) -> None:
        found = [each for each in search.later if issubclass(type(each[1]), self._module_type)]
        self.adopt([module for _, module in found])
        if search.only_modules:
            return
        for name, module in found:
            root = self._known[id(module)].root()
            root = module if root is None else root
            if search.skips_known_models and id(root) in self._models:
                continue
            model = self._models.setdefault(id(root), Name("", VARIABLE))
            if root is module:
                name.model = model
            self._visit_state(search, model, root)
        for name, optimizer in search.later:
            if (
                issubclass(type(optimizer), self._optimizer_type)
                and id(optimizer) not in search.seen
            ):
                search.seen.add(id(optimizer))
                self._name_optimizer_state(search, name, optimizer)
