"""Finds the offsets in PyTorch's structs that `csrc/torch_ops.c` needs, in this very build.

It watches two ops on small CPU tensors, whose arguments it knows. No pointer is trusted: memory is
read through the kernel, which reports a bad address.
"""

import ctypes
import os
import struct
from collections.abc import Callable
from typing import Any, NamedTuple

from . import recorder

_ADD_FOR_THREAD = "_ZN2at22addThreadLocalCallbackENS_22RecordFunctionCallbackE"
_ADD = "_ZN2at17addGlobalCallbackENS_22RecordFunctionCallbackE"
_REMOVE = "_ZN2at14removeCallbackEm"
_ENABLE = "_ZN2at16reenableCallbackEm"
_DISABLE = "_ZN2at15disableCallbackEm"
_THREAD_ID = "_ZN2at14RecordFunction15currentThreadIdEv"

_SHAPE, _STRIDES, _OFFSET = (3, 5, 7), (211, 37, 2), 13
_WORDS_SEARCHED = 48
_IVALUE_SIZE, _TENSOR_TAG = 16, 1
_NAME_SIZE = 40
"""Of std::variant<std::string, schema>, which lies before the sequence number."""


class UnknownLayoutError(Exception):
    pass


class OpLayout(NamedTuple):
    """TorchLayout of `csrc/torch_ops.c`."""

    thread_id: int
    scope: int
    name: int
    sequence_number: int
    inputs: int
    outputs: int
    forward_thread_id: int
    list_tag: int
    sizes: int
    schema_arguments: int
    argument_size: int
    argument_alias: int
    alias_is_write: int


def _require(is_so: object, what: str) -> None:
    if not is_so:
        raise UnknownLayoutError(f"{what} is not as expected")


def _read(address: int, size: int) -> bytes:
    reader, writer = os.pipe()
    try:
        written = os.write(writer, (ctypes.c_char * size).from_address(address))
        return os.read(reader, written).ljust(size, b"\0")
    finally:
        os.close(reader)
        os.close(writer)


def _words(address: int, count: int = _WORDS_SEARCHED) -> tuple[int, ...]:
    return struct.unpack(f"{count}Q", _read(address, 8 * count))


def _find(words: tuple[int, ...], test: Callable[[tuple[int, ...]], bool], what: str) -> int:
    """The offset in bytes of the first word from which on the words pass the test."""
    offsets = [8 * index for index in range(len(words) - 2) if test(words[index:])]
    _require(offsets, what)
    return offsets[0]


def _is_text(address: int, text: str) -> bool:
    return _read(address, len(text) + 1) == text.encode() + b"\0"


def _ivalue(address: int) -> tuple[int, int]:
    payload, tag = struct.unpack("QI", _read(address, 12))
    return payload, tag


def find_sizes_offset(torch: Any) -> int:
    """In a TensorImpl."""
    tensor = torch.empty(1024, dtype=torch.int16, device="cpu").as_strided(
        _SHAPE, _STRIDES, _OFFSET
    )
    words = _words(tensor._cdata)
    offset = _find(words, lambda rest: rest[:4] == (len(_SHAPE), *_SHAPE), "a tensor's shape")
    _require(words[2] == tensor.untyped_storage()._cdata, "a tensor's storage")
    view = ctypes.create_string_buffer(recorder.TENSOR_VIEW.size)
    recorder.read_torch_tensor(tensor._cdata, offset, view)
    expected = recorder.tensor_view(tensor.data_ptr(), "i16", _SHAPE, _STRIDES)
    _require(view.raw == recorder.with_access(expected, recorder.ON_HOST), "a tensor")
    return offset


