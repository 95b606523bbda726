"""The recorder's C functions, and the guard that keeps the agent's errors from the program."""

import _thread
import ctypes
import functools
import importlib
import json
import struct
import sys
from collections.abc import Callable, Sequence
from ctypes import c_bool, c_char_p, c_int, c_uint64, c_void_p, py_object
from types import CodeType, ModuleType
from typing import Any, ParamSpec

P = ParamSpec("P")

# As in spec/frameworks.py.
READ, WRITTEN, ON_HOST = 1, 2, 4
SHARED_POOL = 1
MODULE_STATE, ATTRIBUTE, VARIABLE, ASSIGNED, LAST_ASSIGNMENT = 0, 1, 2, 4, 8
# As in csrc/python_agent.h.
NAME_MODULE, MEMBER_ASSIGNED, TENSOR_CHANGED = range(3)

# TensorView of csrc/scopes.h. The agent passes tensors around as these bytes.
MAX_RANK = 8
TENSOR_VIEW = struct.Struct(f"QII16s{2 * MAX_RANK}q")

_MAX_NOTES, _MAX_NOTE_LENGTH = 20, 300

# Calls through it keep the GIL.
library = ctypes.PyDLL(None)


def _function(name: str, *parameters: Any, returns: Any = None) -> Any:
    return ctypes.PYFUNCTYPE(returns, *parameters)((f"graphreel_{name}", library))


_define = _function("define", c_char_p, c_char_p)
set_module_call = _function("set_module_call", py_object)
name_modules = _function("name_modules", c_uint64, c_char_p, c_char_p)
forget_module = _function("forget_module", c_uint64)
name_tensor = _function("name_tensor", c_char_p, c_uint64, c_uint64, c_char_p, c_uint64)
add_dict_watcher = _function("add_dict_watcher", returns=c_bool)
follow_member = _function("follow_member", py_object, py_object, c_uint64, returns=c_uint64)
get_member = _function("get_member", c_uint64, py_object, py_object, returns=py_object)
follow_tensor = _function("follow_tensor", c_uint64, c_uint64)
unfollow = _function("unfollow", c_uint64)
describe_kernel = _function("describe_kernel", c_char_p, c_char_p, c_char_p, c_uint64)
describe_capture = _function("describe_capture", c_uint64, c_char_p)
skip_capture = _function("skip_capture", c_char_p)
allocate_block = _function("allocate_block", c_uint64, c_uint64, c_int)
free_block = _function("free_block", c_uint64, c_uint64, c_int)
set_pinned_flags = _function("set_pinned_flags", c_uint64)
read_torch_tensor = _function("read_torch_tensor", c_uint64, c_uint64, c_char_p, returns=c_bool)
add_torch_observer = _function("add_torch_observer", c_void_p, c_void_p, c_void_p, returns=c_uint64)
observe_torch = _function("observe_torch", c_char_p, c_void_p, c_void_p, c_void_p)
observing = c_int.in_dll(library, "graphreel_observing")
"""Nonzero during captures, and always with --values."""
records_values = bool(_function("records_values", returns=c_bool)())

handlers: dict[int, Callable[[int, int], None]] = {}
"""For each of the recorder's requests."""
entry_points: list[CodeType] = []
"""The agent's functions that the program or the recorder calls. torch.compile must skip them."""
on_entry_point: list[Callable[[CodeType], None]] = []
_notes: set[str] = set()


def encoded(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def note(text: str) -> None:
    if text not in _notes and len(_notes) < _MAX_NOTES:
        _notes.add(text)
        _define(b"note", encoded(text[:_MAX_NOTE_LENGTH]))


def define(kind: str, content: object) -> None:
    """Writes a definition that `format/journal/frameworks.py` reads."""
    _define(kind.encode(), json.dumps(content).encode())


def tensor_view(address: int, dtype: str, shape: Sequence[int], strides: Sequence[int]) -> bytes:
    """Empty for a tensor that a trace cannot describe. `strides` count elements."""
    if not address or not dtype or len(shape) > MAX_RANK or 0 in shape or min((0, *strides)) < 0:
        return b""
    unused = [0] * (MAX_RANK - len(shape))
    return TENSOR_VIEW.pack(
        address, len(shape), 0, dtype.encode(), *shape, *unused, *strides, *unused
    )


def array_view(address: int, dtype: Any, shape: Sequence[int], strides: Sequence[int]) -> bytes:
    """The same for an array in NumPy's terms, whose strides count bytes."""
    name = f"{dtype.kind}{8 * dtype.itemsize}" if dtype.kind in "fiuc" else ""
    name = {"bool": "bool", "bfloat16": "bf16"}.get(dtype.name, name)
    return tensor_view(address, name, shape, [stride // dtype.itemsize for stride in strides])


def with_access(view: bytes, access: int) -> bytes:
    address, rank, flags, *rest = TENSOR_VIEW.unpack(view)
    return TENSOR_VIEW.pack(address, rank, flags | access, *rest)


def entry_point(function: Callable[P, Any]) -> Callable[P, Any]:
    if function.__code__ not in entry_points:
        entry_points.append(function.__code__)
        for notify in on_entry_point:
            notify(function.__code__)
    return function


def guarded(lacks: str) -> Callable[[Callable[P, None]], Callable[P, None]]:
    """An error in the function becomes a note, which says what the trace `lacks`."""

    def decorate(function: Callable[P, None]) -> Callable[P, None]:
        @entry_point
        def guard(*args: P.args, **kwargs: P.kwargs) -> None:
            try:
                function(*args, **kwargs)
            except Exception as error:
                note(f"the trace lacks {lacks}: {type(error).__name__}: {error}")

        return guard

    return decorate


def replace_function(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    original = getattr(owner, name)
    setattr(owner, name, functools.wraps(original)(entry_point(wrapper)))


def attach(module: ModuleType, file: str, function: str) -> None:
    framework = module.__name__.partition(".")[0]
    version = str(vars(sys.modules.get(framework, module)).get("__version__", ""))
    if version:
        define("framework", (framework, version))

    @guarded(f"some names, as graphreel does not know {framework} {version}")
    def run() -> None:
        getattr(importlib.import_module(file), function)(module)

    run()


@guarded("some names of modules and tensors")
def _handle(request: int, subject: int, detail: int) -> None:
    handlers[request](subject, detail)


@entry_point
def _on_request(request: int, subject: int, detail: int) -> None:
    try:
        _handle(request, subject, detail)
    except KeyboardInterrupt:
        # C cannot pass it on. A Ctrl-C that is sent again from here would arrive here again.
        _thread.start_new_thread(_thread.interrupt_main, ())


_callback = ctypes.CFUNCTYPE(None, c_int, c_uint64, c_uint64)(_on_request)
_function("set_agent", c_void_p)(_callback)
