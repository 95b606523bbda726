"""Takes GPU code out of the files that compilers wrap it in."""

import struct
import zlib
from collections.abc import Iterator

import msgpack
import zstandard

from graphreel.format.records import ArgumentLayout

ELF, FATBIN = b"\x7fELF", b"\x50\xed\x55\xba"
BUNDLE, COMPRESSED_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
NVIDIA, AMD = 190, 224
"""Values of an ELF file's `e_machine`."""
_NOTES, _METADATA = 7, 32
_LARGEST = 1 << 31


def machine(elf: bytes) -> int:
    return int.from_bytes(elf[18:20], "little")


def sections(elf: bytes) -> Iterator[tuple[bytes, int, bytes]]:
    """Each one's name, type and content."""
    (table,), (size, count, names) = (
        struct.unpack_from("<Q", elf, 40),
        struct.unpack_from("<3H", elf, 58),
    )
    headers = [struct.unpack_from("<II16xQQ", elf, table + size * index) for index in range(count)]
    for name, kind, offset, length in headers:
        start = headers[names][2] + name
        yield elf[start : elf.index(b"\0", start)], kind, elf[offset : offset + length]


def fatbins(content: bytes) -> Iterator[bytes]:
    """A library has one for each of its source files."""
    at = content.find(FATBIN)
    while at >= 0:
        header, size = struct.unpack_from("<HQ", content, at + 6)
        yield content[at : at + header + size]
        at = content.find(FATBIN, at + max(header + size, 1))


def _decompressed(content: bytes, at: int) -> tuple[bytes, int]:
    """A bundle, and where the next may start."""
    version, method = struct.unpack_from("<HH", content, at + 4)
    start = at + {1: 20, 2: 24}.get(version, 32)
    reader = zstandard.ZstdDecompressor().decompressobj() if method else zlib.decompressobj()
    bundle = reader.decompress(content[start : start + _LARGEST])
    return bundle, min(len(content), start + _LARGEST) - len(reader.unused_data)


def code_objects(content: bytes, architecture: str) -> Iterator[bytes]:
    """Those for one processor, such as gfx942, out of any number of bundles."""
    processor, at = architecture.partition(":")[0].encode(), 0
    while starts := [p for m in (BUNDLE, COMPRESSED_BUNDLE) if (p := content.find(m, at)) >= 0]:
        start = min(starts)
        if content.startswith(COMPRESSED_BUNDLE, start):
            bundle, at = _decompressed(content, start)
            yield from code_objects(bundle, architecture)
            continue
        (count,), entry = struct.unpack_from("<Q", content, start + len(BUNDLE)), start + 32
        at = entry
        for _ in range(count):
            offset, size, length = struct.unpack_from("<3Q", content, entry)
            target, entry = content[entry + 24 : entry + 24 + length], entry + 24 + length
            at = max(at, start + offset + size)
            if target.partition(b":")[0].endswith(b"-" + processor):
                yield content[start + offset : start + offset + size]


def amd_layouts(code_object: bytes) -> dict[str, ArgumentLayout]:
    """HIP has no call for these. The compiler's own hidden arguments are left out."""
    layouts = {}
    for notes in (content for _, kind, content in sections(code_object) if kind == _NOTES):
        at = 0
        while at + 12 <= len(notes):
            name_size, size, kind = struct.unpack_from("<3I", notes, at)
            start = at + 12 + -(-name_size // 4) * 4
            at = start + -(-size // 4) * 4
            if kind == _METADATA:
                for kernel in msgpack.unpackb(notes[start : start + size])["amdhsa.kernels"]:
                    layouts[kernel[".name"]] = tuple(
                        (each[".offset"], each[".size"])
                        for each in kernel.get(".args", ())
                        if not each[".value_kind"].startswith("hidden")
                    )
    return layouts