class _Watcher:
    """Runs an op, and gives its RecordFunction to a function at the start and one at the end."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library

    def watch(
        self, op: Callable[[], object], start: Callable[[int], None], end: Callable[[int], None]
    ) -> None:
        records: list[int] = []
        errors: list[Exception] = []

        def call(function: Callable[[int], None], record: int) -> None:
            try:
                function(record)
            except Exception as error:
                errors.append(error)

        def on_start(record: int) -> None:
            records.append(record)
            if len(records) == 1:
                call(start, record)

        def on_end(record: int) -> None:
            if record == records[0]:
                call(end, record)

        callbacks = list(map(ctypes.CFUNCTYPE(None, ctypes.c_uint64), (on_start, on_end)))
        handle = recorder.add_torch_observer(self._library[_ADD_FOR_THREAD], *callbacks)
        try:
            op()
        finally:
            self._library[_REMOVE](ctypes.c_uint64(handle))
        _require(records, "the observer of ops")
        if errors:
            raise errors[0]


def _find_op_layout(torch: Any, library: ctypes.CDLL, sizes: int) -> OpLayout:
    found: dict[str, int] = {"sizes": sizes}
    first, second = (torch.zeros(2, device="cpu") for _ in range(2))
    no_number = (1 << 64) - 1

    def at_start_of_add(record: int) -> None:
        """aten::add_.Tensor(Tensor(a!) self, Tensor other, *, Scalar alpha=1)"""
        words = _words(record)
        number = _find(words, lambda rest: rest[0] == no_number and rest[2] == 3, "an op's inputs")
        thread_id = library[_THREAD_ID]()
        # The callbacks come first, in room for four.
        _require(words[11] == thread_id and words[12] & 0xFF == 0, "an op's thread")
        found.update(thread_id=88, scope=96, name=number - _NAME_SIZE)
        found.update(sequence_number=number, inputs=number + 8)
        inputs, schema = words[number // 8 + 1], words[found["name"] // 8]
        _require(_ivalue(inputs + _IVALUE_SIZE) == (second._cdata, _TENSOR_TAG), "an op's input")
        _require(words[number // 8 - 1] & 0xFF == 1, "an op's name")
        schema_words = _words(schema, 10)
        _require(_is_text(schema_words[0], "aten::add_"), "an op's name")
        begin, end = schema_words[8:]
        size = (end - begin) // 3
        _require(_is_text(_words(begin + size, 1)[0], "other"), "an op's schema")
        alias = size - 16
        _require(not _words(begin + size + alias, 1)[0], "an argument that is read")
        _require(
            _read(_words(begin + alias, 1)[0] + 136, 1) == b"\1", "an argument that is written"
        )
        found.update(schema_arguments=64, argument_size=size, argument_alias=alias)
        found.update(alias_is_write=136)

    def at_end_of_add(record: int) -> None:
        words = _words(record)
        outputs = _find(words, lambda rest: rest[0] + _IVALUE_SIZE == rest[1] == rest[2], "outputs")
        _require(_ivalue(words[outputs // 8]) == (first._cdata, _TENSOR_TAG), "an op's output")
        found.update(outputs=outputs, forward_thread_id=outputs + 24)

    def at_start_of_cat(record: int) -> None:
        items, found["list_tag"] = _ivalue(_words(record + found["inputs"], 1)[0])
        begin, end = _words(items + 16, 2)
        _require(end - begin == 2 * _IVALUE_SIZE, "a list of tensors")
        _require(_ivalue(begin) == (first._cdata, _TENSOR_TAG), "a list of tensors")

    watcher = _Watcher(library)
    with torch.no_grad():
        watcher.watch(lambda: first.add_(second), at_start_of_add, at_end_of_add)
        watcher.watch(lambda: torch.cat([first, second]), at_start_of_cat, lambda record: None)
    return OpLayout(**found)


def observe_ops(torch: Any, sizes_offset: int) -> None:
    # Its symbols include those of the libraries that it needs.
    library = ctypes.PyDLL(torch._C.__file__, os.RTLD_NOLOAD)
    switches = [library[name] for name in (_ADD, _ENABLE, _DISABLE)]
    layout = _find_op_layout(torch, library, sizes_offset)
    recorder.observe_torch(struct.pack(f"{len(layout)}Q", *layout), *switches)
